"""Bringing data that is not 8-bit into 0..1."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Bounds = tuple[float, float]
Brightness = Bounds | Literal["fit", "each"]
"""The values that become black and white; `fit` takes them from the data set, and `each` from every
sample's own extremes."""

_SMALLEST = 4  # pixels a side; in fewer, one pixel is no stray


def value_bounds(arrays: Iterable[NDArray[Any]]) -> Bounds:
    """The least and greatest of all, with 0 for what is not finite."""
    finite = (np.nan_to_num(a.astype(np.float32), nan=0, posinf=0, neginf=0) for a in arrays)
    ends = [(float(a.min()), float(a.max())) for a in finite]
    return min(low for low, _ in ends), max(high for _, high in ends)


def fit_bounds(arrays: Iterable[NDArray[Any]]) -> Bounds | None:
    """Black and white for images `(H, W[, C])`, whatever hot pixels, NaN or padding they have.

    Counts get the smallest of 8, 10, 12, 14 and 16 bits that holds them, and data in 0..1 stays.
    Any other is stretched.
    """
    ends, counts = [], True
    for array in arrays:
        counts &= array.dtype.kind in "iu"
        if (found := _ends(without_padding(array.astype(np.float32)))) is not None:
            ends.append(found)
    if not ends:
        return None
    least, _, _, _ = np.min(ends, 0).tolist()
    _, _, bright, most = np.max(ends, 0).tolist()
    if counts and least >= 0 and bright < 2**16:
        return 0, next(2**bits - 1 for bits in range(8, 17, 2) if bright < 2**bits)
    return (0, 1) if least >= 0 and most <= 1 else (least, most)


def _ends(values: NDArray[np.float32]) -> tuple[float, float, float, float] | None:
    """The least credible value, the least and greatest that fill 2×2 pixels, and the greatest."""
    known = values[np.isfinite(values)]
    if not len(known):
        return None
    dark, bright = float(known.min()), float(known.max())
    if min(values.shape[:2]) >= _SMALLEST:
        corners = [values[:-1, :-1], values[1:, :-1], values[:-1, 1:], values[1:, 1:]]
        highs, lows = np.maximum.reduce(corners), np.minimum.reduce(corners)
        if (whole := np.isfinite(highs) & np.isfinite(lows)).any():
            dark, bright = sorted([float(highs[whole].min()), float(lows[whole].max())])
    reach = 2 * (bright - dark) or np.inf
    known = known[(known >= dark - reach) & (known <= bright + reach)]
    return float(known.min()), dark, bright, float(known.max())


def padding_value(values: NDArray[Any]) -> float | None:
    """A least value such as -9999 or CT's -3024, which lies far below all others."""
    least = float(np.min(values, where=np.isfinite(values), initial=np.inf))
    if not (least < -1100 or least == -999):
        return None
    rest = values[np.isfinite(values) & (values > least)]
    return least if len(rest) and rest.min() - least > 0.2 * np.ptp(rest) else None


def without_padding(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """The same, with NaN for any `padding_value`."""
    padding = padding_value(values)
    return values if padding is None else np.where(values == padding, np.nan, values)


def to_unit(values: NDArray[Any], bounds: Bounds | None) -> NDArray[np.float32]:
    """Scale by `bounds`, or else by those that suit these values. What is missing becomes black."""
    low, high = bounds or fit_bounds([values]) or (0, 1)
    scaled = (values.astype(np.float32) - np.float32(low)) / np.float32(high - low or 1)
    return np.asarray(np.nan_to_num(scaled, nan=0, posinf=1, neginf=0).clip(0, 1))


def unit_range(values: NDArray[Any], bounds: Bounds | None = None) -> NDArray[np.float32]:
    """The rule of `each`: by the extremes, or by the bits that hold them."""
    data = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
    low, high = bounds or (float(data.min()), float(data.max()))
    if low >= 0 and values.dtype.kind in "iu" and high < 2**16:
        low, high = 0, next(2**bits - 1 for bits in range(8, 17, 2) if high < 2**bits)
    elif low >= 0 and high <= 1:
        return data
    return ((data - low) / (high - low or 1)).astype(np.float32)


def kept_brightness(record: Mapping[str, Any]) -> Brightness:
    """That of a run, from its `config.json`. One that met no deep data leaves it to new data."""
    kept = record["preprocessing"].get("brightness")
    return "each" if kept == "each" else (kept[0], kept[1]) if kept else "fit"
