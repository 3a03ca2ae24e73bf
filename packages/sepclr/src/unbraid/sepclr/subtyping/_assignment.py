"""Placing patients in a run's groups, or saying why one has no subtype."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.geometry import Floats, Labels, Mask
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.subtyping._definition import Definition
from unbraid.sepclr.subtyping._explanations import Explanation, explain_subtypes
from unbraid.sepclr.subtyping._partition import Group, Partition

UNLIKE_ANY = "it is unlike any group of the run's patients"
_NO_SUBTYPES = "the run has no subtypes"
_REASONS = {
    "like controls": "it looks like a control",
    "unconfirmed": "it is in the undivided rest",
}
_REASONS_IF_ASKED = {
    "like controls": "its cluster looks like the controls",
    "unconfirmed": "the evidence does not back its cluster",
}


@dataclass(frozen=True)
class Assignment:
    """Where the M rows of a cohort belong.

    Attributes:
        cohort: Whose they are.
        definition: The run's.
        partition: The groups, or None if there are no subtypes.
        asked: Whether `--k` set their number. Every cluster is then written as a subtype.
        doubt: Any column that explains the groups.
        vectors: What stands for each row, `(M, P)`.
        usable: The rows that give any evidence at all.
        labels: Each patient's group. It is -1 for a control, and where there is no evidence.
        reasons: Why a patient has no subtype, or why its subtype is in doubt; otherwise empty.
    """

    cohort: Cohort
    definition: Definition
    partition: Partition | None
    asked: bool
    doubt: Explanation
    vectors: Floats
    usable: Mask
    labels: Labels
    reasons: NDArray[np.object_]

    @property
    def groups(self) -> dict[int, Group]:
        """All of them, by their labels."""
        return dict(enumerate(self.partition.groups)) if self.partition else {}

    @property
    def subtypes(self) -> dict[int, Group]:
        """Those that are written as subtypes."""
        return {label: one for label, one in self.groups.items() if self.asked or one.is_subtype}

    def name(self, label: int) -> str:
        """What to call a group."""
        if label in self.subtypes:
            return f"subtype {label}"
        return "like controls" if self.groups[label].verdict == "like controls" else "the rest"


def assign(
    model: TrainedSepCLR, definition: Definition, cohort: Cohort, k: int | None = None
) -> Assignment:
    """Place each patient of `cohort` in the groups that the evidence backs, or in `k` clusters."""
    vectors = definition.vectors(model, cohort)
    reasons = model.inputs.preprocessing.unusable(cohort).astype(object)
    usable = reasons == ""
    patients = usable & cohort.is_target
    partition = definition.chosen if k is None else definition.cuts.cut(k)
    doubt = definition.doubt("chosen" if k is None else f"{k}")
    labels = np.full(len(cohort), -1)
    if partition is not None:
        distances = partition.classifier.distances(vectors)
        in_reach = distances.min(1) <= partition.reach
        nearest = partition.classifier.groups[distances.argmin(1)]
        labels = np.where(patients & in_reach, nearest, -1)
        here = explain_subtypes(cohort, labels)  # this data may have columns that the run's lacked
        doubt = max(doubt, here, key=lambda one: (one.sure, bool(one.text)))
        backed = any(group.is_subtype for group in partition.groups) and not doubt.sure
        if k is None and not backed:
            partition = None

    if partition is None:
        labels = np.full(len(cohort), -1)
        reasons[patients] = _NO_SUBTYPES
    else:
        reasons[patients & (labels < 0)] = UNLIKE_ANY
        wording = _REASONS if k is None else _REASONS_IF_ASKED
        for label, group in enumerate(partition.groups):
            reasons[labels == label] = wording.get(group.verdict, "")
    asked = k is not None
    return Assignment(cohort, definition, partition, asked, doubt, vectors, usable, labels, reasons)
