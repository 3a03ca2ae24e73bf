"""What a scorer sees of a subject: its posture and height, what moves, and who is near."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from unbraid.shared.errors import InputError
from unbraid.sta.following import Floats, Track

_SCALES = (0.1, 0.4)  # seconds: the widths of the Gaussians that speeds are averaged under
_ENCOUNTER = 0.5  # seconds more for animals in company, whose points are often hidden or swapped
MARGIN = 4 * (_SCALES[1] + _ENCOUNTER)
"""The seconds on each side of a moment that its cues depend on."""

_SLOWEST, _FASTEST, _NEAREST = 0.05, 10.0, 0.2  # in body lengths; all beyond them is alike
_BRISK = 0.3  # body lengths a second, at which a followed animal is half surely on the move
_MOST_POINTS = 16  # for distances, whose number grows as the square

Blocks = list[tuple[float, Floats]]
"""Groups of cues `(n, F)`, each with the spread that it is given among the others."""


class Moments(NamedTuple):
    """The n pairs of frames of a track from its frame `first`."""

    track: Track
    first: int
    poses: Floats
    """`(n + 1, D)`."""
    z: Floats
    """`(n + 1, L)`."""
    squares: Floats
    """`(n, E)`: the squared change of each part of the pose."""
    fps: float

    def frames(self, values: Any, more: int = 0) -> Floats:
        """The rows of these pairs, of an array that has one for each frame or pair."""
        return np.asarray(values[self.first : self.first + len(self.squares) + more])

    def smooth(self, values: Any, seconds: float) -> Floats:
        """Under a Gaussian of this width."""
        sigma, columns = seconds * self.fps, values.reshape(len(values), -1).astype(float)
        size = 1, 2 * int(4 * sigma + 0.5) + 1
        blurred = cv2.GaussianBlur(columns, size, 0, sigmaY=sigma, borderType=cv2.BORDER_REFLECT)
        return np.reshape(blurred, values.shape)


def cues_of(moments: Moments, solid: bool, social: bool) -> Blocks:
    """The cues of each pair: with heights if `solid`, and with the nearest other if `social`."""
    track = moments.track
    if track.skeleton is None:
        return _of_crops(moments)
    if solid and track.skeleton.points.shape[2] < 3:
        raise InputError(f"{track.video} has no z, and this run was trained on 3D keypoints.")
    points = moments.frames(track.skeleton.points, 1)[..., : 2 + solid]
    # A missing point was interpolated where it lay on the body, which keeps the posture whole.
    aligned = (moments.poses + track.usual_pose).reshape(len(points), 2, -1).swapaxes(1, 2)
    body = _few(np.concatenate([aligned, points[..., 2:]], -1))[:-1]
    one, other = np.triu_indices(body.shape[1], 1)
    blocks = [(1.0, moments.smooth(np.linalg.norm(body[:, one] - body[:, other], axis=-1), 0.1))]
    blocks += [(1.0, moments.smooth(points[:-1, :, 2], 0.1))] if solid else []
    blocks += [(1.0, _speeds(moments, points, seconds)) for seconds in _SCALES]
    if not social:
        return blocks
    blocks = [(0.5, own) for _, own in blocks] + _of_pair(moments, points)
    return [(spread, moments.smooth(block, _ENCOUNTER)) for spread, block in blocks]


def _few(points: Floats) -> Floats:
    return points[:, :: -(-points.shape[1] // _MOST_POINTS)]


def _speeds(moments: Moments, points: Floats, seconds: float) -> Floats:
    """The log speed of each point, and of travel over the floor."""
    velocity = np.diff(moments.smooth(points, 0.03), axis=0) * moments.fps
    own = moments.smooth(np.linalg.norm(velocity, axis=-1).clip(max=_FASTEST), seconds)
    travel = np.linalg.norm(moments.smooth(velocity.mean(1)[:, :2], seconds), axis=-1)
    return np.asarray(np.log(np.column_stack([own, travel]) + _SLOWEST))


def _of_pair(moments: Moments, points: Floats) -> Blocks:
    """All are sorted over the two animals, so that swapped identities change nothing."""
    skeletons = [one.skeleton for one in (moments.track, *moments.track.others) if one.skeleton]
    others = np.stack([moments.frames(s.points, 1)[..., : points.shape[2]] for s in skeletons[1:]])
    gaps = np.linalg.norm(others.mean(2) - points.mean(1), axis=-1)
    nearest = moments.smooth(gaps.T, _SCALES[1]).argmin(1)[:-1], np.arange(len(points) - 1)
    apart = np.linalg.norm(_few(points[:-1])[:, :, None] - _few(others[nearest])[:, None], axis=-1)
    one, other = np.triu_indices(apart.shape[1])
    own, *speeds = (_speeds(moments, some, _SCALES[1]) for some in (points, *others))
    lacks, *missing = (moments.smooth(moments.frames(s.missing), _SCALES[1]) for s in skeletons)

    def ordered(*both: Floats) -> Floats:
        return np.column_stack([np.minimum(*both), np.maximum(*both)])

    distances = np.log(ordered(apart[:, one, other], apart[:, other, one]) + _NEAREST)
    distances = moments.smooth(distances, 0.2)
    closing = np.abs(np.diff(distances, axis=0, prepend=distances[:1])) * moments.fps
    return [
        (2.0, distances),
        (1.0, np.log(moments.smooth(closing, _SCALES[1]) + 0.1)),
        (0.7, ordered(own, np.stack(speeds)[nearest])),
        (0.7, ordered(lacks, np.stack(missing)[nearest])),
    ]


def _of_crops(moments: Moments) -> Blocks:
    """Which parts of the picture move, how it travels, and its posture."""
    track, travel = moments.track, moments.frames(moments.track.travel)
    if not track.turns:
        energy, pace = (moments.smooth(v, 0.25) ** 0.25 for v in (moments.squares, travel**2))
        return [(1.0, energy), (0.7, pace), (0.8, moments.smooth(moments.z[:-1], 0.25))]
    rates = moments.frames(track.rates) * (1, 1, 1 / 3)
    pace = np.square(moments.smooth(rates, _SCALES[0])).sum(1, keepdims=True)
    return [
        (0.5, moments.smooth(moments.squares, 0.06) ** 0.25),
        (0.7, pace / (pace + _BRISK**2)),
        (1.0, moments.smooth(moments.z[:-1], 0.06)),
    ]
