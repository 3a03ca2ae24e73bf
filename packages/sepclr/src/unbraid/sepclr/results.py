"""What an evaluation found, in numbers and in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.metrics import Probe
from unbraid.shared.report import Table

GAP_LEVEL = 0.01
"""The p-value below which clusters count as tighter than those of one cloud."""

FINDING_LEVEL = 0.025  # one-sided, to agree with the 95% intervals
_STABLE, _FIRM = 0.6, 0.75


class Cell(NamedTuple):
    """One attribute, read from one space, among one side's samples."""

    attribute: str
    space: str
    side: str
    belongs: bool
    """Whether the ideal is a perfect score, and not chance."""
    probe: Probe

    @property
    def key(self) -> str:
        """Its name in `metrics.json`."""
        return f"{self.attribute}_from_{self.space}" + "_background" * (self.side == "background")


class Finding(NamedTuple):
    """Whether unseen target subjects lie further out in s than unseen controls do."""

    auc: float
    p_value: float
    least_p_value: float
    """What a perfect separation of so few subjects would give."""

    @property
    def significant(self) -> bool:
        """Whether they do."""
        return self.p_value < FINDING_LEVEL

    @property
    def decidable(self) -> bool:
        """Whether there were enough subjects to show it."""
        return self.least_p_value < FINDING_LEVEL


class Evidence(NamedTuple):
    """What speaks for `k` subtypes.

    Attributes:
        k: Their number.
        gap: The log of how much tighter they are than k clusters cut from one Gaussian cloud.
        p_value: Of that gap, corrected for the number of k that were tried.
        stability: The mean adjusted Rand index between clusterings of halves of the subjects.
        valley_p: Of there being fewer subjects between any two clusters than at their centres.
        distinct: Whether any two clusters have such a valley, or lie in different directions
            from the controls. If not, they are one kind, cut by its severity.
    """

    k: int
    gap: float
    p_value: float
    stability: float
    valley_p: float = 1.0
    distinct: bool = True

    @property
    def believable(self) -> bool:
        """Stable, and not just a continuum that has been cut up."""
        return self.stability >= _STABLE and min(self.p_value, self.valley_p) < GAP_LEVEL


def best_evidence(evidence: Sequence[Evidence]) -> Evidence | None:
    """Of the believable k with distinct clusters, that with the widest gap; or else the fewest."""

    def merit(one: Evidence) -> tuple[bool, bool, float]:
        return one.believable, one.distinct, one.gap if one.distinct else -one.k

    return max(evidence, key=merit, default=None)


class Subtypes(NamedTuple):
    """The best partition of the targets."""

    labels: NDArray[np.int64]
    """A subtype per target row, numbered from the largest."""
    stability: float
    """The mean adjusted Rand index between partitions fitted on random halves of the subjects."""
    gap_p_value: float
    """The evidence that they are more than clusters cut from one cloud."""
    explained: bool = False
    """Whether a site, a batch, age or a covariate accounts for them."""

    @property
    def believable(self) -> bool:
        """Stable, not just a continuum that has been cut up, and not explained away."""
        return self.stability >= _STABLE and self.gap_p_value < GAP_LEVEL and not self.explained


@dataclass(frozen=True)
class Evaluation:
    """How a run and its baselines did on subjects that it never saw."""

    scores: dict[str, dict[str, float]]
    """As in `metrics.json`: `model`, `initialised`, `untrained`, each rival, and `chance`."""
    cells: dict[str, list[Cell]]
    """Each row's probes."""
    finding: Finding
    subtypes: Subtypes | None
    warnings: list[str]
    notes: list[str]
    method: str
    """Which rows the probes learned from and were scored on."""
    evidence: list[Evidence] = field(default_factory=list)
    """For each number of subtypes, if there is a finding."""
    folds: int = 0
    """How many folds the scores are the mean of."""
    doubts: tuple[str, str] = ("", "")
    """Any column that explains the finding, and any that explains the subtypes, in words."""

    def verdict(self) -> str:
        """Whether there is anything specific to the target, and whether it falls into subtypes."""
        found, subtypes = self.finding, self.subtypes
        evidence = f"AUC {found.auc:.2f}, {_p(found.p_value)}"
        if not found.significant:
            cause = "" if found.decidable else " There are too few held-out subjects to tell."
            return (
                "No finding: held-out targets lie no further out in the salient space than "
                f"held-out controls do, beyond chance ({evidence}).{cause} "
                "Do not interpret that space."
            )
        text = (
            f"Finding: held-out targets stand out from controls in the salient space ({evidence})."
        )
        if self.doubts[0]:
            text += f" {self.doubts[0]}"
        elif self.warnings:
            text += " The warnings say what else could explain that."
        if subtypes is None:
            return f"{text} There are too few targets to look for subtypes."
        figures = (
            f"stability {subtypes.stability:.2f}; against one cloud, {_p(subtypes.gap_p_value)}"
        )
        if subtypes.explained:
            return f"{text} {self.doubts[1]}".strip()
        if subtypes.believable:
            loose = " Their borders are uncertain." * (subtypes.stability < _FIRM)
            count = subtypes.labels.max() + 1
            text += f" The targets fall into {count} subtypes ({figures}).{loose}"
            return f"{text} {self.doubts[1]}".strip()
        return f"{text} The targets show no clear subtypes ({figures})."

    def tables(self) -> dict[str, Table]:
        """The tables of scores by title, as every method gives them."""
        return {"Scores": self.table()}

    def table(self) -> Table:
        """A line per probe, with the model's interval and every baseline, then δ."""
        rivals, lines = [row for row in self.scores if row != "model"], []

        def others(key: str, style: str) -> list[str]:
            return [format(self.scores[row].get(key, np.nan), style) for row in rivals]

        for cell in self.cells["model"]:
            score, _, low, high = cell.probe
            name = f"{cell.attribute} from {cell.space}" + " (background)" * (cell.side != "target")
            ideal = "1" if cell.belongs else "chance"
            lines.append(
                [name, ideal, f"{score:.3f} [{low:.2f}, {high:.2f}]", *others(cell.key, ".3f")]
            )
        own = self.scores["model"]
        for key in ("group_auc", *(key for key in own if key.startswith("ari_"))):
            name = (
                "targets against controls (AUC)"
                if key == "group_auc"
                else f"{key[4:]} by clusters (ARI)"
            )
            lines.append([name, "1", f"{own[key]:.3f}", *others(key, ".3f")])
        for key, name in (("delta", "δ"), ("delta_background", "δ (background)")):
            if key in self.scores["model"]:
                lines.append([name, "0", f"{self.scores['model'][key]:.1f}", *others(key, ".1f")])
        caption = (
            "Linear probes among the targets, unless marked: balanced accuracy for categories "
            f"and R² for numbers, with 95% intervals. {self.method} Clusters are by k-means with "
            f"the true k. cpca is contrastive PCA, with α = {self.scores['cpca']['alpha']:.3g} "
            "chosen without labels; gcpca is its generalised form; and linear takes the targets' "
            "components after whitening by the controls."
        )
        return Table(["", "ideal", "model", *rivals], lines, caption)


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def evidence_table(evidence: Sequence[Evidence]) -> Table:
    """A line for each k."""
    lines = [
        [
            *(str(e.k), f"{e.gap:.2f}", f"{e.p_value:.2g}", f"{e.valley_p:.2g}"),
            *(f"{e.stability:.2f}", "yes" * bool(e.distinct), "yes" * e.believable),
        ]
        for e in evidence
    ]
    caption = (
        "k-means on the direction of each target from the controls. The gap is the log of how much "
        "tighter k clusters are than those cut from one Gaussian cloud. A valley is a lack of "
        "subjects between two clusters. Stability is the adjusted Rand index between clusterings "
        "of halves of the subjects. Distinct clusters differ in more than their severity. Of the "
        "believable k with distinct clusters, the one with the widest gap is picked."
    )
    header = ["k", "gap", "p", "p of valleys", "stability", "distinct", "believable"]
    return Table(header, lines, caption)
