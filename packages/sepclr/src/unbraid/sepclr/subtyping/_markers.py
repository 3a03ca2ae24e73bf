"""The features in which a subtype differs from the other targets, and from the controls."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from unbraid.sepclr.clusters import ControlCentroid, separations, subject_means
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.results import Evidence

COLUMNS = (
    *("subtype", "against", "feature", "direction", "effect_size", "p_value", "corrected_p"),
    *("median", "median_against", "mean", "mean_against", "subtype_p"),
)
_MOST_ROWS = 1500  # of each subtype


def subtype_p_values(
    codes: NDArray[Any],
    labels: NDArray[Any],
    subjects: NDArray[Any],
    centroid: ControlCentroid,
    evidence: Sequence[Evidence],
    count: int,
    controls: NDArray[Any],
) -> NDArray[Any]:
    """For each of `count` subtypes, the p-value of its being more than a slice of a larger cloud.

    It must stand apart from every other one: by a valley between them, or by lying in another
    direction among clusters that are tighter than one cloud's.

    Args:
        codes: Of the targets, `(N, D)`.
        labels: Their subtypes.
        subjects: Whose each is.
        centroid: Of the run's controls.
        evidence: The run's.
        count: k.
        controls: The codes of any that are at hand.

    Returns:
        `(k,)`.
    """
    keys = np.unique(subjects, return_inverse=True)[1] * count + labels
    means, own = subject_means(codes, keys), np.unique(keys) % count
    valleys, apart = separations(means, centroid, own, controls)
    tight = next((one.p_value for one in evidence if one.k == count), 1.0)
    pairs, present = np.minimum(valleys, np.where(apart, tight, 1)), np.unique(own)
    found = np.ones(count)
    found[present] = 2 * pairs[np.ix_(present, present)].max(1) if len(present) > 1 else 1
    return found.clip(max=1)


def find_markers(
    cohort: Cohort, labels: NDArray[Any], scaling: Scaling, real: NDArray[Any]
) -> pd.DataFrame:
    """Compare each subtype with the other targets and with any controls, feature by feature.

    Args:
        cohort: A table.
        labels: The subtype of each row, `(M,)`, and -1 for a control and -2 to leave it out.
        scaling: The run's.
        real: From `subtype_p_values`.

    Returns:
        A row per subtype, comparison and feature, with the strongest first. `effect_size` is
        Cliff's δ between subjects, `p_value` is Mann and Whitney's, and `corrected_p` is
        Benjamini and Hochberg's over the whole table. Any cut of a cloud has markers, so neither
        is less than `subtype_p`, unless all targets differ from the controls. Medians and means
        are in the user's units.
    """
    random, found = np.random.default_rng(0), []
    names = np.array(cohort.features)[scaling.kept]

    def subjects(members: NDArray[np.bool_]) -> pd.DataFrame:
        rows = np.sort(random.permutation(np.flatnonzero(members))[:_MOST_ROWS])
        samples = cohort.samples[rows]
        values = scaling.measured(samples)
        return pd.DataFrame(values).groupby(cohort.subjects[rows]).mean()

    controls = subjects(labels == -1)
    shifted = np.ones(len(names))
    if len(controls):
        shifted = _compare(subjects(labels >= 0), controls)["p_value"].to_numpy()
    excuses = {"other targets": 1, "controls": stats.false_discovery_control(shifted)}
    for label in np.unique(labels[labels >= 0]).tolist():
        own, others = subjects(labels == label), subjects((labels >= 0) & (labels != label))
        for against, rest in (("other targets", others), ("controls", controls)):
            if len(rest):
                part = _compare(own, rest).assign(subtype=label, against=against, feature=names)
                part["subtype_p"] = real[label]
                part["least"] = np.minimum(real[label], excuses[against])
                part = part.dropna(subset="effect_size")
                found.append(part.sort_values("effect_size", key=lambda e: -e.abs(), kind="stable"))
    if not found:
        return pd.DataFrame(columns=list(COLUMNS))
    table = pd.concat(found, ignore_index=True)
    table["corrected_p"] = stats.false_discovery_control(table["p_value"])
    for name in ("p_value", "corrected_p"):
        table[name] = np.maximum(table[name], table["least"])
    signs = np.sign(table["effect_size"])
    table["direction"] = signs.map({1: "higher", -1: "lower", 0: "same"})
    return table[list(COLUMNS)]


def _compare(own: pd.DataFrame, rest: pd.DataFrame) -> pd.DataFrame:
    """Mann and Whitney's test for all columns at once, each on the subjects that it is known of."""
    with warnings.catch_warnings(action="ignore"):  # of a column that one side lacks
        test = stats.mannwhitneyu(own, rest, method="asymptotic", nan_policy="omit")
    return pd.DataFrame(
        {
            "effect_size": 2 * test.statistic / (own.count() * rest.count()) - 1,
            "p_value": np.nan_to_num(test.pvalue, nan=1),
            "median": own.median(),
            "median_against": rest.median(),
            "mean": own.mean(),
            "mean_against": rest.mean(),
        }
    )
