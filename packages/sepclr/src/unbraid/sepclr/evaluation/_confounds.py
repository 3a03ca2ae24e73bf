"""What else could explain a finding: covariates, and values that are missing."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import ks_2samp, mannwhitneyu

from unbraid.sepclr.clusters import subject_means
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import Attribute
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.data.suspects import leak
from unbraid.sepclr.evaluation._probing import read
from unbraid.sepclr.results import Cell
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.metrics import Probe

_LEAST_MISSING = 0.1  # a smaller difference in the share of missing cells moves no score
_MOST_INSPECTED = 2000  # features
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
        leaked = next((c.probe for c in own if (c.space, c.side) == ("salient", "target")), None)
        leaked = leaked or read(
            salient, attribute, cohort, split, everyone
        )  # all patients at one site
        if leaked and _clears_chance(leaked):
            yield (
                f"The covariate {name} can be read from the salient space ({leaked.score:.2f}, "
                f"where chance is {leaked.chance:.2f}). What looks specific to the target may be "
                f"an effect of {name}."
            )
        elif leaked is None:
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
    if (
        not isinstance(cohort.samples, np.ndarray)
        or not (missing := np.isnan(cohort.samples)).any()
    ):
        return
    columns = np.flatnonzero(missing.any(0))
    shares = np.c_[missing.mean(1), missing[:, columns]]
    sides = [
        subject_means(shares[s], cohort.subjects[s]) for s in (cohort.is_target, ~cohort.is_target)
    ]
    p_values = np.nan_to_num(mannwhitneyu(*sides, method="asymptotic").pvalue, nan=1)
    p_values[abs(sides[0].mean(0) - sides[1].mean(0)) < _LEAST_MISSING] = 1
    if p_values.min() * len(p_values) < 0.01:
        worst = int(p_values.argmin())
        name = cohort.features[columns[worst - 1]] if worst else "all features"
        yield (
            f"Missing values follow the group: in {name}, {sides[0][:, worst].mean():.0%} of "
            f"targets' and {sides[1][:, worst].mean():.0%} of controls'. That alone can produce a "
            "finding."
        )


def code_warnings(cohort: Cohort) -> Iterator[str]:
    """Warn of features that look like bookkeeping, and all but give the group away."""
    if not isinstance(cohort.samples, np.ndarray) or len(cohort.features) > _MOST_INSPECTED:
        return
    pairs = zip(cohort.features, cohort.samples.T, strict=True)
    reasons = ((name, leak(values, cohort.is_target, 0.8)) for name, values in pairs)
    for name, reason in itertools.islice((pair for pair in reasons if pair[1]), 5):
        yield (
            f"The feature {name} {reason}. Unless it is a measurement, that is no evidence for a "
            "finding: leave it out with --exclude."
        )


def header_warnings(cohort: Cohort) -> Iterator[str]:
    """Warn of sizes that tell the groups apart. Resizing turns them into a difference of shape."""
    if not isinstance(cohort.samples, ImageSet):
        return
    sides = [np.flatnonzero(side) for side in (cohort.is_target, ~cohort.is_target)]
    sides = [rows[evenly_spaced(len(rows), 100)] for rows in sides]
    headers = [pd.DataFrame([cohort.samples.geometry(int(i)) for i in rows]) for rows in sides]
    for name in headers[0]:
        ours, theirs = (np.stack(header[name]).round(2) for header in headers)
        test = ks_2samp(ours, theirs, method="asymp")
        if ((test.pvalue < 0.001) & (test.statistic > 0.3)).any():
            usual = ["x".join(f"{v:g}" for v in np.median(side, 0)) for side in (ours, theirs)]
            yield (
                f"The {name} follows the group: usually {usual[0]} in targets and {usual[1]} in "
                "controls. That alone can produce a finding. Resample all to one grid first."
            )


def _clears_chance(probe: Probe) -> bool:
    return probe.low > probe.chance + _MARGIN
