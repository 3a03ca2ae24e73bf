"""The permutation test, and effect sizes with their intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from unbraid.sta.tools.comparison._design import Design

Floats = NDArray[np.float64]

PERMUTATIONS = 9999
LEVEL = 0.05

_TIE = 1e-9  # statistics that differ by less than this are equal but for rounding


def permutation_test(values: Floats, design: Design) -> tuple[Floats, Floats]:
    """Test each column of `values` for a difference between the groups.

    The statistic is the share of a column's variance within strata that the groups explain. It
    orders permutations as Student's t does for two groups, paired or not, and as F does for more.
    The correction is Westfall and Young's step-down by the largest statistic, which allows for
    columns that depend on each other.

    Args:
        values: `(units, M)`. A NaN counts as the mean of its stratum.
        design: The units' groups and blocks.

    Returns:
        The p of each column alone, and corrected for all M: both `(M,)`.
    """
    random = np.random.default_rng(0)
    groups = np.tile(design.group, (PERMUTATIONS + 1, 1))  # the first row stays as observed
    centred = np.zeros_like(values)
    for units in design.strata():
        groups[1:, units] = random.permuted(groups[1:, units], axis=1)
        known = np.isfinite(values[units])
        means = values[units].sum(0, where=known) / known.sum(0).clip(1)
        centred[units] = np.where(known, values[units] - means, 0)
    sizes = np.linalg.norm(centred, axis=0)
    centred = np.divide(centred, sizes, np.zeros_like(centred), where=sizes > _TIE)

    statistics = np.zeros((len(groups), values.shape[1]))
    for group, members in enumerate(np.bincount(design.group)):
        statistics += np.square((groups == group) @ centred) / members
    observed = statistics[0] - _TIE
    p = (statistics >= observed).mean(0)

    weakest_first = np.argsort(observed)
    largest = np.maximum.accumulate(statistics[:, weakest_first], axis=1)
    stepped = (largest >= observed[weakest_first]).mean(0)
    corrected = np.empty_like(p)
    corrected[weakest_first] = np.maximum.accumulate(stepped[::-1])[::-1]
    return p, corrected


def smallest_p(design: Design) -> float:
    """The p that the clearest possible difference would have, before any correction."""
    arrangements = 1
    symmetric = True  # whether every arrangement has twins in which the groups swap names
    for units in design.strata():
        sizes = np.bincount(design.group[units], minlength=len(design.names)).tolist()
        ways = math.factorial(sum(sizes)) // math.prod(map(math.factorial, sizes))
        arrangements *= ways
        symmetric &= ways == 1 or len(set(sizes)) == 1
    twins = math.factorial(len(design.names)) if symmetric else 1
    return min(twins / arrangements, 1.0)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval. Any of the three is NaN if it has too few units."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def effect_size(
    values: Floats, design: Design, first: int, second: int
) -> tuple[Estimate, Estimate]:
    """How much higher `values` `(units,)` are in the second group than in the first.

    If most blocks are in both groups, the differences within those blocks are used. Otherwise the
    groups are taken as independent, with Welch's interval.

    Returns:
        The difference of the means, and Hedges' g. For pairs, g is in units of the standard
        deviation of the differences. Its interval is from the normal approximation.
    """
    known = np.isfinite(values)
    in_first = known & (design.group == first)
    in_second = known & (design.group == second)
    before = values[in_first]
    after = values[in_second]
    both, first_places, second_places = np.intersect1d(
        design.block[in_first], design.block[in_second], return_indices=True
    )
    if len(both) and 2 * len(both) >= len(before) + len(after) - len(both):
        return _paired_effect(after[second_places] - before[first_places])
    return _independent_effect(before, after)


def _paired_effect(differences: Floats) -> tuple[Estimate, Estimate]:
    count = len(differences)
    mean = float(differences.mean())
    if count < 2 or np.ptp(differences) < _TIE:
        return Estimate(mean), Estimate()
    spread = differences.std(ddof=1)
    difference = _interval(mean, spread / math.sqrt(count), count - 1)
    return difference, _hedges_g(mean / spread, count - 1, 1 / count)


def _independent_effect(before: Floats, after: Floats) -> tuple[Estimate, Estimate]:
    sizes = np.array([len(before), len(after)])
    if sizes.min() == 0:
        return Estimate(), Estimate()
    mean = float(after.mean() - before.mean())
    if sizes.min() < 2 or np.ptp(before) + np.ptp(after) < _TIE:
        return Estimate(mean), Estimate()
    variances = np.array([before.var(ddof=1), after.var(ddof=1)])
    squared_errors = variances / sizes
    welch_freedom = squared_errors.sum() ** 2 / (squared_errors**2 / (sizes - 1)).sum()
    difference = _interval(mean, math.sqrt(squared_errors.sum()), welch_freedom)
    pooled = math.sqrt(np.average(variances, weights=sizes - 1))
    return difference, _hedges_g(mean / pooled, int(sizes.sum()) - 2, float((1 / sizes).sum()))


def _interval(value: float, error: float, freedom: float) -> Estimate:
    half = float(stats.t.ppf(1 - LEVEL / 2, freedom) * error)
    return Estimate(value, value - half, value + half)


def _hedges_g(cohens_d: float, freedom: int, null_variance: float) -> Estimate:
    """Cohen's d without its bias in small samples. `null_variance` is its variance when it is 0."""
    if freedom < 2:
        return Estimate()
    g = float(cohens_d * (1 - 3 / (4 * freedom - 1)))
    return _interval(g, math.sqrt(null_variance + g**2 / (2 * freedom)), math.inf)
