"""The parts of a report that are about subtypes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from unbraid.sepclr.data.cohort import Attribute
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.recipes.patches import PatchInputs
from unbraid.sepclr.recipes.patches.pictures import add_typical_patches
from unbraid.sepclr.subtyping._assignment import Assignment
from unbraid.sepclr.subtyping._definition import SampleCuts
from unbraid.sepclr.subtyping._plots import cluster_tree, marker_map, overview, survival_curves
from unbraid.sepclr.subtyping._replication import Replication, replication_table
from unbraid.sepclr.subtyping._result import Subtyping, axis_features
from unbraid.sepclr.subtyping._search import Evidence, Search
from unbraid.shared.report import Report, Table

_TREE_DEPTH = 6  # clusters, unless there are more groups than that


def add_summary(
    report: Report,
    model: TrainedSepCLR,
    placed: Assignment,
    found: Subtyping,
    replication: list[Replication],
) -> None:
    """What a clinician needs: each subtype's size, certainty and markers, a picture, outcomes."""
    tables = found.tables()
    if "Subtypes" in tables:
        report.table("Subtypes", tables["Subtypes"])
    elif len(placed.definition.axes.spreads):
        report.table("How the patients differ by degree", _axes_table(placed, found))
    note = "Each dot is a sample. `sepclr subtypes` writes these results for every patient."
    if len(placed.groups) > 2:
        note += " Groups that overlap here may be apart in a direction that the page cannot show."
    report.figure("Patients and controls", overview(placed), note)
    if isinstance(model.inputs, PatchInputs):
        _add_typical_patches(report, model.inputs, placed)
    if replication:
        report.table("Do the subtypes replicate?", replication_table(replication))
    if "Outcomes" in tables:
        report.table("Outcomes", tables["Outcomes"])
    if len(found.survival):
        note = "Kaplan-Meier curves, with pointwise 95% intervals."
        report.figure("Time to event", survival_curves(found.survival), note)
    report.methods.append(_methods(placed))


def add_details(report: Report, placed: Assignment, found: Subtyping) -> None:
    """The markers, what else is known of each group, and the evidence for each k."""
    if len(found.markers) and (found.markers["against"] == "other targets").any():
        note = (
            "The features that best tell each subtype from the other patients. Red is higher than "
            "in those, and blue lower. `sepclr subtypes` writes them all, in your units."
        )
        report.figure("Markers", marker_map(found.markers), note)
    if placed.groups and placed.cohort.attributes:
        report.table("What else is known of each group", _attributes_table(placed))
    if not found.evidence:
        return
    report.table("How many subtypes", evidence_table(found.evidence))
    cuts = placed.definition.cuts
    if isinstance(cuts, SampleCuts):
        search = Search(cuts.sample)
        deepest = min(max(len(placed.groups) + 1, _TREE_DEPTH), len(found.evidence) + 1)
        levels = [search.cut(k).labels(cuts.sample.patients) for k in range(2, deepest + 1)]
        note = (
            "Each row cuts the run's patients into k clusters, with the numbers that `sepclr "
            "subtypes --k` gives them and their sizes. Lines show where the patients go. Read "
            "upwards for a coarser answer. Lines that cross mean that the rows do not nest."
        )
        report.figure("How the subtypes split", cluster_tree(levels), note)


def evidence_table(evidence: Sequence[Evidence]) -> Table:
    """A line for each k."""
    lines = [
        [
            *map(str, (one.k, one.separated, one.specific, one.groups)),
            "" if np.isnan(one.explained) else f"{one.explained:.0%}",
        ]
        for one in evidence
    ]
    header = [
        "clusters",
        "with sure borders",
        "specific to patients",
        "with likely ones",
        "explain",
    ]
    caption = (
        "k-means cuts the patients into each number of clusters, and those that have no border "
        "are joined. The columns count the groups that are left. A border is not specific if "
        "the controls have it too, or a covariate accounts for it. There are subtypes only if some "
        "row has two specific groups. The subtypes come from the row whose groups explain most of "
        "the patients' scatter, after a penalty for each group."
    )
    return Table(header, lines, caption)


def _axes_table(placed: Assignment, found: Subtyping) -> Table:
    axes = placed.definition.axes
    header = ["axis", "share of the patients' variance", "spread, against the controls'"]
    lines = [
        [f"axis {number}", f"{share:.0%}", f"{spread:.1f} times"]
        for number, (share, spread) in enumerate(zip(axes.shares, axes.spreads, strict=True))
    ]
    if len(found.axes):
        header.append("a higher score goes with")
        for number, line in enumerate(lines):
            line.append(axis_features(found.axes, number))
    return Table(header, lines, "`sepclr subtypes` writes each patient's score on these axes.")


def _attributes_table(placed: Assignment) -> Table:
    cohort = placed.cohort
    lines = []
    for label in placed.groups:
        rows = np.flatnonzero(placed.labels == label)
        typical = [_typical(column.subset(rows)) for column in cohort.attributes.values()]
        lines.append([placed.name(label), str(len(set(cohort.subjects[rows]))), *typical])
    return Table(["group", "subjects", *cohort.attributes], lines)


def _typical(column: Attribute) -> str:
    values = column.values[column.known]
    if not len(values):
        return ""
    if not column.categorical:
        return f"mean {values.mean():.3g}"
    name, count = Counter(values.tolist()).most_common(1)[0]
    return f"{name} ({count / len(values):.0%})"


def _add_typical_patches(report: Report, inputs: PatchInputs, placed: Assignment) -> None:
    members = {placed.name(label): placed.labels == label for label in placed.subtypes}
    members = members or {"all patients": placed.cohort.is_target & placed.usable}
    points = placed.definition.space.directions(placed.vectors)
    groups = {}
    for name, chosen in members.items():
        rows = np.flatnonzero(chosen)
        if len(rows):
            distances = np.linalg.norm(points[rows] - points[rows].mean(0), axis=1)
            groups[name] = placed.cohort.subset(rows[distances.argsort()])
    add_typical_patches(report, inputs, groups)


def _methods(placed: Assignment) -> str:
    space = (
        "For subtyping, the samples of all subjects were whitened by the controls' shrunk "
        "covariance, and projected on the patients' leading uncentred components."
    )
    if placed.definition.source == "codes":
        space = "For subtyping, the model's salient codes were centred on the controls."
    return (
        f"{space} Patients were clustered by k-means on their direction from the controls. "
        "Clusters were joined unless their cross-validated separation along Fisher's discriminant "
        "exceeded that of a cut through one cloud, and the controls did not spread likewise. "
        "Stability is the mean Jaccard index over bootstrap refits."
    )
