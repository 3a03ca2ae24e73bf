"""From a track to what the model reads of each pair of frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unbraid.sta.data.clips import Clip
from unbraid.sta.following import CROP, Floats, Track
from unbraid.sta.recipes.behaviour.cues import MARGIN, Moments, Points, cues_of, tree_features

DELAYS = (0, 2, 4)
"""The frames back at which a field reads z."""

TRAVEL = 3
"""The channels of travel that follow z in a step: forward, sideways and turning."""

_BLUR = 1.0  # pixels of a crop
_GRID = 8  # cells a side, over which a crop's motion is pooled
_AT_ONCE = 4096  # pairs whose features are held together

TrackClip = Clip[Track]


class Steps(NamedTuple):
    """A row for each of n pairs of frames."""

    history: Floats
    """`(n, 3 L + 1)`: z at each of `DELAYS`, and 1."""
    change: Floats
    """`(n, L + 3)`: the step of z, and the travel. This is what the fields predict."""
    descriptor: Floats
    """`(n, F)`."""
    activity: Floats
    """`(n,)`: the mean squared change of the pose, plus the squared travel."""

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        """Several, end to end."""
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


@dataclass(frozen=True)
class FeatureMap:
    """How a track is described. It is fixed by the training recordings.

    Attributes:
        fps: The rate of the pairs.
        mean: The mean pose, `(D,)`.
        build: What was taken from an animal's poses as its own, on average: `(D,)`, or 0.
        axes: From a pose to z, `(D, L)`.
        gains: Of the three channels of travel, beside z's.
        points: The keypoints whose distances are cues.
        solid: Whether the cues have heights.
        social: Whether they have the nearest other animal.
        projection: From the cues to the descriptor, `(C, F)`.
    """

    fps: float
    mean: Floats
    build: Floats
    axes: Floats
    gains: Floats
    points: Points
    solid: bool
    social: bool
    projection: Floats

    def moments(self, clip: TrackClip) -> Moments:
        """A clip and a margin around it."""
        return moments_of(clip, self.mean, self.axes, self.fps)

    def cues(self, moments: Moments) -> Floats:
        """All the cues of some pairs, `(n, C)`."""
        blocks = cues_of(moments, self.points, self.solid, self.social)
        return np.hstack([block.values for block in blocks])

    def steps(self, clip: TrackClip) -> Steps:
        """What the states and their fields read of a clip."""
        moments = self.moments(clip)
        return self._steps(clip, moments, self.cues(moments))

    def steps_and_tree_features(self, clip: TrackClip) -> tuple[Steps, Floats]:
        """The same, and what the trees of a taught model read, `(n, features)`."""
        moments = self.moments(clip)
        cues = self.cues(moments)
        features = tree_features(moments, cues, self.points)
        return self._steps(clip, moments, cues), features[own_rows(clip, moments)]

    def _steps(self, clip: TrackClip, moments: Moments, cues: Floats) -> Steps:
        return self.project(raw_steps(clip, moments, cues))

    def project(self, raw: Steps) -> Steps:
        """From what `raw_steps` gives to descriptors, and to travel in the unit of z."""
        gains = np.concatenate([np.ones(self.axes.shape[1]), self.gains])
        return raw._replace(change=raw.change * gains, descriptor=raw.descriptor @ self.projection)


def seen_pieces(clips: Iterable[TrackClip], most_pairs: int = _AT_ONCE) -> list[TrackClip]:
    """The parts of some clips in which the subject was seen, each of at most so many pairs."""
    parts = (part for clip in clips for part in clip.seen_parts())
    return [piece for part in parts for piece in part.pieces(most_pairs)]


def pairs_of(clip: TrackClip) -> slice:
    """A clip's rows in an array that has one for each pair of its track."""
    return slice(clip.first, clip.first + clip.pairs)


def own_rows(clip: TrackClip, moments: Moments) -> slice:
    """A clip's rows among those of its `moments`, which have a margin."""
    first = clip.first - moments.first
    return slice(first, first + clip.pairs)


def poses_of(track: Track, first: int, count: int) -> Floats:
    """What the model sees of some frames, `(count, D)`."""
    poses = track.poses(first, count)
    if track.turns:  # or else each animal's build and size would pass for behaviours
        poses = poses - track.usual_pose
    return blurred(poses)


def blurred(poses: Floats) -> Floats:
    """Blur crops `(n, CROP²)`, so that a small move is a linear change. Keypoints are kept."""
    if poses.shape[1] != CROP**2:
        return poses
    from scipy import ndimage  # slow to import, and keypoints do not need it

    crops = ndimage.gaussian_filter(poses.reshape(-1, CROP, CROP), (0, _BLUR, _BLUR))
    return np.asarray(crops).reshape(poses.shape)


def moments_of(clip: TrackClip, mean: Floats, axes: Floats, fps: float) -> Moments:
    """A clip and a margin around it, which stops short of any unseen frame."""
    track = clip.source
    margin = max(round(MARGIN * fps), *DELAYS) + 1
    start = max(clip.first - margin, 0)
    end = min(clip.first + clip.length + margin, len(track))
    unseen = start + np.flatnonzero(~track.seen[start:end])
    start = int(unseen[unseen < clip.first].max(initial=start - 1)) + 1
    end = int(unseen[unseen >= clip.first + clip.length].min(initial=end))

    poses = poses_of(track, start, end - start)
    squares = np.square(np.diff(poses, axis=0))
    if poses.shape[1] == CROP**2:
        cells = squares.reshape(-1, _GRID, CROP // _GRID, _GRID, CROP // _GRID)
        squares = cells.mean((2, 4)).reshape(len(cells), -1)
    return Moments(track, start, poses, (poses - mean) @ axes, squares, fps)


def raw_steps(clip: TrackClip, moments: Moments, cues: Floats) -> Steps:
    """The pairs of a clip, with all their `cues` in place of the descriptor."""
    rows = np.arange(clip.pairs) + clip.first - moments.first
    travel = moments.pairs(clip.source.travel)
    history = [moments.z[(rows - delay).clip(0)] for delay in DELAYS]
    return Steps(
        history=np.column_stack([*history, np.ones(clip.pairs)]),
        change=np.column_stack([np.diff(moments.z, axis=0), travel])[rows],
        descriptor=cues[rows],
        activity=(moments.squares.mean(1) + np.square(travel[:, :2]).sum(1))[rows],
    )
