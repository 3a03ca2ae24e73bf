"""Scoring the taught net on labels that it has not seen, beside `find` and a threshold."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from unbraid.psa.finding import Finder
from unbraid.psa.recipes.objects._lessons import Lesson
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import (
    THRESHOLDS,
    Instance,
    Photo,
    detection_scores,
    match_objects,
)
from unbraid.shared.report import write_json
from unbraid.shared.training import Run

_FILE = "teaching.json"
_SHOWN_SCORES = ("ap50", "f1", "pq", "area_ratio")
_WELL_TAUGHT_PHOTOS = 4

DECIDING_SCORE = "pq"
"""Panoptic quality decides, since it also sees outlines, and so needs fewer objects than F1."""


@dataclass(frozen=True)
class Check:
    """What a run was taught from, and how it did on the labels that were held out."""

    photos: list[str]
    complete: list[str]
    """The photos that were taken to have every object outlined."""
    held_out: list[str]
    """The photos that were held out, or of which a strip was."""
    taught_objects: int
    held_out_objects: int
    scores: dict[str, dict[str, float]]
    """Of the rows `taught`, `find` and `threshold`. It is empty if nothing was held out."""
    class_accuracy: float | None = None
    """The share of the held-out objects that got the right class, if there are classes."""

    @property
    def lead(self) -> float:
        """By how much the taught net beats `find` on the held-out labels."""
        return self.scores["taught"][DECIDING_SCORE] - self.scores["find"][DECIDING_SCORE]

    @property
    def keeps_taught(self) -> bool:
        """Whether the taught net leads, or ties after several complete photos.

        A gap that one false object would make is a tie. A net that has learned from several
        complete photos is then the better bet, and one that has learned from less is not.
        """
        if not self.scores:
            return False
        if len(self.complete) < _WELL_TAUGHT_PHOTOS:
            return self.lead > 0
        return self.lead > -1 / (2 * self.held_out_objects)

    def save(self, run: Run) -> None:
        """Write it into a run. It names photos, so `pack` leaves it out."""
        write_json(run.path / _FILE, dataclasses.asdict(self))

    @classmethod
    def load(cls, run: Run) -> Self | None:
        """That of a run, if it has one."""
        if not run.has(_FILE):
            return None
        with run.reading():
            return cls(**json.loads((run.path / _FILE).read_bytes()))


def check(
    taught: Sequence[Lesson], held: Sequence[Lesson], images: ImageSet, model: Finder
) -> Check:
    """Score a taught model on the `held` lessons."""
    found: dict[object, list[list[Instance]]] = {key: [] for key in ("taught", *THRESHOLDS)}
    for lesson in held:
        photo = Photo(images, lesson.index)
        found["taught"].append(model.detect(photo).objects)
        for threshold in THRESHOLDS:
            found[threshold].append(threshold.objects(photo.picture))
    scores = {}
    if held:
        thresholds = [_scores(found[threshold], held) for threshold in THRESHOLDS]
        scores = {
            "taught": _scores(found["taught"], held),
            "find": _scores([lesson.found for lesson in held], held),
            "threshold": max(thresholds, key=lambda row: row[DECIDING_SCORE]),
        }
    lessons = {lesson.index: lesson for lesson in (*taught, *held)}
    return Check(
        photos=[images.name(index) for index in sorted(lessons)],
        complete=[images.name(index) for index in sorted(lessons) if lessons[index].complete],
        held_out=[images.name(lesson.index) for lesson in held],
        taught_objects=sum(len(lesson.objects) for lesson in taught),
        held_out_objects=sum(len(lesson.objects) for lesson in held),
        scores=scores,
    )


def _scores(found: Sequence[Sequence[Instance]], lessons: Sequence[Lesson]) -> dict[str, float]:
    """Counts are judged only on complete photos. A score that cannot be taken is left out."""
    matchings = [
        match_objects(objects, lesson.objects, lesson.unknown)
        for objects, lesson in zip(found, lessons, strict=True)
    ]
    scores = detection_scores(matchings)
    complete = [each for each, lesson in zip(matchings, lessons, strict=True) if lesson.complete]
    kept = {name: value for name, value in scores.items() if name in _SHOWN_SCORES}
    if complete:
        kept["relative_count_error"] = detection_scores(complete)["relative_count_error"]
    return kept
