"""Which values become black and white: by each image's own range, or by one scale for a cohort.

Both rules follow the data, so no gain, offset or bit depth that all pixels share changes a result.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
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
_OTHER_GAIN = 3.5  # just under the factor of 4 between neighbouring bit depths
_SAME_FACTOR = 2  # gain moves contrast and noise alike, while more light moves noise less
_SURELY_OTHER_GAIN = 12


class Histogram(NamedTuple):
    """What matters of one image's values."""

    dtype: np.dtype[np.generic]
    low: float
    high: float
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
        low, high, *ends = np.percentile(values, (*_ENDS, *_COHORT_ENDS)).tolist()
        if low == high:  # a few drawn shapes on a flat ground
            finite = image[np.isfinite(image)]
            low = float(finite.min())
            high = float(finite.max())
            ends = [low, high]
        return cls(image.dtype, low, high, np.array(ends), _noise(image[:, :: step * step]))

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
    """From the median second difference along the rows, which edges and shading leave alone."""
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.diff(rows.astype(np.float64), 2))
    differences = differences[np.isfinite(differences)]
    # That difference of unit Gaussian noise has a median size of 0.6745 √6.
    return float(np.median(differences)) / (0.6745 * math.sqrt(6)) if len(differences) else 0.0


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
        depth: The greatest value of that image's bit depth; 1 for floats in 0..1.
        contrast: The range of that image.
        noise: Its noise.
        strict: Refuse an image that seems to have another gain or bit depth.
    """

    black: float
    white: float
    depth: float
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
        depth = typical.depth
        start = cls(typical.low, typical.high, depth, typical.contrast, typical.noise, strict)

        ends = []
        for histogram in varied:
            factor = start._factor(histogram)
            if factor is not None:
                ends.append(factor * histogram.ends)
        lows, highs = np.transpose(ends)
        # One image with a large artefact must not darken all the others.
        low, high = np.percentile(lows, 25), np.percentile(highs, 75)
        reach = _STRAY_DISTANCE * (high - low)
        black = min(float(lows[lows >= low - reach].min()), typical.low)
        white = max(float(highs[highs <= high + reach].max()), typical.high)
        return cls(black, white, depth, typical.contrast, typical.noise, strict)

    def bounds(self, image: Values, what: object) -> Bounds:
        """Black and white in the units of `image` `(C, H, W)`, which `what` names in errors."""
        if image.dtype == np.uint8 and self.depth == 255:
            return self.black, self.white
        histogram = Histogram.of(image)
        if histogram is None:
            return self.black, self.white
        factor = self._factor(histogram)
        if factor is None:
            raise InputError(
                f"{what} has values from {histogram.low:.4g} to {histogram.high:.4g}, where the "
                f"training images span {self.black:.4g} to {self.white:.4g}. Its bit depth, gain "
                "or offset seems to differ, and that would pass for a finding. Save all images "
                "alike; or train with --brightness own, which scales each by itself; or, if the "
                "difference is real, with --brightness shared."
            )
        return self.black / factor, self.white / factor

    def _factor(self, histogram: Histogram) -> float | None:
        """What brings an image to the cohort's units: 1, or a conversion between bit depths."""
        dtype = histogram.dtype
        if dtype == np.uint8 and self.depth == 255:
            return 1
        full_range = np.iinfo(dtype.name).max if dtype.kind in "iu" else 1
        factors = [1, self.depth / full_range]
        if self.depth in (1, 255):
            factors.append(self.depth / histogram.depth)
        for factor in factors:
            if self._agrees(histogram, factor):
                return factor
        return None if self.strict else 1

    def _agrees(self, histogram: Histogram, factor: float) -> bool:
        """Whether an image, times `factor`, could come from the camera that the cohort did."""
        if not histogram.contrast:
            return True  # a blank image tells nothing of its gain
        reach = _STRAY_DISTANCE * (self.white - self.black)
        if (
            factor * histogram.low > self.white + reach
            or factor * histogram.high < self.black - reach
        ):
            return False
        contrast = math.log(factor * histogram.contrast / self.contrast)
        if not (histogram.noise and self.noise):
            return abs(contrast) < math.log(_SURELY_OTHER_GAIN)
        noise = math.log(factor * histogram.noise / self.noise)
        shared_change = min(abs(contrast), abs(noise)) if contrast * noise > 0 else 0
        if abs(contrast - noise) < math.log(_SAME_FACTOR):
            return shared_change < math.log(_OTHER_GAIN)
        return shared_change < math.log(_SURELY_OTHER_GAIN)
