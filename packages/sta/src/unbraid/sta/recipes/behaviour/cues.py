"""What a scorer sees of a subject: its posture and height, what moves, and who is near."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError
from unbraid.sta.following import Floats, Skeleton, Track

Points = NDArray[np.intp]

# The widths of the Gaussians that cues are averaged under, in seconds.
_JITTER = 0.03  # removes the tracker's noise before a difference is taken
_BRIEF = 0.1
_LASTING = 0.4
_APPROACH = 0.2  # for the distances between two animals
_ENCOUNTER = 0.5  # on top of the others in company, where points are often hidden or swapped
_CROP_FROM_ABOVE = 0.06
_CROP_FROM_SIDE = 0.25  # about half a person's stride

MARGIN = 4 * (_LASTING + _ENCOUNTER)
"""The seconds on each side of a moment that its cues depend on."""

# In body lengths, or body lengths a second.
_SLOWEST = 0.05  # any slower speed is the tracker's noise
_FASTEST = 10.0  # any faster one is a point that has jumped
_NEAREST = 0.2  # animals that are nearer than this touch
_BRISK = 0.3  # the speed at which a followed animal is as likely on the move as not
_LEAST_CLOSING = 0.1  # of a log distance, in a second
_TURN_PER_LENGTH = 3  # radians that count as much as a body length of travel

# Distances grow as the square of the points, and between two animals there are four times as many.
_MOST_POINTS = 24
_MOST_POINTS_IN_COMPANY = 17  # those of COCO's people


class Block(NamedTuple):
    """Cues of one kind, `(n, F)`, and the total spread that they get among the other blocks."""

    weight: float
    values: Floats


@dataclass(frozen=True)
class Moments:
    """The n pairs of frames of a track from its frame `first`.

    Attributes:
        poses: `(n + 1, D)`.
        z: Their principal components, `(n + 1, L)`.
        squares: The squared change of each part of the pose, `(n, E)`.
    """

    track: Track
    first: int
    poses: Floats
    z: Floats
    squares: Floats
    fps: float

    def pairs(self, values: Floats) -> Floats:
        """The n rows of these pairs, from an array that covers the whole track."""
        return values[self.first : self.first + len(self.squares)]

    def frames(self, values: Floats) -> Floats:
        """The n + 1 rows of these frames, likewise."""
        return values[self.first : self.first + len(self.poses)]

    def smooth(self, values: Floats, seconds: float) -> Floats:
        """Average `values` over time, under a Gaussian of this width."""
        return smooth(values.astype(float), seconds * self.fps)


def smooth(values: Floats, sigma: float) -> Floats:
    """A Gaussian filter along the first axis, as SciPy's but several times as quick."""
    size = 1, 2 * int(4 * sigma + 0.5) + 1
    columns = values.reshape(len(values), -1)
    blurred = cv2.GaussianBlur(columns, size, 0, sigmaY=sigma, borderType=cv2.BORDER_REFLECT)
    return np.reshape(blurred, values.shape)


def spread_points(skeleton: Skeleton, social: bool) -> Points:
    """The keypoints whose distances describe the posture: all, unless there are very many.

    Returns:
        Their numbers. Of many, each next one is the furthest from those that were taken before,
        so that they cover the body in whatever order the file lists them.
    """
    most = _MOST_POINTS_IN_COMPANY if social else _MOST_POINTS
    count = skeleton.points.shape[1]
    if count <= most:
        return np.arange(count)
    some = skeleton.points[:: -(-len(skeleton.points) // 200)]
    apart = np.median(np.linalg.norm(some[:, :, None] - some[:, None], axis=-1), axis=0)
    chosen = [int(apart.sum(1).argmax())]
    while len(chosen) < most:
        chosen.append(int(apart[chosen].min(0).argmax()))
    return np.sort(chosen)


def cues_of(moments: Moments, chosen: Points, solid: bool, social: bool) -> list[Block]:
    """The cues of each pair.

    Args:
        moments: The pairs.
        chosen: The keypoints whose distances are taken.
        solid: Include heights.
        social: Include the nearest other animal.

    Returns:
        The blocks of cues.
    """
    track = moments.track
    if track.skeleton is None:
        return _crop_cues(moments)
    if solid and track.skeleton.points.shape[2] < 3:
        raise InputError(f"{track.video} has no z, and this run was trained on 3D keypoints.")
    points = moments.frames(track.skeleton.points)[..., : 3 if solid else 2]
    body = np.concatenate([aligned_points(moments), points[..., 2:]], -1)[:-1, chosen]
    one, other = np.triu_indices(len(chosen), 1)
    own = [moments.smooth(np.linalg.norm(body[:, one] - body[:, other], axis=-1), _BRIEF)]
    if solid:
        own.append(moments.smooth(points[:-1, :, 2], _BRIEF))
    own += [_log_speeds(moments, points, seconds) for seconds in (_BRIEF, _LASTING)]
    if not social:
        return [Block(1.0, values) for values in own]
    blocks = [Block(0.5, values) for values in own] + _social_cues(moments, points, chosen)
    return [Block(weight, moments.smooth(values, _ENCOUNTER)) for weight, values in blocks]


def aligned_points(moments: Moments) -> Floats:
    """The keypoints as the animal faces right, `(n + 1, P, 2)`. Gaps keep their place on it."""
    poses = moments.poses + moments.track.usual_pose
    return np.asarray(poses.reshape(len(poses), 2, -1).swapaxes(1, 2))


def _log_speeds(moments: Moments, points: Floats, seconds: float) -> Floats:
    """The log speed of each point, and of travel over the floor, `(n, P + 1)`."""
    velocity = np.diff(moments.smooth(points, _JITTER), axis=0) * moments.fps
    each = moments.smooth(np.linalg.norm(velocity, axis=-1).clip(max=_FASTEST), seconds)
    travel = np.linalg.norm(moments.smooth(velocity.mean(1)[:, :2], seconds), axis=-1)
    return np.asarray(np.log(np.column_stack([each, travel]) + _SLOWEST))


def nearest_other(moments: Moments, points: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """The other animals' points `(others, n + 1, P, C)`, and the nearest in each pair `(n,)`."""
    skeletons = [other.skeleton for other in moments.track.others if other.skeleton]
    others = np.stack([moments.frames(one.points)[..., : points.shape[2]] for one in skeletons])
    gaps = np.linalg.norm(others.mean(2) - points.mean(1), axis=-1)
    return others, moments.smooth(gaps.T, _LASTING).argmin(1)[:-1]


def _social_cues(moments: Moments, points: Floats, chosen: Points) -> list[Block]:
    """The distances to the nearest animal, how fast they change, and both animals' speeds."""

    def unordered(one: Floats, other: Floats) -> Floats:  # so that swapped identities do not matter
        return np.column_stack([np.minimum(one, other), np.maximum(one, other)])

    others, which = nearest_other(moments, points)
    nearest = which, np.arange(len(which))
    offsets = points[:-1, chosen, None] - others[nearest][:, None, chosen]
    apart = np.linalg.norm(offsets, axis=-1)
    one, other = np.triu_indices(len(chosen))
    distances = np.log(unordered(apart[:, one, other], apart[:, other, one]) + _NEAREST)
    distances = moments.smooth(distances, _APPROACH)
    closing = np.abs(np.diff(distances, axis=0, prepend=distances[:1])) * moments.fps

    speeds = np.stack([_log_speeds(moments, some, _LASTING) for some in (points, *others)])
    skeletons = [one.skeleton for one in (moments.track, *moments.track.others) if one.skeleton]
    missing = np.stack([moments.smooth(moments.pairs(one.missing), _LASTING) for one in skeletons])
    return [
        Block(2.0, distances),
        Block(1.0, np.log(moments.smooth(closing, _LASTING) + _LEAST_CLOSING)),
        Block(0.7, unordered(speeds[0], speeds[1:][nearest])),
        Block(0.7, unordered(missing[0], missing[1:][nearest])),
    ]


def _crop_cues(moments: Moments) -> list[Block]:
    """Which parts of the picture move, how it travels, and its posture."""
    track = moments.track
    if not track.turns:
        return [
            Block(1.0, moments.smooth(moments.squares, _CROP_FROM_SIDE) ** 0.25),
            Block(0.7, moments.smooth(moments.pairs(track.travel) ** 2, _CROP_FROM_SIDE) ** 0.25),
            Block(0.8, moments.smooth(moments.z[:-1], _CROP_FROM_SIDE)),
        ]
    rates = moments.pairs(track.rates) * (1, 1, 1 / _TURN_PER_LENGTH)
    squared_pace = np.square(moments.smooth(rates, _BRIEF)).sum(1, keepdims=True)
    return [
        Block(0.5, moments.smooth(moments.squares, _CROP_FROM_ABOVE) ** 0.25),
        Block(0.7, squared_pace / (squared_pace + _BRISK**2)),
        Block(1.0, moments.smooth(moments.z[:-1], _CROP_FROM_ABOVE)),
    ]


def tree_features(moments: Moments, cues: Floats, chosen: Points) -> Floats:
    """What a taught model reads of each pair, `(n, F)` in float32.

    Returns:
        The `cues`, the signed travel and the keypoints' places about the animal; and the slope of
        each at two time scales, which tells sitting down from standing up.
    """
    parts = [cues, moments.smooth(moments.pairs(moments.track.rates), _APPROACH)]
    if moments.track.skeleton is not None:
        places = aligned_points(moments)[:-1, chosen]
        parts.append(moments.smooth(places.reshape(len(places), -1), _BRIEF))
    values = np.hstack(parts, dtype=np.float32)
    slopes = []
    for seconds in (_BRIEF, _ENCOUNTER):
        padded = np.pad(smooth(values, seconds * moments.fps), ((1, 1), (0, 0)), "edge")
        slopes.append(padded[2:] - padded[:-2])
    return np.hstack([values, *slopes])
