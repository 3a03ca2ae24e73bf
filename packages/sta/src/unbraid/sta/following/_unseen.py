"""Deciding in which frames a subject was seen well enough to say what it did."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Reasons = NDArray[np.object_]

NOT_FOUND = "not found"
"""The animal was lost, or was not there."""
OBSCURED = "view obscured"
"""The picture is blank, or most of it has changed, as when the light goes out."""
JUMPS = "track jumps"
"""The track leaps by more than the body's length, so it is not on one animal."""
FROZEN = "tracking frozen"
"""The file repeats one pose exactly, as trackers do when they have lost the animal."""

_SURROUNDINGS = 1.0  # seconds on each side of a frame
_LEAST_DENSITY = 0.2  # rarer sightings than this share of the surroundings are taken for noise


def reasons(count: int, *causes: tuple[Mask, str]) -> Reasons:
    """A reason for each of `count` frames: that of the last cause that holds, or else ""."""
    found = np.full(count, "", object)
    for holds, reason in causes:
        found[holds] = reason
    return found


def long_runs(mask: Mask, frames: float) -> Mask:
    """The runs of true values in `mask` that are longer than `frames`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    kept = np.zeros(len(mask), bool)
    for start, end in edges[edges[:, 1] - edges[:, 0] > frames].tolist():
        kept[start:end] = True
    return kept


def lost_frames(found: Mask, fps: float, longest_bridge: float) -> Mask:
    """Find where a subject is lost for too long for the gap to be bridged.

    Args:
        found: Whether it was found in each frame, `(T,)`.
        fps: The rate of those frames.
        longest_bridge: The longest gap in seconds that still counts as seen.

    Returns:
        `(T,)`. A stray sighting within a long gap does not end it.
    """
    reach = max(round(_SURROUNDINGS * fps), 1)
    frames = np.arange(len(found))
    starts = (frames - reach).clip(0)
    ends = (frames + reach + 1).clip(max=len(found))
    sightings = np.r_[0, found.cumsum()]
    density = (sightings[ends] - sightings[starts]) / (ends - starts)
    credible = found & (density >= _LEAST_DENSITY)
    return long_runs(~credible, longest_bridge * fps) if credible.any() else ~credible
