"""Whether a site, a batch, age or some other column explains a finding, or its subtypes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import Attribute
from unbraid.sepclr.data.split import ProbeSplit, Rows

_EXPLAINED = 0.4  # the share of the subtypes, or of a column, that makes one a picture of the other
_LEFT = 0.6  # a finding is explained if no more of its AUC over 0.5 is left without a column
_MIXED = 0.1  # under this share of rows in values that both groups have, a column is the groups
_MOST_NAMED = 3


class Explanation(NamedTuple):
    """The columns that explain something, and that in words.

    Attributes:
        sure: Whether one is a covariate, or has a heading such as site. Any other column may
            well be a diagnosis.
    """

    columns: str = ""
    sure: bool = False
    text: str = ""


def explain_subtypes(cohort: Cohort, labels: NDArray[Any]) -> Explanation:
    """For the subtype of each target, `(N,)`."""
    from sklearn.metrics import adjusted_mutual_info_score

    shares, target = {}, cohort.is_target
    for name, column in cohort.others.items():
        values, own = column.values[target & column.known], labels[column.known[target]]
        if 2 * len(own) < len(labels) or min(len(set(values)), len(set(own))) < 2:
            continue
        if column.categorical:
            shares[name] = adjusted_mutual_info_score(values, own, average_method="min")
        else:
            means = np.bincount(own, values) / np.bincount(own).clip(1)
            shares[name] = 1 - (values - means[own]).var() / values.var()
    found = [name for name in sorted(shares, key=shares.__getitem__) if shares[name] > _EXPLAINED]
    names, sure = _chosen(cohort, found[::-1])
    if not names:
        return Explanation()
    if sure:
        text = (
            f"The clusters among the targets are explained by {_and(names)}, and are no subtypes."
        )
    else:
        text = (
            f"The subtypes follow {_and(names)}. If that is a site or a batch, they are not real."
        )
    return Explanation(", ".join(names), sure, f"{text} {_remedy(cohort, names[0])}")


def explain_finding(salient: NDArray[Any], cohort: Cohort, split: ProbeSplit) -> Explanation:
    """For the codes `(M, D)` of a cohort whose held-out targets stand out."""
    from sklearn.metrics import roc_auc_score

    target, found = cohort.is_target, []

    def excess(codes: NDArray[Any], rows: Rows) -> float:
        distance = np.linalg.norm(codes - codes[rows & ~target].mean(0), axis=1)
        return float(roc_auc_score(target[rows & split.test], distance[rows & split.test])) - 0.5

    for name, column in cohort.others.items():
        rows = column.known
        if min(rows[side & split.test].mean() for side in (target, ~target)) < 0.5:
            continue
        # The column's effect is taken within the groups, so that the disease is not put down to it.
        design = _design(column)
        both = np.column_stack([design, target, ~target])
        effects = np.linalg.lstsq(both[rows], salient[rows], rcond=None)[0][:-2]
        left = excess(salient - design @ effects, rows)
        if _is_the_groups(column, target) or left < _LEFT * excess(salient, rows):
            found.append(name)
    names, sure = _chosen(cohort, found)
    if not names:
        return Explanation()
    if sure:
        text = f"But {_and(names)} explains it, so it is no evidence of anything in the targets."
    else:
        text = f"It cannot be told from an effect of {_and(names)}, if that is a site or a batch."
    return Explanation(", ".join(names), sure, f"{text} {_remedy(cohort, names[0])}")


def _chosen(cohort: Cohort, names: list[str]) -> tuple[list[str], bool]:
    sure = [name for name in names if not cohort.others[name].salient]
    return (sure or names)[:_MOST_NAMED], bool(sure)


def _and(names: list[str]) -> str:
    return names[0] + f" (and by {', '.join(names[1:])})" * (len(names) > 1)


def _design(column: Attribute) -> NDArray[Any]:
    if column.categorical:
        return np.asarray(column.values[:, None] == np.unique(column.values), float)
    values = np.nan_to_num(column.values - column.values[column.known].mean())
    return np.asarray(values[:, None] / (values.std() or 1))


def _is_the_groups(column: Attribute, target: Rows) -> bool:
    """Whether hardly any target has a value, or a range of them, that controls have."""
    own, controls = (column.values[side & column.known] for side in (target, ~target))
    if column.categorical:
        return bool(np.isin(own, controls).mean() < _MIXED)
    return bool(((own >= controls.min()) & (own <= controls.max())).mean() < _MIXED)


def _remedy(cohort: Cohort, name: str) -> str:
    column, target = cohort.others[name], cohort.is_target
    if column.salient:
        return "Name it in --covariates if it is one, or in --probe if it describes the disease."
    if name in cohort.features:
        return f"It is one of the features; --adjust {name} would take its effect out of them."
    if name in cohort.adjusters:
        return "--adjust has not removed that, since it only takes out what it does to controls."
    own, controls = (column.values[side & column.known] for side in (target, ~target))
    if len(controls) and column.categorical and np.isin(own, controls).mean() < 1 - _MIXED:
        return f"No flag can remove that; it takes controls of each {name}."
    if cohort.kind != "table":
        return f"No flag removes that from images; match the groups for {name}."
    return f"Train again with --adjust {name}."
