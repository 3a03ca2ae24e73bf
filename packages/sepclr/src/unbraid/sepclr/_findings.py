"""What an evaluation found, in numbers and in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from unbraid.sepclr._probing import Cell, Finding, read, subject_means
from unbraid.sepclr._split import ProbeSplit
from unbraid.sepclr._subtypes import Subtypes
from unbraid.sepclr.cohort import Attribute, Cohort
from unbraid.shared.data import ImageSet
from unbraid.shared.metrics import Probe
from unbraid.shared.report import Table

_MARGIN = 0.05  # by which a probe's whole interval must clear chance to raise a warning


@dataclass(frozen=True)
class Evaluation:
    """How a run and its baselines did on subjects that it never saw."""

    scores: dict[str, dict[str, float]]
    """What `metrics.json` holds: the rows `model`, `untrained`, `pca`, `cpca` and `chance`."""
    cells: dict[str, list[Cell]]
    """Each row's probes."""
    finding: Finding
    subtypes: Subtypes | None
    warnings: list[str]
    notes: list[str]
    method: str
    """Which rows the probes learned from and were scored on."""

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
        if self.warnings:
            text += " The warnings say what else could explain that."
        if subtypes is None:
            return f"{text} There are too few targets to look for subtypes."
        figures = (
            f"stability {subtypes.stability:.2f}; gaps between them, {_p(subtypes.gap_p_value)}"
        )
        if subtypes.believable:
            return f"{text} The targets fall into {subtypes.labels.max() + 1} subtypes ({figures})."
        return f"{text} The targets show no clear subtypes ({figures})."

    def tables(self) -> dict[str, Table]:
        """The tables of scores by title, as every method gives them."""
        return {"Scores": self.table()} if self.cells["model"] else {}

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
        for key, name in (("delta", "δ"), ("delta_background", "δ (background)")):
            if key in self.scores["model"]:
                lines.append([name, "0", f"{self.scores['model'][key]:.1f}", *others(key, ".1f")])
        caption = (
            "Linear probes among the targets, unless marked: balanced accuracy for categories "
            f"and R² for numbers, with 95% intervals. {self.method} Contrastive PCA has α = "
            f"{self.scores['cpca']['alpha']:g}."
        )
        return Table(["", "ideal", "model", *rivals], lines, caption)


def confound_warnings(
    salient: NDArray[Any], cells: Sequence[Cell], cohort: Cohort, split: ProbeSplit
) -> Iterator[str]:
    """Warn of covariates that s knows or that follow the group, and of what cannot be probed."""
    everyone = np.ones(len(cohort), bool)
    group = Attribute(cohort.is_target, everyone, True, True)
    for name, attribute in cohort.attributes.items():
        own = [cell for cell in cells if cell.attribute == name]
        if not own and attribute.salient:
            yield f"{name} could not be probed: it does not vary among the targets of both parts."
        if attribute.salient:
            continue
        leak = next((c.probe for c in own if (c.space, c.side) == ("salient", "target")), None)
        leak = leak or read(salient, attribute, cohort, split, everyone)  # all patients at one site
        if leak and _clears_chance(leak):
            yield (
                f"The covariate {name} can be read from the salient space ({leak.score:.2f}, "
                f"where chance is {leak.chance:.2f}). What looks specific to the target may be an "
                f"effect of {name}."
            )
        elif leak is None:
            yield f"The covariate {name} could not be checked: it does not vary in both parts."
        values = attribute.values[:, None]
        design = values == np.unique(values)[:200] if attribute.categorical else values
        probe = read(design.astype(float), group, cohort, split, attribute.known)
        if probe and _clears_chance(probe):
            yield (
                f"The covariate {name} alone tells targets from controls ({probe.score:.2f}, where "
                "chance is 0.50). Whatever differs between the groups ends up salient, so its "
                "effects will too."
            )


def missingness_warnings(cohort: Cohort) -> Iterator[str]:
    """Imputed cells sit at the centre, so a group with more of them differs for that alone."""
    if isinstance(cohort.samples, ImageSet) or not (missing := np.isnan(cohort.samples)).any():
        return
    columns = np.flatnonzero(missing.any(0))
    shares = np.c_[missing.mean(1), missing[:, columns]]
    sides = [
        subject_means(shares[s], cohort.subjects[s]) for s in (cohort.is_target, ~cohort.is_target)
    ]
    p_values = np.nan_to_num(mannwhitneyu(*sides, method="asymptotic").pvalue, nan=1)
    if p_values.min() * len(p_values) < 0.01:
        worst = int(p_values.argmin())
        name = cohort.features[columns[worst - 1]] if worst else "all features"
        yield (
            f"Missing values follow the group: in {name}, {sides[0][:, worst].mean():.0%} of "
            f"targets' and {sides[1][:, worst].mean():.0%} of controls'. That alone can produce a "
            "finding."
        )


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _clears_chance(probe: Probe) -> bool:
    return probe.low > probe.chance + _MARGIN
