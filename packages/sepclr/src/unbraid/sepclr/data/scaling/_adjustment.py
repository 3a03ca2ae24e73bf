"""Removing the effects of `--adjust` by a linear model of the training controls."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from unbraid.sepclr.data.codes import without_codes
from unbraid.sepclr.data.cohort import Cohort, Flags, Floats
from unbraid.sepclr.data.suspects import outliers
from unbraid.shared.errors import InputError

Design = Mapping[str, list[str] | list[float]]
"""For each column of `--adjust`, its categories, or its mean and spread."""

_USUAL_RANGE = 4.0  # standard deviations, within which a number such as 999 is no code
_RIDGE = 0.1
_MANY_LEVELS = 5  # sites or batches; with so many, each has few controls


def fit_design(cohort: Cohort, controls: Flags) -> Design:
    """Look at the `controls` of a cohort."""
    found: dict[str, list[str] | list[float]] = {}
    for name, adjuster in cohort.adjusters.items():
        known = adjuster.values[adjuster.known & controls]
        if not adjuster.categorical:
            known = known[~outliers(known)]
        if len(np.unique(known)) < 2:
            raise InputError(f"--adjust: {name} does not vary among the training controls.")
        if adjuster.categorical:
            found[name] = np.unique(known).tolist()
        else:
            found[name] = [float(known.mean()), float(known.std())]
    return found


def covariates(cohort: Cohort, design: Design) -> Iterator[Floats]:
    """For each column, its indicators or its standard score `(M, ·)`, with NaN where unknown."""
    for name, known in design.items():
        adjuster = cohort.adjusters[name]
        values = adjuster.values[:, None]
        if adjuster.categorical:
            flags = values == np.array(known)
            yield np.where(flags.any(1, keepdims=True), flags, np.nan)
        else:
            mean, spread = np.array(known, float)
            bounds = (mean - _USUAL_RANGE * spread, mean + _USUAL_RANGE * spread)
            yield (without_codes(values, bounds) - mean) / spread


def regressors(cohort: Cohort, design: Design) -> Floats:
    """All `covariates` side by side, `(M, D)`."""
    return np.hstack([np.zeros((len(cohort), 0)), *covariates(cohort, design)])


def fit_effects(predictors: Floats, scores: Floats) -> Floats:
    """The slopes `(D, K)` of a ridge regression of `scores` `(M, K)` on `predictors` `(M, D)`."""
    centred = predictors - predictors.mean(0)
    gram = centred.T @ centred + _RIDGE * np.eye(predictors.shape[1])
    return np.asarray(np.linalg.solve(gram, centred.T @ scores))


def site_directions(cohort: Cohort, scores: Floats) -> Floats:
    """Find the directions in which targets of many sites or batches still differ.

    Each site's effect rests on a few controls, and its error stays in its targets as an offset,
    which would pass for a subtype. Up to a third of the dimensions is given up to lose those.

    Returns:
        Orthonormal columns `(P, ·)`, of which there may be none.
    """
    width = scores.shape[1]
    offsets = [np.zeros((0, width))]
    for adjuster in cohort.adjusters.values():
        rows = adjuster.known & cohort.is_target
        if adjuster.categorical and len(set(adjuster.values[rows])) >= _MANY_LEVELS:
            centred = pd.DataFrame(scores[rows] - scores[rows].mean(0))
            offsets.append(centred.groupby(adjuster.values[rows]).mean().to_numpy())
    stacked = np.concatenate(offsets)
    count = min(len(stacked), width // 3)
    if not count:
        return np.zeros((width, 0))
    return np.asarray(np.linalg.svd(stacked, full_matrices=False).Vh[:count].T)
