"""What a corrected photo says: its objects, where its truth is known, and what is held out."""

import dataclasses
import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.psa.finding import Finder
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import (
    Instance,
    Photo,
    areas,
    as_region,
    class_names,
    overlaps,
    true_objects,
)
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track

Mask = NDArray[np.bool_]

# Photos are taken as complete if they outline this share of what `find` is sure of, between them,
_COMPLETE_SHARE = 0.65
# and each at least this share of its own. A user who outlines only some objects does fewer.
_OWN_COMPLETE_SHARE = 0.5
_SURE_SCORE = 0.7
# Outside the outlines of a partial photo, the background of `find` is believed if `find` had
# something on this share of the outlined objects' area.
_SEEN_SHARE = 0.85
# The width of the known ring around an outline, as a share of the object's root area,
_RING_SHARE = 0.1
# and its least width in pixels.
_LEAST_RING = 3
# With fewer photos, a strip of each is held out in place of whole photos.
_PHOTOS_TO_SPARE_ONE = 4


@dataclass(frozen=True)
class Lesson:
    """One corrected photo, or the part of it that is taught or held out."""

    index: int
    """Its number among the labelled photos."""
    objects: list[Instance]
    unknown: list[Instance]
    """Regions where nothing is taught, and where a model's objects are not counted as false."""
    complete: bool
    """Whether every object of the photo is outlined."""
    found: list[Instance]
    """What `find` gives for it."""


@dataclass(frozen=True)
class _Survey:
    """How a photo's outlines compare with the objects of `find`."""

    objects: list[Instance]
    candidates: list[Instance]
    found: list[Instance]
    sure: int
    sure_and_outlined: int
    seen_shares: NDArray[np.float64]
    """The share of each outlined object that lies under candidates."""


def read_lessons(
    images: ImageSet, start: Finder, complete: Sequence[str] | None, most: int | None
) -> list[Lesson]:
    """Read the corrected photos.

    Args:
        images: Photos with masks.
        start: `find`.
        complete: The value of `--complete`. None decides from how much is outlined.
        most: Use no more photos than this.

    Returns:
        A lesson for each photo.
    """
    labels = list(class_names(images))
    indices = evenly_spaced(len(images), most or len(images))
    surveys = [
        _survey(images, index, labels, start)
        for index in track(indices, "Reading the labels", len(indices))
    ]
    if not any(survey.objects for survey in surveys):
        raise InputError(f"--labelled: no object is outlined in {images.origin}.")
    if complete is None:
        are_complete = _look_complete(surveys)
    else:
        are_complete = _named_complete([images.name(index) for index in indices], complete)
    seen = np.concatenate([survey.seen_shares for survey in surveys]).mean()

    lessons = []
    for index, survey, is_complete in zip(indices, surveys, are_complete, strict=True):
        truth = images.truth(index)
        assert truth.instances is not None
        if is_complete:
            unknown = as_region(truth.crowd)
        else:
            known = np.full(truth.instances.shape, seen >= _SEEN_SHARE)
            _paint(known, _grown(survey.candidates, known.shape), False)
            if truth.crowd is not None:
                known &= ~truth.crowd.numpy()
            if truth.not_objects is not None:
                known |= truth.not_objects.numpy()
                _paint(known, _touched(survey.candidates, as_region(truth.not_objects)), True)
            _paint(known, _grown(survey.objects, known.shape), True)
            unknown = _region(~known)
        lessons.append(Lesson(index, survey.objects, unknown, is_complete, survey.found))
    return lessons


def _survey(images: ImageSet, index: int, labels: Sequence[int], start: Finder) -> _Survey:
    photo = Photo(images, index)
    truth = images.truth(index)
    objects = true_objects(images, index, labels, truth)
    candidates = start.at_score(0).detect(photo).objects
    sure = [instance for instance in candidates if instance.score >= _SURE_SCORE]
    accounted_for = _covered_shares(sure, objects + as_region(truth.not_objects)) > 0.5
    found = [instance for instance in candidates if instance.score >= start.min_score]
    seen_shares = _covered_shares(objects, candidates)
    return _Survey(objects, candidates, found, len(sure), int(accounted_for.sum()), seen_shares)


def _covered_shares(objects: Sequence[Instance], cover: Sequence[Instance]) -> NDArray[np.float64]:
    pairs = overlaps(objects, cover)
    return np.minimum(np.bincount(pairs.first, pairs.shared, len(objects)) / areas(objects), 1)


def _look_complete(surveys: Sequence[_Survey]) -> list[bool]:
    sure = sum(survey.sure for survey in surveys)
    outlined = sum(survey.sure_and_outlined for survey in surveys)
    if not sure or outlined < _COMPLETE_SHARE * sure:
        return [False] * len(surveys)
    return [each.sure_and_outlined >= _OWN_COMPLETE_SHARE * each.sure for each in surveys]


def _named_complete(names: Sequence[str], patterns: Sequence[str]) -> list[bool]:
    if list(patterns) == ["none"]:
        return [False] * len(names)
    if list(patterns) in ([], ["all"]):
        return [True] * len(names)
    chosen = set()
    for pattern in patterns:
        matching = [name for name in names if name == pattern or fnmatch.fnmatch(name, pattern)]
        if not matching:
            raise InputError(
                f"--complete: no corrected photo is called {pattern}. Give all, none, or names "
                f"such as {names[0]}."
            )
        chosen.update(matching)
    return [name in chosen for name in names]


def _touched(candidates: Sequence[Instance], marks: Sequence[Instance]) -> list[Instance]:
    """The candidates that a mark lies on, so that one dot can reject a whole false object."""
    return [candidates[index] for index in np.unique(overlaps(candidates, marks).first)]


def _grown(objects: Sequence[Instance], size: Sequence[int]) -> list[Instance]:
    """Each object with a ring around it, within a photo of `size`."""
    grown = []
    for instance in objects:
        ring = max(round(_RING_SHARE * instance.area**0.5), _LEAST_RING)
        outside = np.pad(~instance.mask, ring, constant_values=True)
        mask = cv2.distanceTransform(outside.view(np.uint8), cv2.DIST_L2, 3) <= ring
        left = instance.left - ring
        top = instance.top - ring
        in_photo = mask[max(-top, 0) : size[0] - top, max(-left, 0) : size[1] - left]
        grown.append(Instance(max(left, 0), max(top, 0), in_photo))
    return grown


def _paint(canvas: Mask, objects: Sequence[Instance], value: bool) -> None:
    for instance in objects:
        canvas[instance.window][instance.mask] = value


def _region(mask: Mask) -> list[Instance]:
    return [Instance.of(mask)] if mask.any() else []


def hold_out(
    lessons: Sequence[Lesson], images: ImageSet, share: float
) -> tuple[list[Lesson], list[Lesson]]:
    """Divide lessons into those that are taught and those that check the result."""
    if not share:
        return list(lessons), []
    with_objects = [lesson for lesson in lessons if lesson.objects]
    if len(with_objects) >= _PHOTOS_TO_SPARE_ONE:
        count = min(max(round(share * len(with_objects)), 1), len(with_objects) - 1)
        order = np.random.default_rng(0).permutation(len(with_objects))
        held = [with_objects[place] for place in sorted(order[:count])]
        held_indices = {lesson.index for lesson in held}
        return [lesson for lesson in lessons if lesson.index not in held_indices], held
    taught = []
    held = []
    for lesson in lessons:
        if len(lesson.objects) < 2:
            taught.append(lesson)
            continue
        first, last = _split(lesson, Photo(images, lesson.index).size, share)
        taught.append(first)
        held.append(last)
    return taught, held


def _split(lesson: Lesson, size: tuple[int, int], share: float) -> tuple[Lesson, Lesson]:
    """Cut a photo across its longer side, so that about `share` of its objects lie beyond."""
    axis = int(np.argmax(size))

    def centre(instance: Instance) -> float:
        return float(instance.window[axis].start + instance.window[axis].stop) / 2

    in_order = sorted(lesson.objects, key=centre)
    count = min(max(round(share * len(in_order)), 1), len(in_order) - 1)
    before = in_order[:-count]
    beyond = in_order[-count:]
    cut = round((centre(before[-1]) + centre(beyond[0])) / 2)
    is_beyond = np.zeros(size, bool)
    is_beyond.swapaxes(0, axis)[cut:] = True
    _paint(is_beyond, before, False)
    _paint(is_beyond, beyond, True)

    def part(objects: list[Instance], hidden: Mask) -> Lesson:
        _paint(hidden, lesson.unknown, True)
        return dataclasses.replace(lesson, objects=objects, unknown=_region(hidden))

    return part(before, is_beyond.copy()), part(beyond, ~is_beyond)
