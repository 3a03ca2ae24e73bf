"""Finding which way is up in 3D poses, whatever axes they were saved in.

Along the true vertical, an animal's lowest point stays on the floor, its other points keep their
heights as it travels and turns, and its left and right sides are level. Every direction is given a
cost for how badly it meets these, and the cheapest is up.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unbraid.shared.errors import InputError, warn
from unbraid.sta.following._skeleton import Floats, left_and_right

AXES = {
    f"{prefix}{name}": sign * np.eye(3)[axis]
    for axis, name in enumerate("xyz")
    for prefix, sign in (("", 1), ("-", -1))
}
"""What `--up` can name."""

_FRAMES = 300  # that the cost is measured on
_GRID = 4  # directions are first tried through a grid of (2 × this + 1)³ points
_REFINEMENTS = 8  # each halves the step
_HEIGHT_WEIGHT = 0.3  # of all points' changes in height, which real postures have too
_TILT_WEIGHT = 0.5  # of the slope between left and right
_NOISE = 0.01  # in body sizes; costs that differ by less are alike
_SAME_ANSWER = math.cos(math.radians(45))  # directions with a greater cosine count as one answer
_NEARLY_Z = math.cos(math.radians(10))
_CLEAR = 1.3  # a rival that costs this many times the best is ruled out
_NAMED_DROP = 0.03  # in body sizes: how far feet must lie below the head to tell up from down

_HIGH = re.compile(r"head|ear(?!\w)|ears|eye|neck|spine|back|shoulder|thorax|withers", re.I)
_LOW = re.compile(r"paw|foot|feet|toe|ankle|heel|hoof|knee|leg|limb|tail", re.I)
_FRONT = re.compile(r"nose|snout|beak|toe", re.I)


class Floor(NamedTuple):
    """How a file's axes stand to the floor.

    Attributes:
        axes: An orthogonal matrix whose rows are the new x, y and z in the file's axes. z is up.
        mirrored: Whether the animal's left and right are swapped in the new axes.
    """

    axes: Floats
    mirrored: bool = False


def find_floor(points: Floats, names: Sequence[str], up: str, origin: str) -> Floor:
    """Find which way is up in the 3D poses of one recording.

    Args:
        points: `(animals, T, P, 3)`, with NaN for gaps.
        names: Those of the points.
        up: One of `AXES`, or `auto`.
        origin: The recording, for messages.

    Returns:
        The axes that have z up and are otherwise nearest to the file's, and whether they
        mirror the animal.
    """
    poses = _some_poses(points)
    sides = left_and_right(names)
    best, plausible = _likeliest_ups(poses, names, sides)
    if up != "auto":
        vertical = AXES[up]
        if not (plausible @ vertical > _SAME_ANSWER).any():
            warn(
                f"{origin}: {up} is taken to point up, but the floor seems perpendicular to "
                f"{_nearest_axis(best)}. Check --up; --up auto finds the floor."
            )
    elif (plausible @ best > _SAME_ANSWER).all():
        vertical = best
    elif (plausible @ AXES["z"] > _NEARLY_Z).any():
        vertical = AXES["z"]  # nothing speaks against the usual convention
    else:
        raise InputError(
            f"{origin}: the floor cannot be found from these poses, and z does not look like "
            f"height. Name the axis that points up, as in --up={_nearest_axis(best)}."
        )
    axes = _axes_with_up(vertical)
    return Floor(axes, _is_mirrored(poses @ axes.T, names, sides))


def _some_poses(points: Floats) -> Floats:
    """Evenly spaced poses that have most of their points, `(n, P, 3)`, in body sizes."""
    poses = points.reshape(-1, *points.shape[2:])
    counts = np.isfinite(poses).all(-1).sum(1)
    full = np.flatnonzero(counts >= np.median(counts[counts >= min(counts.max(), 2)]))
    poses = poses[full[:: math.ceil(len(full) / _FRAMES)]]
    distances = np.linalg.norm(poses[:, :, None] - poses[:, None], axis=-1)
    size = np.median(np.nanmax(distances, (1, 2)))
    return np.asarray((poses - np.nanmean(poses, (0, 1))) / max(size, 1e-12))


def _likeliest_ups(
    poses: Floats, names: Sequence[str], sides: list[tuple[int, int]]
) -> tuple[Floats, Floats]:
    """The cheapest direction `(3,)`, and those that are hardly dearer, `(n, 3)`."""
    # The grid is laid along the data's own axes, so that the search turns with the data.
    known = poses[np.isfinite(poses).all(-1)]
    principal = np.linalg.eigh(known.T @ known)[1].T
    cube = np.array([*itertools.product(range(-_GRID, _GRID + 1), repeat=3)])
    grid = _unit(cube[np.abs(cube).max(1) == _GRID] @ principal)
    steps = cube[np.abs(cube).max(1) <= 1] @ principal

    def refined(start: Floats) -> Floats:
        for level in range(_REFINEMENTS):
            near = _unit(start + steps / (_GRID * 2 ** (level + 1)))
            start = near[_costs(poses, sides, near).argmin()]
        return start

    first = refined(grid[_costs(poses, sides, grid).argmin()])
    directions = np.vstack([first, refined(-first), AXES["z"], grid])
    costs = _costs(poses, sides, directions)
    close = costs < _CLEAR * costs.min() + _NOISE
    # An animal that never changes its posture fits as well upside down, so its names decide.
    upright = close & (directions @ _from_feet_to_head(poses, names) > -_NAMED_DROP)
    chosen = np.flatnonzero(upright if upright.any() else close)
    return directions[chosen[costs[chosen].argmin()]], directions[chosen]


def _costs(poses: Floats, sides: list[tuple[int, int]], directions: Floats) -> Floats:
    """How unlike the vertical each of `(n, 3)` is, in body sizes."""
    known = np.asarray(np.isfinite(poses).all(-1))
    filled = np.where(known[..., None], poses, 0)
    usual = filled.sum(0) / np.maximum(known.sum(0), 1)[:, None]
    height_cost = np.abs(directions @ (filled - usual)[known].T).mean(1)
    heights = np.tensordot(filled.swapaxes(0, 1), directions.T, 1)  # (P, frames, n)
    heights[~known.T] = np.inf
    lowest = heights.min(0)
    floor_cost = np.abs(lowest - np.median(lowest, 0)).mean(0)
    costs = floor_cost + _HEIGHT_WEIGHT * height_cost
    across = _across(poses, sides)
    if len(across):
        costs += _TILT_WEIGHT * np.abs(across @ directions.T).mean(0)
    return np.asarray(costs)


def _across(poses: Floats, sides: list[tuple[int, int]]) -> Floats:
    """The vectors from right points to left ones, where both were found, `(n, 3)`."""
    left, right = np.array(sides, int).reshape(-1, 2).T
    vectors = (poses[:, left] - poses[:, right]).reshape(-1, 3)
    return np.asarray(vectors[np.isfinite(vectors).all(1)])


def _from_feet_to_head(poses: Floats, names: Sequence[str]) -> Floats:
    """The mean vector from the points whose names are low to those whose names are high."""
    low = np.array([bool(_LOW.search(name)) for name in names])
    high = np.array([bool(_HIGH.search(name)) for name in names]) & ~low
    vectors = (poses[:, high, None] - poses[:, None, low]).reshape(-1, 3)
    vectors = vectors[np.isfinite(vectors).all(1)]
    return np.asarray(vectors.mean(0)) if len(vectors) else np.zeros(3)


def _axes_with_up(vertical: Floats) -> Floats:
    """The smallest turn that makes `vertical` the z axis. A z that points down is only negated."""
    flip = np.diag([1.0, 1.0, -1.0]) if vertical[2] < -_SAME_ANSWER else np.eye(3)
    x, y, z = flip @ vertical
    # Rodrigues' formula, about the axis that is perpendicular to both.
    cross = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    return np.asarray((np.eye(3) + cross + cross @ cross / (1 + z)) @ flip)


def _is_mirrored(poses: Floats, names: Sequence[str], sides: list[tuple[int, int]]) -> bool:
    """Whether the left side of levelled poses lies on the right, going by the points' names."""
    front = [bool(_FRONT.search(name)) for name in names]
    if not any(front):
        front = ["head" in name.lower() for name in names]
    if not sides or not any(front):
        return False
    ahead = poses[:, front].mean(1) - np.nanmean(poses, 1)
    leftness = [np.cross(ahead, poses[:, left] - poses[:, right])[:, 2] for left, right in sides]
    return bool(np.nansum(leftness) < 0)


def _nearest_axis(direction: Floats) -> str:
    return max(AXES, key=lambda name: float(AXES[name] @ direction))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
