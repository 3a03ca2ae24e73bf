"""Columns and cells that would give a false finding, known by what they hold."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

INFINITE = float(np.finfo(np.float32).max)
"""Stands for an infinite cell, which is extreme and not missing."""
_FAR, _FEWEST_VALUES = 30, 10
CODES = (-999999, -99999, -9999, -999, -99, -9, 999, 9999, 99999, 999999)
_MOST_CODES = 30
_FEWEST_SUBJECTS, _ALIKE = 6, 0.7
_FEWEST_NUMBERED, _EXPECTED_TIES, _RELATED = 16, 5, 0.3
_MANY_WHOLE, _FEWEST_SHAPED = 20, 40  # columns; and rows that show the shape of a distribution
_FLAT = -0.85  # excess kurtosis: a uniform spread has -1.2, and a bell has 0


def code_bounds(values: NDArray[Any]) -> tuple[float, float]:
    """The range of a column `(M,)`, outside which a number such as -999 is a code for no value."""
    distinct = np.unique(values[np.isfinite(values) & ~np.isin(values, CODES)])
    if not len(distinct):
        return -np.inf, np.inf
    skip = 2 if len(distinct) >= _FEWEST_VALUES else 0  # so that a typo does not widen it
    low, high = distinct[[skip, -skip - 1]].tolist()
    span = high - low
    return max(low - 2 * span, 0) if low >= 0 else low - span, high + 2 * span


def without_codes(values: NDArray[Any], bounds: Any) -> NDArray[np.float64]:
    """`(M, ...)` with NaN for each code that lies outside the `bounds` of its column."""
    values = np.array(values, float)
    outside = (values < bounds[0]) | (values > bounds[1])
    values[outside] = np.where(np.isin(values[outside], CODES), np.nan, values[outside])
    return values


def outliers(values: NDArray[Any]) -> NDArray[np.bool_]:
    """The numbers of a column `(M,)` that lie too far out to have a say in its statistics."""
    distinct = np.unique(values[abs(values) < INFINITE])
    if len(distinct) < _FEWEST_VALUES:
        return np.asarray(abs(values) >= INFINITE)
    skip = max(len(distinct) // 20, 2)
    low, middle, high = distinct[[skip, len(distinct) // 2, -skip - 1]]
    reach = _FAR * max(high - middle, middle - low)
    # A column that spans orders of magnitude may well span a few more.
    most = max(middle + reach, high * high / low if low > 0 else -np.inf)
    return np.asarray((values < middle - reach) | (values > most))


def is_date(values: NDArray[Any]) -> bool:
    """Whether numbers `(M,)` are days written like 20200108."""
    known = values[np.isfinite(values)]
    if not len(known) or known.min() < 19000101 or known.max() > 21001231:
        return False
    return bool(
        pd.to_datetime(known.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        .notna()
        .all()
    )


def leak(values: NDArray[Any], is_target: NDArray[np.bool_], telling: float = 0.95) -> str | None:
    """Why numbers `(M,)` are bookkeeping that gives the group away, if they are.

    A code counts if it tells the group with a balanced accuracy of `telling`.
    """
    known = np.isfinite(values)
    values, is_target = values[known], is_target[known]
    if min(is_target.sum(), (~is_target).sum()) < 2 * _FEWEST_SUBJECTS:
        return None
    distinct, place = np.unique(values, return_inverse=True)
    shares = [np.bincount(place[s], None, len(distinct)) / s.sum() for s in (is_target, ~is_target)]
    if len(distinct) <= min(_MOST_CODES, len(values) // 8):
        told = np.maximum(*shares).sum() / 2 >= telling
        return "is a code that follows the group" if told else None
    # Measured whole numbers that lie so close together would have ties.
    counts = np.bincount(place)
    even = counts.min() == counts.max() and np.median(np.diff(distinct)) <= 2
    ordered = abs(np.cumsum(shares[0] - shares[1])).max() >= 0.5
    if even and ordered and (distinct % 1 == 0).all():
        return "is a running number that follows the group"
    return None


def numbers_rows(values: NDArray[Any], others: pd.DataFrame, is_target: Any, first: bool) -> bool:
    """Whether numbers `(M,)` are the rows' names, as an accession number is.

    Args:
        values: They can be names only if they are whole and never repeat.
        others: The table's other numbers. A measurement, such as a volume, goes with some.
        is_target: `(M,)`.
        first: Whether this is the table's first column.
    """
    from scipy import stats

    count = len(values)
    if count < _FEWEST_NUMBERED or (values % 1 != 0).any() or len(np.unique(values)) < count:
        return False
    sides = [values[side] for side in (is_target, ~is_target) if side.sum() > 3] or [values]
    in_order = all(abs(stats.spearmanr(s, np.arange(len(s))).statistic) > 0.99 for s in sides)
    # Measurements that lay so close together would tie about this many times.
    if np.mean(np.diff(np.sort(values)) == 1) * count / 2 > _EXPECTED_TIES:
        return True
    apart = len(sides) == 2 and min(map(np.max, sides)) < max(map(np.min, sides))
    flat = np.mean([stats.kurtosis(side) for side in sides]) < _FLAT
    # Among counts or volumes, a true marker may well look so.
    few = sum(kind.kind in "iu" for kind in others.dtypes) < _MANY_WHOLE
    if not (in_order or first or (few and count >= _FEWEST_SHAPED and (apart or flat))):
        return False
    ranks = others.assign(**{" own": values}).groupby(is_target).rank(pct=True)
    with np.errstate(all="ignore"):
        related = ranks.drop(columns=" own").corrwith(ranks[" own"]).abs()
    related = related[related < 0.99]  # another numbering of the same rows
    return not (related > max(_RELATED, 3.5 / count**0.5)).any()


def names_subjects(column: pd.Series, features: NDArray[Any], is_target: NDArray[np.bool_]) -> bool:
    """Whether rows with one value are in one group, and more alike than the others of it.

    Args:
        column: Text or whole numbers, `(M,)`.
        features: `(M, F)`, standardised within each group, with 0 for what is missing.
        is_target: `(M,)`.
    """
    place, names = pd.factorize(column)
    if (place < 0).any() or not 2 * _FEWEST_SUBJECTS <= len(names) <= 0.9 * len(place):
        return False
    counts = np.bincount(place)
    share = np.bincount(place, is_target) / counts
    if min((share == 0).sum(), (share == 1).sum()) < _FEWEST_SUBJECTS:
        return False
    if (share[counts > 1] % 1 > 0).mean() > 0.1:
        return False
    means = pd.DataFrame(features).groupby(place).transform("mean").to_numpy()
    within = np.square(features - means).sum() / (len(place) - len(names))
    return bool(within < _ALIKE * np.square(features).sum() / len(place))
