"""What an evaluation found, in numbers and in plain words."""

import math
from dataclasses import dataclass, field

from unbraid.sepclr.subtyping import (
    Replication,
    Subtyping,
    replication_sentence,
    replication_table,
)
from unbraid.shared.metrics import Probe
from unbraid.shared.report import Table

_FINDING_LEVEL = 0.025  # one-sided, to agree with the 95% intervals

UNKNOWN_ROWS = (
    "A packed run does not know its training rows, and on those any model seems to find an effect. "
    "If none of these subjects was in its cohort, pass --new-subjects."
)

Scores = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Cell:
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
        suffix = "_background" if self.side == "background" else ""
        return f"{self.attribute}_from_{self.space}{suffix}"


@dataclass(frozen=True)
class Finding:
    """Whether unseen target subjects lie further out in s than unseen controls do.

    Its numbers are NaN if it is not known which subjects are unseen.
    """

    auc: float = math.nan
    p_value: float = math.nan
    least_p_value: float = math.nan
    """What a perfect separation of so few subjects would give."""

    @property
    def significant(self) -> bool:
        """Whether they do."""
        return self.p_value < _FINDING_LEVEL

    @property
    def decidable(self) -> bool:
        """Whether there were enough subjects to show it."""
        return self.least_p_value < _FINDING_LEVEL

    def __str__(self) -> str:
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        return f"AUC {self.auc:.2f}, {p_value}"


@dataclass(frozen=True)
class Evaluation:
    """How a run and its baselines did on subjects that it never saw."""

    scores: Scores
    """As in `metrics.json`: `model`, `initialised`, `untrained`, each rival, and `chance`."""
    cells: dict[str, list[Cell]]
    """Each row's probes."""
    finding: Finding
    warnings: list[str]
    notes: list[str]
    method: str
    """Which rows the probes learned from and were scored on."""
    doubt: str = ""
    """Any column that explains the finding, in words."""
    subtypes: Subtyping | None = None
    """The run's subtypes, among all the patients of this data."""
    replication: list[Replication] = field(default_factory=list)
    """For a second cohort, whether each subtype is found again in it."""

    def verdict(self) -> str:
        """Whether there is anything specific to the target, and whether it falls into subtypes."""
        if math.isnan(self.finding.p_value):
            return f"No verdict. {UNKNOWN_ROWS}"
        sentences = [self._finding_in_words()]
        if self.subtypes is not None and (self.finding.significant or self.subtypes.k):
            sentences.append(self.subtypes.verdict)
        if self.replication:
            sentences.append(replication_sentence(self.replication))
        return " ".join(sentences)

    def _finding_in_words(self) -> str:
        if self.finding.significant:
            text = f"Finding: held-out patients stand out from controls ({self.finding})."
            if self.doubt:
                return f"{text} {self.doubt}"
            return (
                f"{text} The warnings say what else could explain that." if self.warnings else text
            )
        text = (
            "No finding: held-out patients lie no further out than held-out controls do, beyond "
            f"chance ({self.finding})."
        )
        if not self.finding.decidable:
            text += " There are too few held-out subjects to tell."
        if self.subtypes is not None and self.subtypes.k:
            return (
                f"{text} The subtypes rest on all of the run's subjects, and have their own test."
            )
        return f"{text} Do not interpret the salient space."

    def tables(self) -> dict[str, Table]:
        """The tables by title: the scores, and then any subtypes and their replication."""
        tables = {"Scores": self.table()}
        if self.subtypes is not None:
            tables |= self.subtypes.tables()
        if self.replication:
            tables["Replication"] = replication_table(self.replication)
        return tables

    def table(self) -> Table:
        """A line per probe, with the model's interval and every baseline, then δ."""
        baselines = [row for row in self.scores if row != "model"]

        def text(row: str, key: str, style: str = ".3f") -> str:
            value = self.scores[row].get(key, math.nan)
            return "" if math.isnan(value) else format(value, style)

        lines = []
        for cell in self.cells["model"]:
            name = f"{cell.attribute} from {cell.space}"
            if cell.side == "background":
                name += " (background)"
            own = f"{cell.probe.score:.3f} [{cell.probe.low:.2f}, {cell.probe.high:.2f}]"
            ideal = "1" if cell.belongs else "chance"
            lines.append([name, ideal, own, *(text(row, cell.key) for row in baselines)])
        titles = {"group_auc": "targets against controls (AUC)"}
        for key in self.scores["model"]:
            if key.startswith("ari_"):
                titles[key] = f"{key.removeprefix('ari_')} by clusters (ARI)"
        for key, title in titles.items():
            lines.append([title, "1", *(text(row, key) for row in self.scores)])
        for key, title in (("delta", "δ"), ("delta_background", "δ (background)")):
            if key in self.scores["model"]:
                lines.append([title, "0", *(text(row, key, ".1f") for row in self.scores)])
        return Table(["", "ideal", "model", *baselines], lines, self._caption(len(titles) > 1))

    def _caption(self, has_clusters: bool) -> str:
        sentences = []
        if self.cells["model"]:
            sentences.append(
                "Linear probes among the targets, unless marked: balanced accuracy for categories "
                "and R² for numbers, with 95% intervals."
            )
        sentences.append(self.method)
        if has_clusters:
            sentences.append(
                "Clusters are a k-means of each row's salient codes, with as many as the column "
                "has categories. They are not the run's subtypes."
            )
        if "delta" in self.scores["model"]:
            sentences.append("δ is the probes' total distance from their ideal, in points.")
        sentences.append(
            "initialised is the model before its first gradient step, and untrained has random "
            "weights."
        )
        sentences.append(
            f"cpca is contrastive PCA, with α = {self.scores['cpca']['alpha']:.3g} chosen without "
            "labels; gcpca is its generalised form; and linear takes the targets' components after "
            "whitening by the controls."
        )
        return " ".join(sentences)
