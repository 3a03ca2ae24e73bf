"""The scales that only runs of formats 1 to 3 have. They answer as they did.

Those runs left 8-bit data alone, and divided deeper data by one bit depth for the whole data set.
Format 1 scaled each image by its own extremes, which is the rule `each`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.images._brightness import Bounds, Brightness, smallest_depth
from unbraid.shared.data.images._raw import Values


@dataclass(frozen=True)
class StoredScale:
    """The scale of such a run. With None, it met no deep data, and the new data has none."""

    levels: Brightness | None

    def __post_init__(self) -> None:
        if isinstance(self.levels, list):  # as JSON has it
            object.__setattr__(self, "levels", tuple(self.levels))


def scaled_alone(values: Values) -> Values:
    """`(H, W, 1 or 3)` under the rule `each`, which kept the top 8 bits of 16-bit colour."""
    if values.dtype == np.uint16 and values.shape[-1] == 3:
        return (values >> 8).astype(np.uint8)
    return unit_range(values)


def value_bounds(arrays: Iterable[Values]) -> Bounds:
    """The least and greatest of all, with 0 for what is not finite."""
    ends = [(float(array.min()), float(array.max())) for array in map(_finite, arrays)]
    return min(low for low, _ in ends), max(high for _, high in ends)


def unit_range(values: Values, bounds: Bounds | None = None) -> NDArray[np.float32]:
    """The rule `each`: by the extremes, or by the bits that hold them."""
    data = _finite(values)
    low, high = bounds or (float(data.min()), float(data.max()))
    if low >= 0 and values.dtype.kind in "iu" and high < 2**16:
        low = 0
        high = smallest_depth(high)
    elif low >= 0 and high <= 1:
        return data
    return ((data - low) / (high - low or 1)).astype(np.float32)


def _finite(values: Values) -> NDArray[np.float32]:
    return np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
