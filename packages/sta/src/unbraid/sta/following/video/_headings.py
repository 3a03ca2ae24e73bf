"""Telling a subject's front from its back, which one frame's outline leaves open."""

import numpy as np

from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._unseen import Mask

_SWITCH = 1.5  # body lengths: the travel backwards that it takes to change which end leads
_LONGEST_STEP = 0.3  # body lengths; a longer one is an error of following
_HEAD_START = 0.25  # body lengths, so that swaying in place is no reason to mirror a figure
_BUILD_WEIGHT = 0.02  # what a usual lean counts for in each frame, in body lengths of travel


def find_headings(steps: Floats, axes: Floats, leans: Floats, view: str) -> tuple[Floats, Mask]:
    """Choose the end of the body's axis that leads in each of T frames.

    Args:
        steps: Its travel since the frame before, in body lengths, `(T, 2)`.
        axes: The angle of its long axis, up to half a turn, `(T,)`.
        leans: Towards which end of that axis its bulk lies, `(T,)`.
        view: `above`, `side` or `none`.

    Returns:
        The heading in radians, and whether the crop along `axes` faces backwards.
    """
    axis = np.unwrap(axes, period=np.pi)
    reversed_by_unwrapping = np.cos(axis - axes) < 0
    along = steps[:, 0] * np.cos(axis) + steps[:, 1] * np.sin(axis)
    along = along.clip(-_LONGEST_STEP, _LONGEST_STEP)
    steadiness = np.cos(np.diff(axis, prepend=axis[0])) ** 2
    if view == "side":
        along[0] += _HEAD_START
    backwards = leading_ends(along, steadiness)
    if view == "above":  # where it stands still, its build tells which end is which
        leans = np.where(reversed_by_unwrapping, -leans, leans)
        backwards = leading_ends(along + _evidence_of_build(leans, along, backwards), steadiness)
    heading = np.where(backwards, axis + np.pi, axis)
    return np.unwrap(heading) if view == "above" else heading, backwards ^ reversed_by_unwrapping


def _evidence_of_build(leans: Floats, along: Floats, backwards: Mask) -> Floats:
    """How much each frame's lean speaks for the axis, going by which end leads while it travels."""
    speed = np.abs(along)
    agreement = np.where(backwards, -leans, leans) @ speed / max(np.abs(leans) @ speed, 1e-9)
    usual = max(float(np.abs(leans).mean()), 1e-9)
    return np.asarray(_BUILD_WEIGHT * agreement * (leans / usual).clip(-1, 1))


def leading_ends(along: Floats, steadiness: Floats) -> Mask:
    """Find the path that travels forwards most, by Viterbi's algorithm over the two ends.

    Args:
        along: The step along the axis in body lengths, or other evidence for it, `(T,)`.
        steadiness: How sure it is that the axis keeps its sense from the frame before, in 0..1.

    Returns:
        True where the axis points backwards, `(T,)`.
    """
    lead = 0.0  # of the best path that ends forwards, over the best that ends backwards
    came_from_backwards = []  # for each frame, of those two paths
    for step, cost in zip(along.tolist(), (_SWITCH * steadiness).tolist(), strict=True):
        came_from_backwards.append((lead < -cost, lead <= cost))
        lead = min(max(lead, -cost), cost) + 2 * step
    backwards = np.empty(len(along), bool)
    state = lead < 0
    for frame in reversed(range(len(along))):
        backwards[frame] = state
        state = came_from_backwards[frame][1 if state else 0]
    return backwards
