"""What kind of footage this is: whether a subject travels over a still ground, and how."""

import itertools
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from unbraid.shared.data import LazyFrame, Reel, Reels, evenly_spaced
from unbraid.shared.errors import InputError
from unbraid.sta.following._bodies import Blob, blobs
from unbraid.sta.following._ground import find_ground, working_size
from unbraid.sta.following._skeleton import Floats

_REELS, _SECONDS, _RATE = 8, 40.0, 12.0
_MOST_CHANGED, _SMALL = 0.2, 0.08  # shares of the frame
_LEAST_TRAVEL, _LEAST_STEP = 0.5, 0.02  # in body lengths
_RIGID, _ALIGNED, _SET_COURSE = 0.9, 0.5, 0.75


class Survey(NamedTuple):
    """What a look at some footage has found.

    Attributes:
        kind: `animal` for a small subject that travels as it likes; `shape` for a rigid one that
            the picture's own transformations move; `other` for anything else.
        view: How to follow it.
    """

    kind: Literal["animal", "shape", "other"]
    view: Literal["above", "side", "none"]


class _Steps(NamedTuple):
    share: float
    reach: float
    rows: Floats
    """For each step of travel: x, y, its direction, the body's axis, its elongation, and its
    overlap with the shape before."""


def survey(source: Reels) -> Survey:
    """Follow the largest subject through the start of a few recordings."""
    looks = []
    for index in evenly_spaced(len(source.reels), _REELS):
        with suppress(InputError):  # reading it in earnest reports that
            looks.append(_look(source.reels[index], source.fps))
    found = [look for look in looks if look is not None]
    if not found or len(found) < len(looks) / 2:
        return Survey("other", "none")
    rows = np.concatenate([look.rows for look in found])
    if np.mean([look.reach > _LEAST_TRAVEL for look in found]) < 0.25 or len(rows) < 5:
        return Survey("other", "side" if np.median([look.share for look in found]) else "none")
    x, y, course, axis, elongation, overlap = rows.T
    long = np.median(elongation) > 1.2
    aligned = long and np.cos(2 * (course - axis)).mean() > _ALIGNED
    upright = long and np.cos(2 * axis).mean() < -_ALIGNED and np.cos(2 * course).mean() > 0
    # A transformation has a few courses, or one that is set by the place, as an orbit's is.
    counts = np.bincount(np.round(course * 12 / np.pi).astype(int) % 24)
    places, units = np.column_stack([x, y, x**0]), np.column_stack([np.cos(course), np.sin(course)])
    explained = np.square(places @ np.linalg.lstsq(places, units)[0]).sum(1).mean()
    set_course = max(np.sort(counts)[-6:].sum() / len(rows), explained) > _SET_COURSE
    steers = aligned and abs(np.exp(2j * axis).mean()) < 0.9
    view: Literal["above", "side"] = "side" if upright and not aligned else "above"
    if np.median(overlap) > _RIGID and set_course and not steers:
        return Survey("shape", view)
    return Survey("animal" if np.median([look.share for look in found]) < _SMALL else "other", view)


def _look(reel: Reel, fps: float) -> _Steps | None:
    """None if the ground is not still, or nothing moves on it."""

    def frames(stride: int) -> "itertools.islice[LazyFrame]":
        return itertools.islice(
            reel.frames(lambda _: None), 0, max(round(_SECONDS * fps), 2), stride
        )

    stride = max(round(fps / _RATE), 1)
    ground = find_ground(frames(stride))
    changed = [(ground.contrast(sample) > ground.threshold).mean() for sample in ground.samples]
    if not 0 < np.median(changed) < _MOST_CHANGED:
        return None
    rows, centres, lengths, shares = [], [], [], []
    before: Blob | None = None
    for frame in frames(stride):
        contrast = ground.contrast(working_size(frame)[0])
        if not (found := blobs(ground, contrast, 1, whole=True)):
            continue
        blob = found[0]
        if before is not None:
            alike = [other for other in found if len(other.points) > len(blob.points) / 3]
            distances = [np.linalg.norm(other.body.centre - before.body.centre) for other in alike]
            blob = alike[int(np.argmin(distances))]
        width, length = blob.body.sizes
        step = blob.body.centre - (before or blob).body.centre
        if before is not None and _LEAST_STEP < np.linalg.norm(step) / length < 1:
            course, overlap = np.arctan2(step[1], step[0]), _overlap(before, blob)
            rows.append([*blob.body.centre, course, blob.body.axis, length / width, overlap])
        centres.append(blob.body.centre)
        lengths.append(length)
        shares.append(len(blob.points) / max((contrast > ground.threshold).sum(), 1))
        before = blob
    if not centres or np.median(shares) < 0.15:  # the change is scattered, as a moving camera's is
        return None
    reach = np.linalg.norm(np.ptp(centres, axis=0)) / np.median(lengths)
    return _Steps(float(np.median(changed)), float(reach), np.array(rows).reshape(-1, 6))


def _overlap(first: Blob, second: Blob) -> float:
    """How alike two silhouettes are, by how their pixels spread about their centres.

    Turning or moving a rigid shape leaves that as it is; swinging a limb does not.
    """
    one, other = (
        np.quantile(np.linalg.norm(b.points - b.body.centre, axis=1), np.linspace(0.1, 1, 10))
        for b in (first, second)
    )
    change = np.abs(one / (one.mean() + 1e-9) - other / (other.mean() + 1e-9)).mean()
    return float(1 - 10 * change + 0.5 / max(one.mean(), 1))  # few pixels give a coarse outline
