"""What else could explain a finding: covariates, and values that are missing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.evaluation._probing import read, subject_means
from unbraid.sepclr.results import Cell
from unbraid.shared.data import ImageSet
from unbraid.shared.metrics import Probe

_MARGIN = 0.05  # by which a probe's whole interval must clear chance to raise a warning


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


def _clears_chance(probe: Probe) -> bool:
    return probe.low > probe.chance + _MARGIN
