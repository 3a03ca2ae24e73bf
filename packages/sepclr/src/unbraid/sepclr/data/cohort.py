"""A user's cohort: who is a control, who is a patient, and what is known about them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.columns import Attribute, listed
from unbraid.sepclr.data.features import Levels
from unbraid.shared.data import Brightness, ImageSet

Kind = Literal["table", "images", "volumes"]


@dataclass(frozen=True)
class Schema:
    """How a run's cohort was read, so that new data is read alike."""

    columns: list[str] = field(default_factory=list)
    """Those of the features."""
    levels: Levels = field(default_factory=dict)
    adjusted: dict[str, bool] = field(default_factory=dict)
    """Whether each column of `--adjust` holds categories."""
    id: str | None = None
    colour: bool | None = None
    """Whether its images were in colour."""
    brightness: Brightness | None = None
    left_out: list[str] = field(default_factory=list)
    """The groups that `--target` left out of training."""


@dataclass(frozen=True)
class Cohort:
    """Samples and their facts, a row each."""

    origin: str
    kind: Kind
    samples: Any
    """An `ImageSet`; or a table's features, with NaN for what is missing, or as a CSR array."""
    features: list[str]
    ids: NDArray[np.str_]
    digests: list[str]
    """A hash of each sample, by which a row that was trained on is recognised."""
    skipped: list[str]
    subjects: NDArray[np.str_]
    has_subjects: bool
    """Whether the subjects have names of the user's, and not just row numbers."""
    groups: NDArray[np.str_]
    is_target: NDArray[np.bool_]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    supervised: list[str] = field(default_factory=list)
    """The attributes that each have a salient coordinate, in the order of those."""
    given_split: NDArray[np.bool_] | None = None
    """The rows that the user marked for training."""
    places: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    """Where each row is in the data as it was given, from 0."""
    adjusters: dict[str, Attribute] = field(default_factory=dict)
    """The columns of `--adjust`."""
    schema: "Schema" = field(default_factory=lambda: Schema())
    roles: dict[str, str] = field(default_factory=dict)
    """What each column that is no feature is used as."""
    notes: list[str] = field(default_factory=list)
    """What was left out or repaired."""
    others: dict[str, Attribute] = field(default_factory=dict)
    """The columns that might explain a result away, whether or not the user named them."""

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, rows: NDArray[np.intp]) -> "Cohort":
        """These rows only."""
        samples = self.samples
        return replace(
            self,
            samples=samples.subset(rows.tolist())
            if isinstance(samples, ImageSet)
            else samples[rows],
            digests=[self.digests[row] for row in rows],
            attributes={name: one.subset(rows) for name, one in self.attributes.items()},
            adjusters={name: one.subset(rows) for name, one in self.adjusters.items()},
            others={name: one.subset(rows) for name, one in self.others.items()},
            given_split=None,
            **{
                name: getattr(self, name)[rows]
                for name in ("ids", "subjects", "groups", "is_target", "places")
            },
        )

    def row_name(self, row: int) -> str:
        """What to call a row in a message."""
        name = f"row {self.places[row] + 1}"
        return f"{name} ({self.ids[row]})" if self.schema.id else name

    def census(self) -> str:
        """The groups and their sizes."""
        return listed(f"{name} ({count})" for name, count in Counter(self.groups.tolist()).items())
