"""From a track to what the model reads of each pair of frames."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unbraid.sta.following import CROP, Floats, Track
from unbraid.sta.recipes.behaviour.cues import MARGIN, Moments

DELAYS = (0, 2, 4)

_BLUR, _GRID = 1.0, 8
_AT_ONCE = 4096


class Stretch(NamedTuple):
    """Consecutive pairs of a track."""

    track: Track
    first: int
    pairs: int

    def pieces(self, most: int = _AT_ONCE) -> Iterator["Stretch"]:
        """Itself, in parts that are small enough to hold."""
        for start in range(0, self.pairs, most):
            yield Stretch(self.track, self.first + start, min(most, self.pairs - start))


class Steps(NamedTuple):
    """A row for each of n pairs of frames."""

    history: Floats
    """`(n, 3 L + 1)`: z at each of `DELAYS`, and 1."""
    change: Floats
    """`(n, L + 3)`: the step of z, and the travel."""
    cues: Floats
    """`(n, F)`."""
    activity: Floats
    """`(n,)`: the mean squared change of the pose, with the squared travel."""

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        """Several, end to end."""
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def whole(track: Track) -> Stretch:
    """All the pairs of a track."""
    return Stretch(track, 0, len(track) - 1)


def poses_of(track: Track, first: int, count: int) -> Floats:
    """What the model sees, `(count, D)`.

    An animal that turns freely is taken less its own usual pose, or else its build and its size
    would pass for behaviours.
    """
    poses = track.poses(first, count)
    return smoothed(poses - track.usual_pose if track.turns else poses)


def smoothed(poses: Floats) -> Floats:
    """Crops `(n, CROP²)` blurred, so that a small move is a linear change. Keypoints stay."""
    if poses.shape[1] != CROP**2:
        return poses
    from scipy import ndimage  # slow to import, and keypoints do not need it

    blurred = ndimage.gaussian_filter(poses.reshape(-1, CROP, CROP), (0, _BLUR, _BLUR))
    return np.asarray(blurred).reshape(poses.shape)


def moments_of(stretch: Stretch, mean: Floats, axes: Floats, fps: float) -> Moments:
    """A stretch and a margin around it, through `axes` `(D, L)` about `mean`."""
    track, first, count = stretch
    margin = max(round(MARGIN * fps), *DELAYS) + 1
    start, end = max(first - margin, 0), min(first + count + margin + 1, len(track))
    poses = poses_of(track, start, end - start)
    squares = np.square(np.diff(poses, axis=0))
    if poses.shape[1] == CROP**2:
        squares = squares.reshape(-1, _GRID, CROP // _GRID, _GRID, CROP // _GRID).mean((2, 4))
    squares = squares.reshape(len(poses) - 1, -1)
    return Moments(track, start, poses, (poses - mean) @ axes, squares, fps)


def steps_of(stretch: Stretch, moments: Moments, cues: Floats) -> Steps:
    """The pairs of a stretch, from its `moments` and their `cues`."""
    rows, z = np.arange(stretch.pairs) + stretch.first - moments.first, moments.z
    travel = moments.frames(stretch.track.travel)
    history = [z[(rows - delay).clip(0)] for delay in DELAYS]
    return Steps(
        np.column_stack([*history, np.ones(stretch.pairs)]),
        np.column_stack([np.diff(z, axis=0), travel])[rows],
        cues[rows],
        (moments.squares.mean(1) + np.square(travel[:, :2]).sum(1))[rows],
    )
