"""Scaling data by its bit depth, as a viewer does. Videos and `read_image` are scaled so."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.images._raw import Values

Bounds = tuple[float, float]
"""The values that become black and white."""

Brightness = Bounds | Literal["fit", "each"]
"""`fit` takes the bounds from the data set. Only stored runs have `each`."""

_Float = TypeVar("_Float", np.float32, np.float64)

_DEPTHS = (8, 10, 12, 14, 16)  # bits that cameras and scanners have
_SMALLEST_SIDE = 4  # pixels; in a smaller image, one pixel is no stray
_STRAY_DISTANCE = 2  # times the range of the 2×2 blocks; further from it lie hot pixels
_LOWEST_CT_VALUE = -1100  # Hounsfield units; air is -1000
_NO_DATA_CODE = -999
_PADDING_GAP = 0.2  # of the other values' range, which padding lies below them


def kept_brightness(record: Mapping[str, Any]) -> Brightness:
    """That of a run on video. One that met no deep data leaves it to new data."""
    kept = record["preprocessing"].get("brightness")
    if kept == "each":
        return "each"
    return (kept[0], kept[1]) if kept else "fit"


def smallest_depth(value: float) -> int:
    """The greatest count of the smallest usual bit depth that holds `value`; at most 65,535."""
    return int(next((2**bits - 1 for bits in _DEPTHS if value < 2**bits), 2 ** _DEPTHS[-1] - 1))


class _Extremes(NamedTuple):
    least: float
    """Of the values that are no strays."""
    most: float
    brightest_block: float
    """The greatest value that fills 2×2 pixels."""


def fit_bounds(arrays: Iterable[Values]) -> Bounds | None:
    """Black and white for images `(H, W[, C])`, whatever hot pixels, NaN or padding they have.

    Counts get the smallest of 8, 10, 12, 14 and 16 bits that holds them, and data in 0..1 stays.
    Any other is stretched.

    Returns:
        None if there is no finite value.
    """
    extremes = []
    all_counts = True
    for array in arrays:
        all_counts = all_counts and array.dtype.kind in "iu"
        found = _extremes(without_padding(array.astype(np.float32)))
        if found is not None:
            extremes.append(found)
    if not extremes:
        return None
    least = min(found.least for found in extremes)
    most = max(found.most for found in extremes)
    brightest = max(found.brightest_block for found in extremes)
    if all_counts and least >= 0 and brightest < 2**16:
        return 0, smallest_depth(brightest)
    if least >= 0 and most <= 1:
        return 0, 1
    return least, most


def _extremes(values: NDArray[np.float32]) -> _Extremes | None:
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    dark = float(known.min())
    bright = float(known.max())
    if min(values.shape[:2]) >= _SMALLEST_SIDE:
        corners = [values[:-1, :-1], values[1:, :-1], values[:-1, 1:], values[1:, 1:]]
        highs = np.maximum.reduce(corners)
        lows = np.minimum.reduce(corners)
        whole = np.isfinite(highs) & np.isfinite(lows)
        if whole.any():
            dark, bright = sorted([float(highs[whole].min()), float(lows[whole].max())])
    reach = _STRAY_DISTANCE * (bright - dark) or np.inf
    known = known[(known >= dark - reach) & (known <= bright + reach)]
    return _Extremes(float(known.min()), float(known.max()), bright)


def padding_value(values: Values) -> float | None:
    """A least value such as -9999 or CT's -3024, which lies far below all others."""
    least = float(np.min(values, where=np.isfinite(values), initial=np.inf))
    if least >= _LOWEST_CT_VALUE and least != _NO_DATA_CODE:
        return None
    rest = values[np.isfinite(values) & (values > least)]
    if len(rest) and rest.min() - least > _PADDING_GAP * np.ptp(rest):
        return least
    return None


def without_padding(values: NDArray[_Float]) -> NDArray[_Float]:
    """The same, with NaN for any `padding_value`."""
    padding = padding_value(values)
    return values if padding is None else np.where(values == padding, np.nan, values)


def to_unit(values: Values, bounds: Bounds | None) -> NDArray[np.float32]:
    """Scale by `bounds`, or else by those that suit these values. What is missing becomes black."""
    low, high = bounds or fit_bounds([values]) or (0, 1)
    scaled = (values.astype(np.float32) - np.float32(low)) / np.float32(high - low or 1)
    return np.asarray(np.nan_to_num(scaled, copy=False, nan=0, posinf=1, neginf=0).clip(0, 1))
