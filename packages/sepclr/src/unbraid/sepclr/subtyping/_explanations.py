"""Whether a site, a batch, age or some other column explains a finding, or its subtypes."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.geometry import Floats, Labels, Mask

_EXPLAINED = 0.4  # the share of the subtypes, or of a column, that makes one a picture of the other
_BORDER_EXPLAINED = 0.7  # the same for two clusters, which only a near match should join
_LEFT = 0.6  # a finding is explained if no more of its AUC over 0.5 is left without a column
_MIXED = 0.1  # under this share of rows in values that both groups have, a column is the groups
_MOST_NAMED = 3


@dataclass(frozen=True)
class Explanation:
    """The columns that explain something.

    Attributes:
        columns: Their names, with commas between them.
        sure: Whether one is a covariate, or has a heading such as site. Any other column may
            well be a diagnosis.
        text: The same in words, with what can be done about it.
    """

    columns: str = ""
    sure: bool = False
    text: str = ""


def explain_subtypes(cohort: Cohort, labels: Labels) -> Explanation:
    """Look for columns that go with `labels` `(M,)`, in which -1 leaves a row out."""
    rows = np.flatnonzero(labels >= 0)
    shares = {
        name: _share_explained(column.subset(rows), labels[rows])
        for name, column in cohort.others.items()
    }
    strongest_first = sorted(shares, key=lambda name: -shares[name])
    return explained_by(cohort, [name for name in strongest_first if shares[name] > _EXPLAINED])


def explained_by(cohort: Cohort, found: list[str]) -> Explanation:
    """Say that these columns account for the clusters."""
    names, sure = _most_telling(cohort, found)
    if not names:
        return Explanation()
    listed = _listed(names)
    if sure:
        text = f"The clusters among the targets are explained by {listed}, and are no subtypes."
    else:
        text = f"The subtypes follow {listed}. If that is a site or a batch, they are not real."
    return Explanation(", ".join(names), sure, f"{text} {_remedy(cohort, names[0])}")


def explains_border(column: Attribute, labels: Labels) -> bool:
    """Whether a column all but tells which of two clusters each row is in."""
    # The adjustment for chance is slow, and can only lower the share.
    if column.categorical and _information_share(column, labels) <= _BORDER_EXPLAINED:
        return False
    return _share_explained(column, labels) > _BORDER_EXPLAINED


def _information_share(column: Attribute, labels: Labels) -> float:
    """The mutual information of a category and the labels, over the smaller of their entropies."""
    values = np.unique(column.values[column.known], return_inverse=True)[1]
    groups = np.unique(labels[column.known], return_inverse=True)[1]
    if not (values.any() and groups.any()):
        return 0.0
    both = values * (groups.max() + 1) + groups
    first, second, joint = (
        special.entr(np.bincount(codes) / len(codes)).sum() for codes in (values, groups, both)
    )
    return float((first + second - joint) / min(first, second))


def _share_explained(column: Attribute, labels: Labels) -> float:
    """For a category, the adjusted mutual information; for a number, its R² from the labels."""
    from sklearn.metrics import adjusted_mutual_info_score

    values = column.values[column.known]
    groups = labels[column.known]
    mostly_unknown = 2 * len(groups) < len(labels)
    if mostly_unknown or len(np.unique(values)) < 2 or len(np.unique(groups)) < 2:
        return 0.0
    if column.categorical:
        return float(adjusted_mutual_info_score(values, groups, average_method="min"))
    means = np.bincount(groups, values) / np.bincount(groups).clip(1)
    return float(1 - (values - means[groups]).var() / values.var())


def explain_finding(salient: Floats, cohort: Cohort, held_out: Mask) -> Explanation:
    """Look for columns without which the held-out targets' codes `(M, D)` would not stand out."""
    from sklearn.metrics import roc_auc_score

    target = cohort.is_target

    def excess_auc(codes: Floats, known: Mask) -> float:
        distance = np.linalg.norm(codes - codes[known & ~target].mean(0), axis=1)
        scored = known & held_out
        return float(roc_auc_score(target[scored], distance[scored])) - 0.5

    found = []
    for name, column in cohort.others.items():
        known = column.known
        if min(known[side & held_out].mean() for side in (target, ~target)) < 0.5:
            continue
        # The column's effect is taken within the groups, so that the disease is not put down to it.
        design = _design(column)
        with_groups = np.column_stack([design, target, ~target])
        effects = np.linalg.lstsq(with_groups[known], salient[known], rcond=None)[0][:-2]
        left = excess_auc(salient - design @ effects, known)
        if _is_the_groups(column, target) or left < _LEFT * excess_auc(salient, known):
            found.append(name)
    names, sure = _most_telling(cohort, found)
    if not names:
        return Explanation()
    listed = _listed(names)
    if sure:
        text = f"But {listed} explains it, so it is no evidence of anything in the targets."
    else:
        text = f"It cannot be told from an effect of {listed}, if that is a site or a batch."
    return Explanation(", ".join(names), sure, f"{text} {_remedy(cohort, names[0])}")


def _most_telling(cohort: Cohort, names: list[str]) -> tuple[list[str], bool]:
    """The first few of those that are surely no diagnosis, or else of all; and which it was."""
    sure = [name for name in names if not cohort.others[name].salient]
    return (sure or names)[:_MOST_NAMED], bool(sure)


def _listed(names: list[str]) -> str:
    first, *others = names
    return f"{first} (and by {', '.join(others)})" if others else first


def _design(column: Attribute) -> Floats:
    """The column as regressors: one for each category, or its standardised values."""
    if column.categorical:
        return np.asarray(column.values[:, None] == np.unique(column.values), float)
    values = np.nan_to_num(column.values - column.values[column.known].mean())
    return np.asarray(values[:, None] / (values.std() or 1))


def _is_the_groups(column: Attribute, target: Mask) -> bool:
    """Whether hardly any target has a value, or a range of them, that controls have."""
    own = column.values[target & column.known]
    controls = column.values[~target & column.known]
    if column.categorical:
        return bool(np.isin(own, controls).mean() < _MIXED)
    return bool(((own >= controls.min()) & (own <= controls.max())).mean() < _MIXED)


def _remedy(cohort: Cohort, name: str) -> str:
    column = cohort.others[name]
    if column.salient:
        return "Name it in --covariates if it is one, or in --probe if it describes the disease."
    if name in cohort.features:
        return f"It is one of the features; --adjust {name} would take its effect out of them."
    if name in cohort.adjusters:
        return "--adjust has not removed that, since it only takes out what it does to controls."
    own = column.values[cohort.is_target & column.known]
    controls = column.values[~cohort.is_target & column.known]
    if len(controls) and column.categorical and np.isin(own, controls).mean() < 1 - _MIXED:
        return f"No flag can remove that; it takes controls of each {name}."
    if cohort.kind != "table":
        return f"No flag removes that from images; match the groups for {name}."
    return f"Train again with --adjust {name}."
