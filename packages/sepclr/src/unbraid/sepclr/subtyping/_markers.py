"""The features in which a subtype differs from the other patients, and from the controls."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.geometry import Labels, Mask
from unbraid.sepclr.subtyping._partition import Group

COLUMNS = (
    *("subtype", "against", "feature", "direction", "effect_size", "p_value", "corrected_p"),
    *("median", "median_against", "mean", "mean_against", "subtype_p", "verdict"),
)
_MOST_ROWS = 1500  # of each side of a comparison; more would change no p-value that matters


def find_markers(
    cohort: Cohort, labels: Labels, controls: Mask, groups: Mapping[int, Group], scaling: Scaling
) -> pd.DataFrame:
    """Compare each subtype with the other patients and with any controls, feature by feature.

    Args:
        cohort: A table.
        labels: The group of each patient, `(M,)`, and -1 for every other row.
        controls: `(M,)`.
        groups: Those to describe, by their labels.
        scaling: The run's.

    Returns:
        A row per subtype, comparison and feature, with the strongest first. `effect_size` is
        Cliff's δ between subjects, `p_value` is Mann and Whitney's, and `corrected_p` is
        Benjamini and Hochberg's over the whole table. Any cut of a cloud has markers, so neither
        is less than `subtype_p`, unless all patients differ from the controls. Medians and means
        are in the user's units.
    """
    random = np.random.default_rng(0)
    names = np.array(cohort.features)[scaling.kept]

    def subject_values(members: Mask) -> pd.DataFrame:
        rows = np.sort(random.permutation(np.flatnonzero(members))[:_MOST_ROWS])
        values = scaling.measured(cohort.samples[rows])
        return pd.DataFrame(values).groupby(cohort.subjects[rows]).mean()

    patients = labels >= 0
    healthy = subject_values(controls)
    all_differ = np.ones(len(names))  # the corrected p-value of all patients against the controls
    if len(healthy) and patients.any():
        p_values = _compare(subject_values(patients), healthy)["p_value"]
        all_differ = stats.false_discovery_control(p_values)

    parts = []
    for label, group in groups.items():
        own = subject_values(labels == label)
        others = subject_values(patients & (labels != label))
        comparisons = (
            ("other targets", others, group.p_value),
            ("controls", healthy, np.minimum(group.p_value, all_differ)),
        )
        for against, rest, least_p in comparisons:
            if len(own) and len(rest):
                part = _compare(own, rest).assign(subtype=label, against=against, feature=names)
                part = part.assign(subtype_p=group.p_value, verdict=group.verdict, least_p=least_p)
                part = part.dropna(subset="effect_size")
                parts.append(part.sort_values("effect_size", key=lambda e: -e.abs(), kind="stable"))
    if not parts:
        return pd.DataFrame(columns=list(COLUMNS))
    table = pd.concat(parts, ignore_index=True)
    table["corrected_p"] = stats.false_discovery_control(table["p_value"])
    for name in ("p_value", "corrected_p"):
        table[name] = np.maximum(table[name], table["least_p"])
    table["direction"] = np.sign(table["effect_size"]).map({1: "higher", -1: "lower", 0: "same"})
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
