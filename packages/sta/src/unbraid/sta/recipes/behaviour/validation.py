"""How well a taught run did under cross-validation, as its folder keeps that."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.shared.report import write_json
from unbraid.shared.training import Run
from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN
from unbraid.sta.recipes.behaviour.markov import States

_FILE = "validation.json"


@dataclass(frozen=True)
class Agreement:
    """One classifier against the labels.

    Attributes:
        counts: How many pairs of each true class (rows) got each class (columns).
        accuracy: The share of the labelled pairs whose likeliest label, leaving other aside, is
            their own.
    """

    counts: list[list[int]]
    accuracy: float


def agreement_of(probabilities: Floats, labels: States, truth: States, other: int) -> Agreement:
    """Score `probabilities` `(n, K)` against `labels`, and against the `truth` that adds other."""
    count = probabilities.shape[1]
    known = truth != UNKNOWN
    counts = np.zeros((count, count), int)
    np.add.at(counts, (truth[known], probabilities[known].argmax(1)), 1)
    labelled = labels != UNKNOWN
    among_labels = probabilities[labelled]
    if other not in labels:
        among_labels = among_labels[:, :other]
    return Agreement(counts.tolist(), float(np.mean(among_labels.argmax(1) == labels[labelled])))


@dataclass(frozen=True)
class Validation:
    """The cross-validation of a taught run.

    Attributes:
        agreements: Of the `model`, its start and the `forest`; or none if there is one fold.
        commonest: The share of the labelled pairs that have the commonest label.
        folds: How many there were.
        fold_unit: What they held out whole.
        other: What became of the unlabelled time, in words.
    """

    agreements: Mapping[str, Agreement]
    commonest: float
    folds: int
    fold_unit: str
    other: str

    def save(self, run: Run) -> None:
        """Keep it in the run's folder."""
        write_json(run.path / _FILE, dataclasses.asdict(self))

    @classmethod
    def of(cls, run: Run) -> "Validation | None":
        """What `save` kept, if anything."""
        if not run.has(_FILE):
            return None
        with run.reading():
            kept = json.loads((run.path / _FILE).read_bytes())
            rows = {row: Agreement(**own) for row, own in kept.pop("agreements").items()}
            return cls(rows, **kept)
