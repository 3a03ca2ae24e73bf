"""Each animal's answers as every row of the scores has them, and its rows of a user's table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from unbraid.shared.report import Table
from unbraid.sta.annotations import AnimalAnnotation, Annotation
from unbraid.sta.data.labels import TIME
from unbraid.sta.data.tables import ANIMAL, column, is_animal, is_anyone

if TYPE_CHECKING:
    from pandas import DataFrame

Scores = dict[str, dict[str, float]]
"""By row, and then by name."""

_FAR = 1e9  # pixels: the distance to an animal whose place is not known


@dataclass(frozen=True)
class Findings:
    """The scores against a user's tables, how they were taken, and further tables by title."""

    scores: Scores = field(default_factory=dict)
    caption: str = ""
    tables: Mapping[str, Table] = field(default_factory=dict)

    def joined(self, other: "Findings") -> "Findings":
        """Both together."""
        rows = self.scores | other.scores
        scores = {row: self.scores.get(row, {}) | other.scores.get(row, {}) for row in rows}
        caption = f"{self.caption} {other.caption}".strip()
        return Findings(scores, caption, {**self.tables, **other.tables})


@dataclass(frozen=True)
class Series:
    """One animal of one video. Arrays are `(pairs,)`.

    Attributes:
        annotations: By row: that of the `model`, and of any other model with the same fields.
        scored: The pairs that were seen, and not trained on.
        clusters: By row, the states of each baseline.
        channels: By row and then by name, what a signal may be correlated with.
    """

    annotations: Mapping[str, Annotation]
    scored: NDArray[np.bool_]
    clusters: Mapping[str, NDArray[np.intp]]
    channels: Mapping[str, Mapping[str, NDArray[np.floating]]]

    @property
    def annotation(self) -> Annotation:
        """The model's own."""
        return self.annotations["model"]


Similarity = Callable[["DataFrame", Series], float]


def rows_of_animals(
    table: "DataFrame", series: Sequence[Series], similarity: Similarity
) -> Iterator[tuple["DataFrame", Series]]:
    """Pair each animal with its rows of a table.

    Args:
        table: Has `video`, and perhaps a column of animals.
        series: The animals.
        similarity: How well some rows suit an animal. It decides where names and places cannot.

    Yields:
        The rows, and their animal.
    """
    heading = column(table, (*ANIMAL, "subject"))
    for video, rows in table.groupby("video"):
        ours = [one for one in series if one.annotation.video == video]
        if heading is None or is_anyone(rows[heading]).all():
            yield from ((rows, one) for one in ours)
            continue
        animals = rows[heading]
        anyone = is_anyone(animals)
        named = [is_animal(animals, s.annotation.animal, s.annotation.animal_name) for s in ours]
        # A tracker's file has fixed its animals. In a video, their numbers are ours and arbitrary.
        if all(one.annotation.animal_name for one in ours) and any(own.any() for own in named):
            yield from ((rows[own | anyone], one) for own, one in zip(named, ours, strict=True))
            continue
        theirs = [rows[anyone | (animals == animal)] for animal in animals[~anyone].unique()]
        suits = [[_suitability(own, one, similarity) for one in ours] for own in theirs]
        for their, our in zip(*linear_sum_assignment(suits, maximize=True), strict=True):
            yield theirs[their], ours[our]


def _suitability(rows: "DataFrame", one: Series, similarity: Similarity) -> float:
    """Minus the distance between the rows' places and the animal's, or else their `similarity`."""
    annotation = one.annotation
    time = column(rows, TIME)
    if not (time and {"x", "y"} <= set(rows) and isinstance(annotation, AnimalAnnotation)):
        return similarity(rows, one)
    pairs = np.round(rows[time].to_numpy() * annotation.fps).astype(int)
    pairs = pairs.clip(0, len(annotation.x) - 1)
    across = rows["x"].to_numpy() - annotation.x[pairs]
    down = rows["y"].to_numpy() - annotation.y[pairs]
    return -float(np.median(np.nan_to_num(np.hypot(across, down), nan=_FAR)))
