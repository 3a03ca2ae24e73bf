"""What kind of footage this is: whether a subject travels over a still ground, and how."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from unbraid.shared.data import evenly_spaced
from unbraid.shared.data.video import Footage, LazyFrame, Video
from unbraid.shared.errors import InputError
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following.video._bodies import Blob, find_blobs
from unbraid.sta.following.video._camera import camera_moves
from unbraid.sta.following.video._ground import find_ground, working_size

# How much of the footage is looked at.
_VIDEOS = 8
_SECONDS = 40.0
_FPS = 12.0

_MOST_CHANGED = 0.2  # of the frame; where more differs from the ground, that is not still
_SMALL = 0.08  # of the frame, for a subject that is taken for an animal
_LEAST_IN_ONE_BLOB = 0.15  # of all change; change that is more scattered is no subject
_LEAST_RANGE = 0.5  # body lengths, for a subject to travel
_LEAST_TRAVELLING = 0.25  # of the videos
_LEAST_STEP = 0.02  # body lengths; a shorter step has no direction
_FEWEST_STEPS = 5
_ELONGATED = 1.2  # length over width, for a body to have an axis
_ALIGNED = 0.5  # the mean cosine of twice the angle between two axes that go together
_ONE_AXIS = 0.9  # the same, of a body that keeps its angle and so does not steer
_RIGID = 0.9  # the likeness of a rigid shape's silhouettes
_SET_COURSE = 0.75  # the share of the steps that a transformation's few directions explain


class Survey(NamedTuple):
    """What a look at some footage has found.

    Attributes:
        kind: `animal` for a small subject that travels as it likes; `shape` for a rigid one that
            the picture's own transformations move; `other` for anything else.
        view: How to follow it.
    """

    kind: Literal["animal", "shape", "other"]
    view: Literal["above", "side", "none"]


class _Step(NamedTuple):
    """One step of travel. Angles are in radians."""

    x: float
    y: float
    course: float
    axis: float
    elongation: float
    likeness: float


class _Subject(NamedTuple):
    """The largest subject of a video: its share of the frame, and its range in body lengths."""

    share: float
    range: float
    steps: list[_Step]


def survey(footage: Footage[Video]) -> Survey:
    """Follow the largest subject through the start of a few videos."""
    looks = []
    for index in evenly_spaced(len(footage.videos), _VIDEOS):
        with suppress(InputError):  # reading it in earnest reports that
            looks.append(_largest_subject(footage.videos[index]))
    subjects = [subject for subject in looks if subject is not None]
    if not subjects or len(subjects) < len(looks) / 2:
        return Survey("other", "none")
    steps = [step for subject in subjects for step in subject.steps]
    travelling = np.mean([subject.range > _LEAST_RANGE for subject in subjects])
    if travelling < _LEAST_TRAVELLING or len(steps) < _FEWEST_STEPS:
        return Survey("other", "side")

    x, y, course, axis, elongation, likeness = np.array(steps).T
    has_axis = np.median(elongation) > _ELONGATED
    goes_lengthwise = has_axis and np.cos(2 * (course - axis)).mean() > _ALIGNED
    stands_upright = has_axis and np.cos(2 * axis).mean() < -_ALIGNED
    goes_across = np.cos(2 * course).mean() > 0
    from_side = stands_upright and goes_across and not goes_lengthwise
    view: Literal["above", "side"] = "side" if from_side else "above"
    steers = goes_lengthwise and abs(np.exp(2j * axis).mean()) < _ONE_AXIS
    if np.median(likeness) > _RIGID and _has_set_course(x, y, course) and not steers:
        return Survey("shape", view)
    is_small = np.median([subject.share for subject in subjects]) < _SMALL
    return Survey("animal" if is_small else "other", view)


def _has_set_course(x: Floats, y: Floats, course: Floats) -> bool:
    """A transformation has a few courses, or one that is set by the place, as an orbit's is."""
    counts = np.bincount(np.round(course * 12 / np.pi).astype(int) % 24)
    in_few_directions = np.sort(counts)[-6:].sum() / len(course)
    places = np.column_stack([x, y, np.ones(len(x))])
    directions = np.column_stack([np.cos(course), np.sin(course)])
    by_place = np.square(places @ np.linalg.lstsq(places, directions)[0]).sum(1).mean()
    return bool(max(in_few_directions, by_place) > _SET_COURSE)


def _first_frames(video: Video) -> Iterator[LazyFrame]:
    count = max(round(_SECONDS * video.fps), 2)
    return itertools.islice(video.frames(), 0, count, max(round(video.fps / _FPS), 1))


def _largest_subject(video: Video) -> _Subject | None:
    """None if the ground is not still, or nothing moves on it."""
    ground = find_ground(_first_frames(video))
    changed = [(ground.contrast(sample) > ground.threshold).mean() for sample in ground.samples]
    share = float(np.median(changed))
    if not 0 < share < _MOST_CHANGED or camera_moves(ground):
        return None
    steps = []
    centres = []
    lengths = []
    shares_of_change = []
    before: Blob | None = None
    for frame in _first_frames(video):
        contrast = ground.contrast(working_size(frame)[0])
        blobs = find_blobs(ground, contrast, 1, whole=True)
        if not blobs:
            continue
        blob = blobs[0] if before is None else _nearest_large(blobs, before)
        width, length = blob.body.sizes.tolist()
        dx, dy = (blob.body.centre - (before or blob).body.centre).tolist()
        if before is not None and _LEAST_STEP < math.hypot(dx, dy) / length < 1:
            x, y = blob.body.centre.tolist()
            likeness = _likeness(before, blob)
            steps.append(_Step(x, y, math.atan2(dy, dx), blob.body.axis, length / width, likeness))
        centres.append(blob.body.centre)
        lengths.append(length)
        shares_of_change.append(blob.area / max((contrast > ground.threshold).sum(), 1))
        before = blob
    if not centres or np.median(shares_of_change) < _LEAST_IN_ONE_BLOB:
        return None
    extent = np.linalg.norm(np.ptp(centres, axis=0)) / np.median(lengths)
    return _Subject(share, float(extent), steps)


def _nearest_large(blobs: list[Blob], before: Blob) -> Blob:
    large = [blob for blob in blobs if blob.area > blobs[0].area / 3]
    return min(large, key=lambda blob: math.dist(blob.body.centre, before.body.centre))


def _likeness(first: Blob, second: Blob) -> float:
    """How alike two silhouettes are, by how their pixels spread about their centres.

    Turning or moving a rigid shape leaves that as it is; swinging a limb does not.
    """
    one, other = (_radii(blob) for blob in (first, second))
    change = np.abs(one / (one.mean() + 1e-9) - other / (other.mean() + 1e-9)).mean()
    return float(1 - 10 * change + 0.5 / max(one.mean(), 1))  # few pixels give a coarse outline


def _radii(blob: Blob) -> Floats:
    distances = np.linalg.norm(blob.points - blob.body.centre, axis=1)
    return np.asarray(np.quantile(distances, np.linspace(0.1, 1, 10)))
