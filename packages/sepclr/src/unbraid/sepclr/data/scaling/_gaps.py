"""Missing values that follow the group.

A filled cell sits at the centre, so the group with more of them looks tighter, and the other one
then seems to lie further out. That alone would be a finding.
"""

from dataclasses import replace

import numpy as np

from unbraid.sepclr.data.cohort import Cohort, Flags
from unbraid.sepclr.data.scaling._scaling import Scaling

_LEVEL = 0.05  # of the test; to act on a chance difference costs only a little power
_LEAST_OVERALL = 0.02  # the difference in the share of all cells that are missing, which can matter
_LEAST_IN_ONE = 0.1  # likewise, of one feature's cells


def describe_uneven_gaps(scaling: Scaling, cohort: Cohort) -> str | None:
    """How missing values and codes for them follow the group, if they do."""
    from scipy.stats import mannwhitneyu

    is_target = cohort.is_target
    if not isinstance(cohort.samples, np.ndarray) or is_target.all() or not is_target.any():
        return None
    missing = _missing(scaling, cohort)
    columns = np.flatnonzero(missing.any(0))
    if not len(columns):
        return None
    # The first column is about whole rows, and the others share the level between them.
    shares = np.c_[missing.mean(1), missing[:, columns]]
    levels = np.r_[_LEVEL, np.full(len(columns), _LEVEL / len(columns))]
    least = np.r_[_LEAST_OVERALL, np.full(len(columns), _LEAST_IN_ONE)]
    of_targets = shares[is_target].mean(0)
    of_controls = shares[~is_target].mean(0)
    p_values = mannwhitneyu(shares[is_target], shares[~is_target], method="asymptotic").pvalue
    uneven = np.flatnonzero((p_values < levels) & (abs(of_targets - of_controls) >= least))
    if not len(uneven):
        return None
    worst = uneven[p_values[uneven].argmin()]
    name = cohort.features[scaling.kept[columns[worst - 1]]] if worst else "all features"
    return (
        f"Missing values follow the group: in {name}, {of_targets[worst]:.0%} of targets' and "
        f"{of_controls[worst]:.0%} of controls'. So that this is no finding, scores are taken "
        "with the same gaps in both groups."
    )


def with_equal_gaps(scaling: Scaling, cohort: Cohort) -> Cohort:
    """If gaps follow the group, give each row those of a random row of the other group too."""
    if describe_uneven_gaps(scaling, cohort) is None:
        return cohort
    missing = _missing(scaling, cohort)
    random = np.random.default_rng(0)
    by_id = np.argsort(cohort.ids, kind="stable")
    hidden = np.zeros(cohort.samples.shape, bool)
    for side in (cohort.is_target[by_id], ~cohort.is_target[by_id]):
        donors = random.choice(by_id[~side], side.sum())
        hidden[np.ix_(by_id[side], scaling.kept)] = missing[donors]
    return replace(cohort, samples=np.where(hidden, np.nan, cohort.samples))


def _missing(scaling: Scaling, cohort: Cohort) -> Flags:
    return np.isnan(scaling.measured(cohort.samples))
