"""Which values become black and white: by each image's own range, or by one scale for a cohort.

Both rules follow the data, so no gain, offset or bit depth that all pixels share changes a result.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.images._brightness import Bounds, smallest_depth, without_padding
from unbraid.shared.data.images._raw import Values
from unbraid.shared.errors import InputError

_MOST_SAMPLED = 1 << 18  # pixels a channel; enough for the percentiles below
_BULK = (1, 99)  # percentiles between which no stray pixel is expected
_STRAY_DISTANCE = 4  # times the bulk's width; further from it lie hot pixels and specks
_MOST_SATURATED = 0.05  # of the pixels; more than this at the greatest value are no speck
_ENDS = (0.1, 99.9)  # percentiles that become black and white
_LEAST_CONTRAST = 16  # deviations of the noise; so an empty field stays flat
_COHORT_ENDS = (0.01, 99.99)  # wider, since a small bright lesion may be the signal
_OTHER_GAIN = 3.3  # just under the factor of 4 between neighbouring bit depths
_CONVERTED_GAIN = 2  # a conversion must fit better than that, or it may be off by one depth
_SURELY_OTHER_GAIN = 12  # no difference between samples scales a whole image so much
_SAME_CONTRAST = 2  # the factor by which contrast varies with what an image shows
_SAME_DARK_LEVEL = 1.3  # the dark level varies far less
_OFF_SCALE = 0.1  # of the scale's length; with its median further out, an image is mostly clipped
_LARGEST_SHARE = 2.5  # the most that an image's range may be, in lengths of the scale
_SMALLEST_SHARE = 1 / 14  # and the least
_QUIET_SHARE = 0.75  # of the pixels, which lie at no edge


class Histogram(NamedTuple):
    """What matters of one image's values."""

    dtype: np.dtype[np.generic]
    low: float
    high: float
    median: float
    ends: NDArray[np.float64]
    """Nearly its least and greatest values, without strays."""
    noise: float
    """The standard deviation of what differs from one pixel to the next."""

    @classmethod
    def of(cls, image: Values) -> Self | None:
        """Of `(C, H, W)`; None if it has no finite value."""
        step = math.ceil(math.sqrt(image[0].size / _MOST_SAMPLED))
        values = without_padding(image[:, ::step, ::step].astype(np.float64))
        values = values[np.isfinite(values)]
        if not len(values):
            return None
        values = _without_strays(values)
        median, low, high, *ends = np.percentile(values, (50, *_ENDS, *_COHORT_ENDS)).tolist()
        if low == high:  # a few drawn shapes on a flat ground
            finite = image[np.isfinite(image)]
            low = float(finite.min())
            high = float(finite.max())
            ends = [low, high]
        noise = _noise(image[:, :: step * step])
        return cls(image.dtype, low, high, median, np.array(ends), noise)

    @property
    def contrast(self) -> float:
        """The range that `own_bounds` starts from."""
        return self.high - self.low

    @property
    def depth(self) -> float:
        """The greatest value of the bit depth that it seems to have; 1 for floats in 0..1."""
        return 1 if self.dtype.kind == "f" and self.high <= 1 else smallest_depth(self.high)


def _without_strays(values: NDArray[np.float64]) -> NDArray[np.float64]:
    saturated = values == values.max()
    bulk = values[~saturated] if saturated.mean() < _MOST_SATURATED else values
    low, high = np.percentile(bulk, _BULK)
    if low == high:
        return values
    reach = _STRAY_DISTANCE * (high - low)
    return np.extract((values >= low - reach) & (values <= high + reach), values)


def _noise(rows: Values) -> float:
    """From the smaller second differences along the rows, which edges and shading leave alone."""
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.diff(rows.astype(np.float64), 2))
    differences = differences[np.isfinite(differences)]
    count = int(_QUIET_SHARE * len(differences))
    if not count:
        return 0
    # For Gaussian noise of unit variance, this mean is 0.515 √6.
    return float(np.partition(differences, count)[:count].mean()) / (0.515 * math.sqrt(6))


def own_bounds(image: Values) -> Bounds | None:
    """Black and white for `(C, H, W)`, from that image alone. A blank one has none."""
    histogram = Histogram.of(image)
    if histogram is None or not histogram.contrast:
        return None
    margin = max(_LEAST_CONTRAST * histogram.noise - histogram.contrast, 0) / 2
    return histogram.low - margin, histogram.high + margin


@dataclass(frozen=True)
class SharedScale:
    """One black and one white for a cohort, so that a brighter image stays brighter.

    Attributes:
        black: In the units of the cohort's typical image, as all the others are.
        white: Likewise.
        dtype: The name of that image's type of number.
        depth: The greatest value of the bit depth of such images; 1 for floats in 0..1.
        dark: That image's dark level.
        contrast: Its range.
        noise: Its noise.
        strict: Refuse an image that seems to have another gain, offset or bit depth.
    """

    black: float
    white: float
    dtype: str
    depth: float
    dark: float
    contrast: float
    noise: float
    strict: bool

    @classmethod
    def fit(cls, histograms: Iterable[Histogram], *, strict: bool) -> Self | None:
        """From those of some images. None if all are blank."""
        varied = sorted((one for one in histograms if one.contrast), key=lambda one: one.contrast)
        if not varied:
            return None
        typical = varied[(len(varied) - 1) // 2]
        gauge = typical.dtype.name, typical.depth, typical.low, typical.contrast, typical.noise
        start = cls(0, 1, *gauge, strict)
        alike = (one for one in varied if one.dtype == typical.dtype)
        depth = max(one.depth for one in alike if not start._has_other_gain(one, 1))
        start = replace(start, depth=depth)
        factors = [(one, start._factor(one)) for one in varied]
        lows, highs = np.transpose([f * one.ends for one, f in factors if f is not None])
        # One image with a large artefact must not darken all the others.
        low = np.percentile(lows, 25)
        high = np.percentile(highs, 75)
        reach = _STRAY_DISTANCE * (high - low)
        black = float(lows[lows >= low - reach].min())
        white = float(highs[highs <= high + reach].max())
        return replace(start, black=black, white=white)

    def bounds(self, image: Values, what: object) -> Bounds:
        """Black and white in the units of `image` `(C, H, W)`, which `what` names in errors."""
        histogram = None if self._has_same_8_bits(image.dtype) else Histogram.of(image)
        if histogram is None or not histogram.contrast:  # a blank image tells nothing of its gain
            return self.black, self.white
        factor = self._factor(histogram)
        if factor is None or (self.strict and self._is_off_scale(histogram, factor)):
            raise InputError(
                f"{what} has values from {histogram.low:.4g} to {histogram.high:.4g}, where the "
                f"training images span {self.black:.4g} to {self.white:.4g}. Its bit depth, gain "
                "or offset seems to differ, and that would pass for a finding. Save all images "
                "alike; or train with --brightness own, which scales each by itself; or, if the "
                "difference is real, with --brightness shared."
            )
        return self.black / factor, self.white / factor

    def _has_same_8_bits(self, dtype: np.dtype[np.generic]) -> bool:
        return dtype.name == self.dtype == "uint8"

    def _is_off_scale(self, image: Histogram, factor: float) -> bool:
        """Whether an image, times `factor`, would be mostly clipped or all but flat."""
        length = self.white - self.black
        median = factor * image.median
        if median < self.black - _OFF_SCALE * length or median > self.white + _OFF_SCALE * length:
            return True
        # An artefact or an empty field leaves the noise as it is.
        noise = factor * image.noise / self.noise if self.noise else 1
        share = factor * image.contrast / length
        too_strong = share > _LARGEST_SHARE and noise > _CONVERTED_GAIN
        too_weak = share < _SMALLEST_SHARE and 0 < noise < 1 / _OTHER_GAIN
        return too_strong or too_weak

    def _factor(self, image: Histogram) -> float | None:
        """The factor that brings an image to the cohort's units.

        It is 1, or a conversion between bit depths. The likeliest is tried first, and the others
        must fit more closely. `depth` is a white level, such as 255 or 4095.

        Returns:
            The first that leaves no sign of another gain. If none does, None when `strict`.
        """
        if self._has_same_8_bits(image.dtype):
            return 1
        full_range = np.iinfo(image.dtype.name).max if image.dtype.kind in "iu" else 1
        if image.dtype.name == self.dtype:  # counts may have been shifted up to fill the type
            fills_type = image.depth == full_range
            factors = [1, self.depth / full_range] if fills_type else [1]
        elif image.depth in (1, 255) or self.depth in (1, 255):
            # A deep file becomes bytes, or floats in 0..1, by its type's maximum or its sensor's.
            factors = [self.depth / full_range, self.depth / image.depth, 1]
        else:
            factors = [1]
        usual, *others = factors
        if not self._has_other_gain(image, usual):
            return usual
        for factor in others:
            if not self._has_other_gain(image, factor, _CONVERTED_GAIN):
                return factor
        return None if self.strict else 1

    def _has_other_gain(self, image: Histogram, factor: float, least: float = _OTHER_GAIN) -> bool:
        """Whether an image, times `factor`, is `least` times stronger or weaker throughout."""
        # Gain scales noise, contrast and the dark level alike. More light moves the noise less than
        # the contrast, and a sharper or grainier image moves the noise alone.
        contrast = factor * image.contrast / self.contrast
        if not (image.noise and self.noise):
            return _times(contrast) > _SURELY_OTHER_GAIN
        noise = factor * image.noise / self.noise
        if _times(noise) < least:
            return False
        dark = factor * image.low / self.dark if self.dark else 0
        return (
            _times(contrast / noise) < _SAME_CONTRAST
            or (dark > 0 and _times(dark / noise) < _SAME_DARK_LEVEL)
            or min(_times(noise), _times(contrast)) > _SURELY_OTHER_GAIN
        )


def _times(ratio: float) -> float:
    """How many times larger or smaller."""
    return max(ratio, 1 / ratio)
