"""A user's cohort: who is a control, who is a patient, and what is known about them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.config import Columns
from unbraid.shared.data import ImageReading, ImageSet

Kind = Literal["table", "images", "volumes"]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Matrix: TypeAlias = Floats | sparse.csr_array
"""A table's features `(M, F)`. A dense one has NaN for what is missing."""
Levels = Mapping[str, Sequence[str]]
"""Some words for each column that has words."""

_LAST_LISTED = 7


def dense(values: Matrix) -> Floats:
    """A block of features as an array."""
    return np.asarray(values if isinstance(values, np.ndarray) else values.toarray(), float)


def listed(names: Iterable[str], most: int = 30) -> str:
    """Names with commas, less the middle of a long list."""
    shown = list(names)
    if len(shown) > most:
        shown = [*shown[: most - _LAST_LISTED - 1], "...", *shown[-_LAST_LISTED:]]
    return ", ".join(shown)


class Attribute(NamedTuple):
    """Something known about each sample."""

    values: NDArray[Any]
    """Text for categories, and floats for numbers."""
    known: Flags
    categorical: bool
    salient: bool
    """Whether it belongs in the salient space, and not in the common one."""

    def subset(self, rows: NDArray[np.intp]) -> "Attribute":
        """These rows only."""
        return self._replace(values=self.values[rows], known=self.known[rows])


@dataclass(frozen=True)
class Schema:
    """How a run's cohort was read, so that new data is read alike."""

    columns: list[str] = field(default_factory=list)
    """Those of the features."""
    levels: Levels = field(default_factory=dict)
    """For each column of categories, the words that get a feature each."""
    orders: Levels = field(default_factory=dict)
    """For each column of ordered words, those words from low to high."""
    adjusted: dict[str, bool] = field(default_factory=dict)
    """Whether each column of `--adjust` holds categories."""
    id: str | None = None
    long: str | None = None
    """The column that named the features, if the table was long."""
    quantity: str | None = None
    """Which of an assay's quantities was read."""
    colour: bool | None = None
    """Whether its images were in colour."""
    reading: ImageReading | None = None
    """How its images were read."""
    left_out: list[str] = field(default_factory=list)
    """The groups that `--target` left out of training."""


@dataclass(frozen=True)
class Cohort:
    """Samples and their facts, a row each."""

    origin: str
    kind: Kind
    samples: Any
    """An `ImageSet`, or for a table a `Matrix`."""
    features: list[str]
    ids: NDArray[np.str_]
    digests: list[str]
    """A hash of each sample, by which a row that was trained on is recognised."""
    skipped: list[str]
    subjects: NDArray[np.str_]
    has_subjects: bool
    """Whether the subjects have names of the user's, and not just row numbers."""
    groups: NDArray[np.str_]
    is_target: Flags
    attributes: dict[str, Attribute] = field(default_factory=dict)
    supervised: list[str] = field(default_factory=list)
    """The attributes that each have a salient coordinate, in the order of those."""
    given_split: Flags | None = None
    """The rows that the user marked for training."""
    places: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    """Where each row is in the data as it was given, from 0."""
    adjusters: dict[str, Attribute] = field(default_factory=dict)
    """The columns of `--adjust`."""
    schema: Schema = field(default_factory=Schema)
    roles: dict[str, str] = field(default_factory=dict)
    """What each column that is no feature is used as."""
    notes: list[str] = field(default_factory=list)
    """What was left out or repaired."""
    others: dict[str, Attribute] = field(default_factory=dict)
    """The columns that might explain a result away, whether or not the user named them."""
    outcomes: dict[str, Attribute] = field(default_factory=dict)
    """The columns of `--outcome`."""
    settings: Columns = field(default_factory=Columns)
    """Those that it was read with."""

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, rows: NDArray[np.intp]) -> "Cohort":
        """These rows only."""

        def of_rows(columns: Mapping[str, Attribute]) -> dict[str, Attribute]:
            return {name: column.subset(rows) for name, column in columns.items()}

        are_images = isinstance(self.samples, ImageSet)
        return replace(
            self,
            samples=self.samples.subset(rows.tolist()) if are_images else self.samples[rows],
            ids=self.ids[rows],
            digests=[self.digests[row] for row in rows],
            subjects=self.subjects[rows],
            groups=self.groups[rows],
            is_target=self.is_target[rows],
            attributes=of_rows(self.attributes),
            given_split=None,
            places=self.places[rows],
            adjusters=of_rows(self.adjusters),
            others=of_rows(self.others),
            outcomes=of_rows(self.outcomes),
        )

    def row_name(self, row: int) -> str:
        """What to call a row in a message."""
        name = f"row {self.places[row] + 1}"
        return f"{name} ({self.ids[row]})" if self.schema.id else name

    def census(self) -> str:
        """The groups and their sizes."""
        return listed(f"{name} ({count})" for name, count in Counter(self.groups.tolist()).items())
