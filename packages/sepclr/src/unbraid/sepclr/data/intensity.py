"""The intensity of a cohort's images and volumes: one scale where they have a unit, and blanks."""

from typing import NamedTuple

import numpy as np

from unbraid.sepclr.data.cohort import Cohort, Flags, Floats
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.errors import note

_MOST_FITTED = 16  # volumes
_MOST_VOXELS = 100_000  # of each
_PERCENTILES = (0.5, 99.5)
_AIR = (-1100, -900)  # Hounsfield units, of the darkest voxels in a CT scan
_OTHER_UNITS = 3  # times, by which the range of new volumes differs from the window


class Window(NamedTuple):
    """The values that become 0 and 1 in every volume."""

    low: float
    high: float

    def suits(self, cohort: Cohort) -> bool:
        """Whether a cohort's volumes have about this range."""
        low, high = np.median(_ranges(cohort, np.ones(len(cohort), bool)), 0)
        width = self.high - self.low
        has_width = width / _OTHER_UNITS < high - low < width * _OTHER_UNITS
        return bool(has_width and abs(low - self.low) < width / _OTHER_UNITS)


def fit_window(cohort: Cohort, training: Flags) -> Window | None:
    """The usual range of the training volumes, if their absolute intensity is to be kept."""
    wanted = cohort.settings.intensity
    if cohort.kind != "volumes" or wanted == "relative":
        return None
    # Medians, so that neither one scan with metal nor one in other units moves it.
    low, high = np.median(_ranges(cohort, training), 0).tolist()
    is_ct = _AIR[0] <= low <= _AIR[1]
    if high <= low or not (is_ct or wanted == "absolute"):
        return None
    note(f"Intensity: {low:g} is 0 and {high:g} is 1 in all volumes. --intensity sets this.")
    return Window(low, high)


def blank_images(images: ImageSet) -> Flags:
    """Which images or volumes have one value throughout each channel."""
    channels = (images.preview(index).flatten(1) for index in range(len(images)))
    return np.array([bool((values == values[:, :1]).all()) for values in channels], bool)


def _ranges(cohort: Cohort, among: Flags) -> Floats:
    """The percentiles `(·, 2)` of some volumes."""
    rows = np.flatnonzero(among)
    ranges = []
    for row in rows[evenly_spaced(len(rows), _MOST_FITTED)]:
        voxels = cohort.samples.pixels(int(row)).numpy().ravel()
        some = voxels[:: max(len(voxels) // _MOST_VOXELS, 1) | 1]  # an odd step meets every column
        ranges.append(np.percentile(np.nan_to_num(some, posinf=0, neginf=0), _PERCENTILES))
    return np.array(ranges)
