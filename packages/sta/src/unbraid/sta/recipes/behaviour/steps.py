"""From a track to what the model reads of each pair of frames."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unbraid.sta.following import CROP, Floats, Track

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
    energy: Floats
    """`(n, E)`: how much each part of the subject moves about then, as a fourth root."""
    travel: Floats
    """`(n, 3)`: the same for its travel."""
    pace: Floats
    """`(n,)`: its speed about then, in body lengths a second, with a third of its turning."""
    posture: Floats
    """`(n, L)`: z about then."""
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
    from scipy import ndimage

    if poses.shape[1] != CROP**2:
        return poses
    blurred = ndimage.gaussian_filter(poses.reshape(-1, CROP, CROP), (0, _BLUR, _BLUR))
    return np.asarray(blurred).reshape(poses.shape)


def steps_of(stretch: Stretch, mean: Floats, axes: Floats, window: int) -> Steps:
    """A stretch through `axes` `(D, L)` about `mean`, with averages over `window` pairs."""
    from scipy import ndimage

    track, first, count = stretch
    margin = max(window // 2, *DELAYS)
    start, end = max(first - margin, 0), min(first + count + margin + 1, len(track))
    poses, travel = poses_of(track, start, end - start), track.travel[start : end - 1]
    z, squares = (poses - mean) @ axes, np.square(np.diff(poses, axis=0))
    if poses.shape[1] == CROP**2:
        squares = squares.reshape(-1, _GRID, CROP // _GRID, _GRID, CROP // _GRID).mean((2, 4))
    squares, rows = squares.reshape(len(travel), -1), np.arange(first, first + count) - start

    def around(values: Any) -> Floats:
        return np.asarray(ndimage.uniform_filter1d(values.astype(float), window, 0))[rows]

    history = [z[(rows - delay).clip(0)] for delay in DELAYS]
    return Steps(
        np.column_stack([*history, np.ones(count)]),
        np.column_stack([np.diff(z, axis=0), travel])[rows],
        around(squares).clip(0) ** 0.25,
        around(travel**2).clip(0) ** 0.25,
        np.linalg.norm(around(track.rates[start : end - 1]) * (1, 1, 1 / 3), axis=1),
        around(z[:-1]),
        (squares.mean(1) + np.square(travel[:, :2]).sum(1))[rows],
    )
