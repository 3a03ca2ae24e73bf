"""What is said of a cohort's subtypes, in tables and in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.subtyping._assignment import UNLIKE_ANY, Assignment
from unbraid.sepclr.subtyping._markers import find_markers
from unbraid.sepclr.subtyping._outcomes import compare_outcomes
from unbraid.sepclr.subtyping._search import Evidence
from unbraid.shared.report import Table

_TOP_MARKERS = 4
_MARKER_LEVEL = 0.05
_GROUP_COLUMNS = ("group", "verdict", "patients", "share", "p_value", "stability")


@dataclass(frozen=True)
class Subtyping:
    """What `subtypes` found.

    Attributes:
        patients: A row per target: `id`; `subtype`, from 0 for the commonest; `confidence`, the
            chance that a refit gives that subtype; and `severity`, where 1 is as far from the
            controls' mean as the median control. A table adds how many of the row's values were
            `clipped`, and how many `filled` in. If any patient has no subtype, `reason` says why.
            If a column such as site accounts for the `k` clusters, `explained_by` names it. If
            there are no subtypes, `axis_0`... are the scores on the `axes`.
        markers: A row per subtype, comparison and feature. It is empty for images.
        k: The number of subtypes, or 0.
        evidence: For each number of clusters that was tried.
        verdict: The same in words.
        groups: A row for each subtype, for the patients who look like controls, and for any
            undivided rest: its `verdict`, size, `p_value` and `stability`.
        axes: If there are no subtypes, how each feature goes with each axis of variation.
        outcomes: A row per `outcome` and subtype, with the test against the other patients.
        survival: The Kaplan-Meier curves of the outcomes that are times to an event.
    """

    patients: pd.DataFrame
    markers: pd.DataFrame
    k: int
    evidence: list[Evidence]
    verdict: str
    groups: pd.DataFrame
    axes: pd.DataFrame
    outcomes: pd.DataFrame
    survival: pd.DataFrame

    def tables(self) -> dict[str, Table]:
        """The groups and any outcomes by title, for the terminal and the report."""
        tables = {"Subtypes": self._groups_table(), "Outcomes": self._outcomes_table()}
        return {title: table for title, table in tables.items() if table.rows}

    def _groups_table(self) -> Table:
        header = ["group", "patients", "certainty", "p", "stability"]
        lines = [
            [
                row.group,
                f"{row.patients} ({row.share:.0%})",
                row.verdict if row.group.startswith("subtype") else "no subtype",
                p_text(row.p_value),
                f"{row.stability:.2f}",
            ]
            for row in self.groups.itertuples()
        ]
        if len(self.markers):
            header.append("top markers, against the other patients")
            for label, line in enumerate(lines):
                line.append(self._top_markers(label) if label < self.k else "")
        caption = (
            "A sure subtype has a clear border to every other group, and comes back when the "
            "subjects are resampled. A likely one has weaker borders, or comes back less exactly. "
            "p is that of its weakest border, and stability is its overlap with the refits."
        )
        return Table(header, lines, caption)

    def _top_markers(self, subtype: int) -> str:
        markers = self.markers
        own = markers[(markers["subtype"] == subtype) & (markers["against"] == "other targets")]
        top = own[own["corrected_p"] < _MARKER_LEVEL][:_TOP_MARKERS]
        words = [_marker_text(row.feature, row.direction == "higher") for row in top.itertuples()]
        return ", ".join(words) or "none is significant"

    def _outcomes_table(self) -> Table:
        lines = [
            [
                row.outcome,
                f"subtype {row.subtype} ({row.subjects} subjects)",
                row.summary,
                row.summary_of_others,
                row.test,
                p_text(row.corrected_p),
            ]
            for row in self.outcomes.itertuples()
        ]
        header = ["outcome", "group", "in it", "in the other patients", "test", "corrected p"]
        caption = (
            "These columns had no part in finding the subtypes. Each subject counts once, and the "
            "p-values have Benjamini and Hochberg's correction over this table."
        )
        return Table(header, lines, caption)


def p_text(value: float) -> str:
    """A p-value, without digits that mean nothing."""
    return "< 0.001" if value < 0.001 else f"{value:.2g}"


def describe(model: TrainedSepCLR, placed: Assignment, outcomes: Sequence[str] = ()) -> Subtyping:
    """Make the tables and the verdict, comparing the subtypes on any `outcomes`."""
    cohort = placed.cohort
    definition = placed.definition
    labels = placed.labels
    markers = pd.DataFrame()
    axes = pd.DataFrame()
    if cohort.kind == "table":
        scaling = model.inputs.preprocessing.scaling
        if placed.partition is None:
            codes = definition.space.codes(placed.vectors)
            axes = definition.axes.features(
                cohort, codes, placed.usable & cohort.is_target, scaling
            )
        else:
            named = np.isin(cohort.groups, model.config.target)
            compared = np.where(named, labels, -1) if named.any() else labels
            controls = placed.usable & ~cohort.is_target
            markers = find_markers(cohort, compared, controls, placed.subtypes, scaling)
    tested = compare_outcomes(cohort, outcomes, labels, list(placed.subtypes))
    sentences = [_verdict(placed, axes), placed.doubt.text, *_without_evidence(placed)]
    return Subtyping(
        patients=_patients(model, placed),
        markers=markers,
        k=len(placed.subtypes),
        evidence=list(definition.evidence),
        verdict=" ".join(filter(None, sentences)),
        groups=_groups(placed),
        axes=axes,
        outcomes=tested.tests,
        survival=tested.curves,
    )


def _patients(model: TrainedSepCLR, placed: Assignment) -> pd.DataFrame:
    """It is indexed by the rows of the cohort."""
    cohort = placed.cohort
    definition = placed.definition
    has_subtype = np.isin(placed.labels, list(placed.subtypes))
    confidence = np.full(len(cohort), np.nan)
    if placed.partition is not None and has_subtype.any():
        confidence[has_subtype] = placed.partition.confidence(placed.vectors[has_subtype])
    table = pd.DataFrame(
        {
            "id": cohort.ids,
            "subtype": pd.Series(placed.labels, dtype="Int64").where(has_subtype),
            "confidence": confidence,
            "severity": np.where(placed.usable, definition.space.severity(placed.vectors), np.nan),
            **model.inputs.preprocessing.repairs(cohort),
        }
    )
    if placed.asked and placed.doubt.sure:
        table["explained_by"] = placed.doubt.columns
    if placed.partition is None:
        scores = definition.space.codes(placed.vectors) @ definition.axes.weights
        for axis, values in enumerate(scores.T):
            table[f"axis_{axis}"] = np.where(placed.usable, values, np.nan)
    if placed.reasons[cohort.is_target].any():
        table["reason"] = np.where(placed.reasons == "", np.array(None), placed.reasons)
    return table[cohort.is_target].reset_index(drop=True)


def _groups(placed: Assignment) -> pd.DataFrame:
    """A row per subtype, and one for all groups of each other kind."""
    total = max(int(placed.cohort.is_target.sum()), 1)
    lines = []
    for label, group in placed.groups.items():
        count = int((placed.labels == label).sum())
        facts = (group.verdict, count, count / total, group.p_value, group.stability)
        lines.append((placed.name(label), *facts))
    combine = {"patients": "sum", "share": "sum", "p_value": "max", "stability": "min"}
    table = pd.DataFrame(lines, columns=_GROUP_COLUMNS)
    return table.groupby(["group", "verdict"], sort=False, as_index=False).agg(combine)


def _without_evidence(placed: Assignment) -> Iterator[str]:
    """A sentence for each reason why the run has nothing to say of some patients."""
    cohort = placed.cohort
    lacking = cohort.is_target & (~placed.usable | (placed.reasons == UNLIKE_ANY))
    for reason, count in Counter(placed.reasons[lacking]).items():
        first = cohort.row_name(int(np.argmax(lacking & (placed.reasons == reason))))
        yield f"{count} patient(s) cannot be placed, such as {first}: {reason}."


def _verdict(placed: Assignment, axes: pd.DataFrame) -> str:
    groups = placed.subtypes.values()
    if placed.asked:
        backed = all(group.is_subtype for group in groups)
        doubt = "" if backed else " The evidence does not back that number."
        return f"{len(groups)} subtypes, as asked.{doubt}"
    if placed.partition is None:
        return _why_none(placed, axes)

    sure = sum(group.verdict == "sure" for group in groups)
    if len(groups) == 1:
        sentences = [f"One {'sure' if sure else 'likely'} subtype stands apart from the others."]
    else:
        certainty = f"{sure} sure and {len(groups) - sure} likely"
        if sure in (0, len(groups)):
            certainty = "all of them " + ("sure" if sure else "likely, and none sure")
        sentences = [f"The patients fall into {len(groups)} subtypes, {certainty}."]
    endings = {"like controls": "look like controls", "the rest": "form an undivided rest"}
    for row in _groups(placed).itertuples():
        if row.group in endings and row.patients:
            size = f"{row.patients} patients ({row.share:.0%})"
            sentences.append(f"{size} {endings[row.group]}, and have no subtype.")
    if placed.definition.joined_by:
        columns = " or ".join(placed.definition.joined_by)
        sentences.append(f"Clusters that differ only by {columns} count as one.")
    return " ".join(sentences)


def _why_none(placed: Assignment, axes: pd.DataFrame) -> str:
    definition = placed.definition
    if placed.doubt.sure:
        return "No subtypes."
    if definition.stands_out is False:
        return "No subtypes: the run's targets do not stand out from its controls."
    if not definition.evidence:
        return "No subtypes: there are too few patients to look for any."
    sentences = ["No subtypes."]
    hinted = max(one.groups for one in definition.evidence)
    if definition.chosen is not None:
        sentences.append("The patients form clusters, but none holds up when they are resampled.")
    elif any(one.separated > 1 for one in definition.evidence):
        sentences.append("The patients form clusters, but the controls fall into them as well.")
    elif hinted > 1:
        sentences.append(f"There are signs of {hinted} groups, but no border is sure.")
    spreads = definition.axes.spreads
    if not len(spreads):
        sentences.append("No direction was found in which patients vary more than controls do.")
        return " ".join(sentences)
    count = "one axis" if len(spreads) == 1 else f"{len(spreads)} axes"
    sentences.append(
        f"The patients differ by degree, along {count}. On the main one they vary "
        f"{spreads[0]:.1f} times as much as controls do."
    )
    if len(axes):
        sentences.append(f"It goes with {axis_features(axes, 0)}.")
    return " ".join(sentences)


def axis_features(axes: pd.DataFrame, axis: int) -> str:
    """The features that go most closely with an axis, in words."""
    top = axes[axes["axis"] == axis][:_TOP_MARKERS]
    top = top[top["correlation"].abs() >= top["correlation"].abs().max() / 2]
    return ", ".join(_marker_text(row.feature, row.correlation > 0) for row in top.itertuples())


def _marker_text(feature: str, is_higher: bool) -> str:
    """Such as `higher ALT`, or for a category `more often smoker=yes`."""
    if "=" in feature:
        return f"{'more' if is_higher else 'less'} often {feature}"
    return f"{'higher' if is_higher else 'lower'} {feature}"
