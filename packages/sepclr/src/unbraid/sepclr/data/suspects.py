"""Columns and cells that would give a false finding, known by what they hold."""

import numpy as np
import pandas as pd

from unbraid.sepclr.data.cohort import Flags, Floats
from unbraid.sepclr.data.headings import mentions_time

INFINITE = float(np.finfo(np.float32).max)
"""Stands for an infinite cell, which is extreme and not missing."""

_FAR = 30  # times the distance from a column's median to its 5th or 95th percentile
_FEWEST_VALUES = 10  # different ones, to tell how far a column reaches

_WRITTEN_DAYS = (19000101, 21001231)
# A spreadsheet counts days from 1900, SAS and Stata from 1960, R from 1970, and Unix seconds.
_COUNTED_TIMES = ((10_000, 55_000), (6e8, 2.6e9), (6e11, 2.6e12))
_RECENT_DAYS = (36_526, 49_310)  # the years 2000 to 2034, in a spreadsheet
_LONGEST_STUDY = 3_000  # days
_LARGE = 5_000  # a table with such measurements may have one near 40,000

_FEWEST_PER_SIDE = 12  # rows, for a column that follows the group to be no accident
_MOST_CODES = 30  # different values of a code, such as a ward's number
_ROWS_PER_CODE = 8

_FEWEST_NUMBERED = 16  # rows
_FEWEST_SHAPED = 40  # rows that show the shape of a distribution
_MOSTLY_KNOWN = 0.9
_EXPECTED_TIES = 5
_MANY_WHOLE = 20  # columns of whole numbers, as counts and volumes have
_FLAT = -0.85  # excess kurtosis: a uniform spread has -1.2, and a bell has 0
_RELATED = 0.3  # rank correlation
_SAME_ORDER = 0.99  # likewise


def outliers(values: Floats) -> Flags:
    """The numbers of a column `(M,)` that lie too far out to have a say in its statistics."""
    distinct = np.unique(values[abs(values) < INFINITE])
    if len(distinct) < _FEWEST_VALUES:
        return np.asarray(abs(values) >= INFINITE)
    skip = max(len(distinct) // 20, 2)
    low, middle, high = distinct[[skip, len(distinct) // 2, -skip - 1]]
    reach = _FAR * max(high - middle, middle - low)
    most = middle + reach
    if low > 0:  # a column that spans orders of magnitude may well span a few more
        most = max(most, high * high / low)
    return np.asarray((values < middle - reach) | (values > most))


def is_date(heading: str, values: Floats, numbers: pd.DataFrame) -> bool:
    """Whether numbers `(M,)` are days written like 20200108, or counted like a spreadsheet's 43838.

    Args:
        heading: That of their column.
        values: With NaN for what is missing.
        numbers: The table's numbers. Among volumes or counts of this size, only a heading tells.

    Returns:
        Whether they are, apart from a few codes or typos.
    """
    known = values[np.isfinite(values)]
    if not len(known):
        return False

    def lie_in(span: tuple[float, float]) -> bool:
        return bool(np.mean((known >= span[0]) & (known <= span[1])) >= _MOSTLY_KNOWN)

    if lie_in(_WRITTEN_DAYS):
        days = pd.to_datetime(known.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        return bool(days.notna().mean() >= _MOSTLY_KNOWN)
    if mentions_time(heading):
        return any(map(lie_in, _COUNTED_TIMES))
    if not lie_in(_RECENT_DAYS) or (known % 1 != 0).any():
        return False
    first, last = np.quantile(known, [0.05, 0.95])
    sizes = numbers.median()
    is_alone = not ((sizes > _LARGE) & ~sizes.between(*_RECENT_DAYS)).any()
    return bool(is_alone and last - first < _LONGEST_STUDY)


def leak(values: Floats, is_target: Flags, telling: float = 0.95) -> str | None:
    """Why numbers `(M,)` are bookkeeping that gives the group away, if they are.

    Args:
        values: With NaN for what is missing.
        is_target: `(M,)`.
        telling: The balanced accuracy with which a code must tell the group.

    Returns:
        The reason, as words to follow the column's name; or None.
    """
    known = np.isfinite(values)
    values = values[known]
    is_target = is_target[known]
    if min(is_target.sum(), (~is_target).sum()) < _FEWEST_PER_SIDE:
        return None
    distinct, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    of_targets, of_controls = (
        np.bincount(place[side], minlength=len(distinct)) / side.sum()
        for side in (is_target, ~is_target)
    )
    if len(distinct) <= min(_MOST_CODES, len(values) // _ROWS_PER_CODE):
        accuracy = np.maximum(of_targets, of_controls).sum() / 2
        return "is a code that follows the group" if accuracy >= telling else None
    # Measured whole numbers that lie so close together would have ties.
    is_even = counts.min() == counts.max() and np.median(np.diff(distinct)) <= 2
    follows_group = abs(np.cumsum(of_targets - of_controls)).max() >= 0.5
    if is_even and follows_group and (distinct % 1 == 0).all():
        return "is a running number that follows the group"
    return None


def numbers_rows(values: Floats, others: pd.DataFrame, is_target: Flags, first: bool) -> bool:
    """Whether numbers `(M,)` are the rows' names, as an accession number is.

    Args:
        values: They can be names only if they are whole and never repeat.
        others: The table's numbers. A measurement, such as a volume, goes with some.
        is_target: `(M,)`.
        first: Whether this is the table's first column.

    Returns:
        Whether they are.
    """
    known = np.isfinite(values)
    values = values[known]
    count = len(values)
    if count < _FEWEST_NUMBERED or known.mean() < _MOSTLY_KNOWN:
        return False
    if (values % 1 != 0).any() or len(np.unique(values)) < count:
        return False
    # Measurements that lay so close together would tie about this many times.
    if np.mean(np.diff(np.sort(values)) == 1) * count / 2 > _EXPECTED_TIES:
        return True
    is_target = is_target[known]
    others = others[known]
    if not (first or _looks_assigned(values, others, is_target)):
        return False
    own_ranks = pd.Series(values, others.index).groupby(is_target).rank(pct=True)
    with np.errstate(all="ignore"):
        related = others.groupby(is_target).rank(pct=True).corrwith(own_ranks).abs()
    related = related[related < _SAME_ORDER]  # itself, or another numbering of the same rows
    by_chance = 3.5 / count**0.5
    return not (related > max(_RELATED, by_chance)).any()


def _looks_assigned(values: Floats, others: pd.DataFrame, is_target: Flags) -> bool:
    """Whether numbers rise row by row, are spread evenly, or have a range for each group."""
    from scipy import stats

    sides = [values[side] for side in (is_target, ~is_target) if side.sum() > 3] or [values]
    trends = [stats.spearmanr(side, np.arange(len(side))).statistic for side in sides]
    if min(map(abs, trends)) > _SAME_ORDER:
        return True
    # Among counts or volumes, a true marker may well look so.
    whole_columns = ((others % 1 > 0).mean() < 1 - _MOSTLY_KNOWN).sum()
    if whole_columns >= _MANY_WHOLE or len(values) < _FEWEST_SHAPED:
        return False
    are_apart = len(sides) == 2 and min(map(np.max, sides)) < max(map(np.min, sides))
    return bool(are_apart or np.mean([stats.kurtosis(side) for side in sides]) < _FLAT)
