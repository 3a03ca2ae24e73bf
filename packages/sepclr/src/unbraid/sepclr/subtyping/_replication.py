"""Whether a run's subtypes are found again in a second cohort."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.subtyping._assignment import Assignment
from unbraid.sepclr.subtyping._borders import FEWEST_SUBJECTS
from unbraid.sepclr.subtyping._definition import can_define, define
from unbraid.sepclr.subtyping._partition import Partition, jaccard
from unbraid.sepclr.subtyping._result import p_text
from unbraid.shared.report import Table

_LEAST_OVERLAP = 0.5  # Jaccard index: the two have more patients in common than not


@dataclass(frozen=True)
class Replication:
    """How one of a run's subtypes fares among new patients.

    Attributes:
        subtype: Its number.
        patients: How many of the new patients the run gives it.
        overlap: The Jaccard index of those with their match among the new cohort's own clusters.
        p_value: Of that match's weakest border.
        replicates: Whether the match is a subtype in its own right, and the overlap is 0.5 or more.
    """

    subtype: int
    patients: int
    overlap: float
    p_value: float
    replicates: bool


def replicate(model: TrainedSepCLR, placed: Assignment) -> list[Replication]:
    """Cluster a cohort of new subjects afresh, and match its groups to the run's, one to one.

    It is clustered twice: as its own evidence says, and into as many groups as the run has.

    Returns:
        The better match of each subtype.
    """
    cohort = placed.cohort
    if not placed.subtypes or not can_define(cohort, placed.usable):
        return []
    fresh = define(model, cohort, np.ones(len(cohort), bool))
    rows = placed.labels >= 0
    vectors = fresh.vectors(model, cohort)[rows]
    partitions: list[Partition] = [fresh.chosen] if fresh.chosen else []
    if len(np.unique(vectors, axis=0)) >= FEWEST_SUBJECTS * len(placed.groups):
        partitions.append(fresh.cuts.cut(len(placed.groups)))

    sizes = np.bincount(placed.labels[rows], minlength=len(placed.groups)).tolist()
    best = {
        label: Replication(label, sizes[label], 0, math.nan, False) for label in placed.subtypes
    }
    for partition in partitions:
        theirs = partition.classifier.labels(vectors)
        overlaps = jaccard(placed.labels[rows], theirs, len(placed.groups), len(partition.groups))
        for label, match in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
            if label not in best:
                continue
            group = partition.groups[match]
            overlap = float(overlaps[label, match])
            holds = group.is_subtype and overlap >= _LEAST_OVERLAP
            if (holds, overlap) > (best[label].replicates, best[label].overlap):
                best[label] = Replication(int(label), sizes[label], overlap, group.p_value, holds)
    return list(best.values())


def replication_sentence(found: list[Replication]) -> str:
    """How many replicate, in words."""
    failed = [str(one.subtype) for one in found if not one.replicates]
    text = f"Clustered afresh, this cohort replicates {len(found) - len(failed)} of {len(found)}"
    return f"{text} subtypes, but not {', '.join(failed)}." if failed else f"{text} subtypes."


def replication_table(found: list[Replication]) -> Table:
    """A line for each subtype."""
    lines = [
        [
            f"subtype {one.subtype}",
            "yes" if one.replicates else "no",
            str(one.patients),
            f"{one.overlap:.2f}",
            "" if math.isnan(one.p_value) else p_text(one.p_value),
        ]
        for one in found
    ]
    caption = (
        "The subjects that are new to the run were clustered afresh, with their own controls. "
        "A subtype replicates if one of those clusters is a subtype in its own right, and overlaps "
        "the patients that the run gives that subtype at a Jaccard index of 0.5 or more. A small "
        "cohort may fail to show a subtype that it has."
    )
    return Table(["", "replicates", "new patients", "overlap", "p of its match"], lines, caption)
