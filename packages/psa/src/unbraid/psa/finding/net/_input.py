"""From a photo's pixels to the net's input, whatever its gain, offset or bit depth."""

import math
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)
Samples = NDArray[np.integer | np.floating]

# The percentiles that count as black and white, so that a few dead or hot pixels do not.
_BLACK_AND_WHITE = (0.2, 99.8)
# Values are clipped at this multiple of white. Sparse objects can be brighter than white.
_BRIGHTEST = 3.0
# Added before the square root, whose slope at black would otherwise magnify the noise.
_PEDESTAL = 0.1
# Percentiles and moments are estimated from about this many pixels.
_SAMPLE = 100_000
# The least unit of contrast, on a scale where white is about 1,
_LEAST_UNIT = 0.01
# and as a share of the whole photo's, so that the noise of an empty tile is not magnified.
_LEAST_SHARE = 0.15
# The side of the window within which local contrast is measured, in pixels.
_WINDOW = 41
# The least local spread, in the photo's standard deviations, so that flat ground stays flat.
_LEAST_SPREAD = 0.1
# From red, green and blue to lightness and two colour differences.
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, -0.5, 0], [0.29, 0.29, -0.58]], np.float32)


class Exposure(NamedTuple):
    """A photo's range of values, by which any part of it is standardised at any scale."""

    black: float
    white: float
    least_unit: float = _LEAST_UNIT

    @classmethod
    def of(cls, photo: Samples) -> "Exposure":
        """Measure a photo `(H, W, C)`, which has one channel or three, in any unit."""
        sample = _sample(photo).astype(np.float32)
        black, white = np.percentile(sample, _BLACK_AND_WHITE).tolist()
        if white == black:  # a drawing whose objects cover next to nothing
            black = float(photo.min())
            white = float(photo.max())
        exposure = cls(black, white)
        _, unit = exposure._moments(exposure.toned(sample))
        return cls(black, white, max(_LEAST_UNIT, _LEAST_SHARE * unit))

    def standardise(self, part: Samples) -> NDArray[np.float32]:
        """Convert to lightness and two colour differences, in units of the part's own contrast.

        The result is the same for `gain * photo + offset`, for any positive gain.

        Args:
            part: The photo, or a crop of it, at any size, `(h, w, C)`.

        Returns:
            Channels with zero mean, of which the first has unit variance, `(h, w, 3)`.
        """
        toned = self.toned(part)
        mean, unit = self._moments(toned)
        return np.asarray(
            cv2.transform(toned, np.hstack([_opponents(toned), -mean]) / unit), np.float32
        )

    def toned(self, part: Samples) -> NDArray[np.float32]:
        """The square root of the values, scaled from black to white."""
        scaled = part.astype(np.float32) - np.float32(self.black)
        scaled /= np.float32(self.white - self.black or 1)
        np.clip(scaled, -_PEDESTAL, _BRIGHTEST, out=scaled)
        scaled += _PEDESTAL
        return np.asarray(np.sqrt(scaled, out=scaled))

    def _moments(self, toned: NDArray[np.float32]) -> tuple[NDArray[np.float64], float]:
        """The mean of each opponent channel, `(3, 1)`, and the unit of contrast."""
        mean, spread = cv2.meanStdDev(cv2.transform(_sample(toned), _opponents(toned)))
        # Objects may differ from the ground in colour alone.
        return np.asarray(mean, np.float64), max(
            spread[0, 0], spread[1:].max() / 2, self.least_unit
        )


def _sample(photo: NDArray[T]) -> NDArray[T]:
    step = max(1, round(math.sqrt(photo.shape[0] * photo.shape[1] / _SAMPLE)))
    return photo[::step, ::step]


def _opponents(photo: NDArray[np.float32]) -> NDArray[np.float32]:
    return _OPPONENTS if photo.shape[2] == 3 else _OPPONENTS.sum(1, keepdims=True)


def net_input(standardised: NDArray[np.float32]) -> NDArray[np.float32]:
    """Add a fourth channel: lightness, standardised within a window around each pixel.

    Args:
        standardised: From `Exposure.standardise`, at the scale that the net reads, `(H, W, 3)`.

    Returns:
        The net's input, `(H, W, 4)`.
    """
    lightness = np.ascontiguousarray(standardised[..., 0])
    window = (_WINDOW, _WINDOW)
    detail = lightness - cv2.blur(lightness, window)
    spread = np.sqrt(cv2.blur(detail * detail, window) + _LEAST_SPREAD**2)
    return np.asarray(cv2.merge([standardised, detail / spread]), np.float32)
