"""Missing values, and sequencing depth, that follow the group.

A filled cell sits at the centre, so the group with more of them looks tighter, and the other one
then seems to lie further out. Counts of a shallow library are noisier, however they are scaled.
Either alone would be a finding, so the rows that are scored are first made equally poor.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort, Flags, Floats
from unbraid.sepclr.data.scaling._assays import row_totals
from unbraid.sepclr.data.scaling._scaling import Scaling

_LEVEL = 0.05  # of the test; to act on a chance difference costs only a little power
_LEAST_OVERALL = 0.02  # the difference in the share of all cells that are missing, which can matter
_LARGE = 0.1  # the difference that matters in a single feature, and that is worth a warning
_LEAST_DEPTH_RATIO = 1.2  # between the groups' median totals, which can matter
_LARGEST_COUNT = 1e12  # a cell above this is infinite or a typo, and stays so


def describe_uneven_gaps(scaling: Scaling, cohort: Cohort, only_large: bool = False) -> str | None:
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
    least = np.full(len(levels), _LARGE)
    if not only_large:
        least[0] = _LEAST_OVERALL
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


def describe_uneven_depth(scaling: Scaling, cohort: Cohort) -> str | None:
    """How the rows' total counts follow the group, if they do."""
    from scipy.stats import mannwhitneyu

    if not scaling.library or cohort.is_target.all() or not cohort.is_target.any():
        return None
    totals = row_totals(cohort.samples, scaling.shares)
    sides = (totals[cohort.is_target], totals[~cohort.is_target])
    medians = [float(np.median(side)) for side in sides]
    if max(medians) < _LEAST_DEPTH_RATIO * min(medians) or mannwhitneyu(*sides).pvalue >= _LEVEL:
        return None
    return (
        f"Sequencing depth follows the group: the median total is {medians[0]:,.0f} in targets "
        f"and {medians[1]:,.0f} in controls. So that this is no finding, scores are taken with "
        "counts thinned to the same depths in both groups."
    )


def with_equal_gaps(scaling: Scaling, cohort: Cohort) -> Cohort:
    """Make each row as poor as a random one of the other group, where that follows the group."""
    if describe_uneven_depth(scaling, cohort):
        cohort = _thinned(scaling, cohort)
    if describe_uneven_gaps(scaling, cohort):
        hidden = np.zeros(cohort.samples.shape, bool)
        hidden[:, scaling.kept] = _missing(scaling, cohort)[_partners(cohort)]
        cohort = replace(cohort, samples=np.where(hidden, np.nan, cohort.samples))
    return cohort


def _partners(cohort: Cohort) -> NDArray[np.intp]:
    """For each row, a random one of the other group. The draw goes by ids, not by order."""
    random = np.random.default_rng(0)
    by_id = np.argsort(cohort.ids, kind="stable")
    partners = np.zeros(len(cohort), np.intp)
    for side in (cohort.is_target[by_id], ~cohort.is_target[by_id]):
        partners[by_id[side]] = random.choice(by_id[~side], side.sum())
    return partners


def _thinned(scaling: Scaling, cohort: Cohort) -> Cohort:
    """Each row with about as many reads as its partner, if it has more."""
    totals = row_totals(cohort.samples, scaling.shares).clip(1)
    # A partner without counts would leave nothing to score.
    depths = totals[_partners(cohort)].clip(np.quantile(totals, _LEVEL))
    kept_shares = (depths / totals).clip(max=1)
    samples = cohort.samples.copy()
    if isinstance(samples, np.ndarray):
        is_count = np.isfinite(scaling.shares) if scaling.shares.size else slice(None)
        samples[:, is_count] = _keep_reads(samples[:, is_count], kept_shares[:, None])
    else:
        samples.data = _keep_reads(samples.data, kept_shares.repeat(np.diff(samples.indptr)))
    return replace(cohort, samples=samples)


def _keep_reads(counts: Floats, chances: Floats) -> Floats:
    """Keep each read by lot, as shallower sequencing would have."""
    is_thinned = (counts > 0) & (counts < _LARGEST_COUNT) & (chances < 1)
    reads = np.where(is_thinned, counts, 0).round().astype(np.int64)
    return np.where(is_thinned, np.random.default_rng(0).binomial(reads, chances), counts)


def _missing(scaling: Scaling, cohort: Cohort) -> Flags:
    return np.isnan(scaling.measured(cohort.samples))
