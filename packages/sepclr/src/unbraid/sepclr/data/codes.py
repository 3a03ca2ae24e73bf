"""Numbers that stand for no value, such as -999, 99 in a survey, or 0 among intensities."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Flags, Floats

CODES = (-999999, -99999, -9999, -999, -99, -9, 999, 9999, 99999, 999999)
"""These are codes wherever they lie far outside a column's range, even in a single cell."""

# These are codes only if a table uses them so again and again.
_SURVEY_CODES = [
    *(7, 8, 9, 66, 77, 88, 96, 97, 98, 99, 555, 666, 777, 888, 995, 996, 997, 998, 999),
    *(6666, 7777, 8888, 9996, 9997, 9998, 9999, 77777, 88888, 99998, 99999, 99.9, 99.99, 999.9),
]
_CANDIDATES = np.unique([*CODES, *_SURVEY_CODES, *np.negative(_SURVEY_CODES), *range(-6, 0)])
_FEWEST_CELLS = 3  # in the whole table, that hold such a code
_FEWEST_VALUES = 10  # different ones; a column with as many is a measurement, and not a scale
_GAP = 0.25  # of a measurement's range, which lies between it and a code
_MOST_CODED = 0.3  # of a column's cells for a code under 10, which could be a patient's answer
_SIMILAR_SIZE = 0.75  # of a code; outliers as near to it as this show how often chance gives one
_SMALL = 10  # a code under this size could be a real answer on a scale

_FEWEST_WITH_ZEROS = 5  # columns, to judge a table's zeros as a whole
_WIDE = 40  # columns; such a table is one assay's, in one unit
_MOST_ZEROS = 0.6  # of the cells; more are those of single cells or of microbes, and are real
_LEAST_INTENSITY = 100  # values that never fall below this were not counted down to 0
_ABOVE_FLOOR = 10  # nor were those that stay this many times above the table's smallest
_MOSTLY_DISTINCT = 0.8  # of the least values of intensities, which seldom tie
_FAR = 4  # standard deviations between 0 and a column's mean


def code_bounds(values: Floats) -> tuple[float, float]:
    """The range of a column `(M,)`, outside which a number such as -999 is a code for no value."""
    distinct = np.unique(values[np.isfinite(values) & ~np.isin(values, CODES)])
    if not len(distinct):
        return -np.inf, np.inf
    skip = 2 if len(distinct) >= _FEWEST_VALUES else 0  # so that a typo does not widen it
    low = float(distinct[skip])
    high = float(distinct[-skip - 1])
    span = high - low
    lowest = max(low - 2 * span, 0) if low >= 0 else low - span
    return lowest, high + 2 * span


def without_codes(values: Floats, bounds: Floats | tuple[float, float]) -> Floats:
    """`(M, ...)` with NaN for each of `CODES` that lies outside the `bounds` of its column."""
    values = np.array(values, float)
    outside = (values < bounds[0]) | (values > bounds[1])
    values[outside] = np.where(np.isin(values[outside], CODES), np.nan, values[outside])
    return values


def find_codes(values: Floats, measured: Collection[float] = ()) -> tuple[Floats, Flags]:
    """Find the codes that a table uses again and again.

    Args:
        values: `(M, F)`, with NaN for what is known to be missing.
        measured: Numbers that are never codes.

    Returns:
        The codes `(C,)`, and the columns in which each means no value `(C, F)`.
    """
    candidates = np.setdiff1d(_CANDIDATES, list(measured))
    found = _codes_above(values, candidates)
    for negated, columns in _codes_above(-values, -candidates).items():
        found[-negated] = found.get(-negated, False) | columns
    if 0 not in measured:
        zeros = _unmeasured_zeros(mask_codes(values, *_as_arrays(found, values.shape[1])))
        if zeros.any():
            found[0] = zeros
    return _as_arrays(found, values.shape[1])


def mask_codes(values: Floats, codes: Floats, coded: Flags) -> Floats:
    """`values` `(M, F)` with NaN for what `find_codes` found."""
    for code, columns in zip(codes, coded, strict=True):
        values = np.where((values == code) & columns, np.nan, values)
    return values


def _as_arrays(found: dict[float, Flags], width: int) -> tuple[Floats, Flags]:
    codes = sorted(found)
    return np.array(codes, float), np.array([found[code] for code in codes], bool).reshape(
        -1, width
    )


def _codes_above(values: Floats, candidates: Floats) -> dict[float, Flags]:
    """Find codes that lie above a gap at the top of their columns, more often than by chance.

    Codes below their columns, such as -1, are found by calling this with both arguments negated.

    Args:
        values: `(M, F)`.
        candidates: The numbers that could be codes.

    Returns:
        For each code, the columns `(F,)` in which it means no value.
    """
    highest = np.fmax.reduce(values, initial=-np.inf)
    suspects = np.flatnonzero(np.isin(highest, candidates)).tolist()
    cells = Counter[float]()
    columns_of: dict[float, list[int]] = {}
    for column in suspects:
        own = values[:, column]
        for code, count in _apart_at_top(own[~np.isnan(own)], candidates).items():
            cells[code] += count
            columns_of.setdefault(code, []).append(column)
    repeated = [code for code, count in cells.items() if count >= _FEWEST_CELLS]
    if not repeated:
        return {}

    # In a wide table some highest values stand apart by chance, and a few of those are 9 or 99.
    lowest = np.fmin.reduce(values, initial=np.inf)
    second = np.fmax.reduce(np.where(values < highest, values, np.nan), initial=-np.inf)
    with np.errstate(invalid="ignore"):  # in a column without values
        is_apart = highest - second > np.maximum(_GAP * (second - lowest), 1)
        by_chance = is_apart & (second > lowest) & ~np.isin(highest, candidates)
    found = {}
    for code in repeated:
        alike = by_chance & (abs(highest - code) <= _SIMILAR_SIZE * abs(code))
        if cells[code] > (values[:, alike] == highest[alike]).sum():
            # New rows may have it in a column that lacks it here, if that lies well below it.
            found[code] = (highest < code) & (code - highest >= highest - lowest)
            found[code][columns_of[code]] = True
            if code > 0:  # it is also a code in any column that has no other value of its sign
                found[code] |= (highest <= 0) | ((highest == code) & (second <= 0))
    # A table that has 99 for no answer may have 88 for a refusal, if only once.
    if found:
        for code in cells.keys() - found.keys():
            if abs(code) > _SMALL:
                found[code] = np.isin(np.arange(len(highest)), columns_of[code])
    return found


def _apart_at_top(column: Floats, candidates: Floats) -> dict[float, int]:
    """The candidates above a gap at the top of a column, and how many cells hold each."""
    distinct, counts = np.unique(column, return_counts=True)
    others = np.flatnonzero(~np.isin(distinct, candidates))
    start = max(others.max(initial=0) + 1, 2)
    for place in range(start, len(distinct)):
        if _stands_apart(distinct[place], distinct[:place]):
            is_small = abs(distinct[place]) < _SMALL
            if not (is_small and counts[place:].sum() > _MOST_CODED * len(column)):
                return dict(zip(distinct[place:].tolist(), counts[place:].tolist(), strict=True))
    return {}


def _stands_apart(value: float, below: Floats) -> bool:
    """Whether a number does not carry on from the different values `below` it, which are sorted."""
    gap = value - below[-1]
    span = below[-1] - below[0]
    if len(below) >= _FEWEST_VALUES:
        has_other_sign = value > 0 >= below[-1]  # as -1 has among weights, with both negated
        return bool(has_other_sign or gap > max(_GAP * span, 1))
    is_scale = (np.diff(below) == 1).all()
    return bool(gap > 1 if is_scale else gap > 2 * span)


def _unmeasured_zeros(values: Floats) -> Flags:
    """The columns `(F,)` in which 0 means that nothing was measured."""
    found = np.zeros(values.shape[1], bool)
    is_zero = values == 0
    is_unsigned = ~(values < 0).any(0)
    judged = is_unsigned & ((values > 0).sum(0) >= _FEWEST_VALUES)
    has_zeros = is_zero[:, judged].any(0)
    if not has_zeros.any() or is_zero[:, is_zero.any(0)].mean() > _MOST_ZEROS:
        return found
    positive = np.where(values > 0, values, np.nan)[:, judged]
    is_wide = judged.sum() >= _WIDE
    is_varied = _count_distinct(positive) >= _FEWEST_VALUES
    is_far = is_varied & _lie_far_from_zero(positive)
    is_intensity = is_varied & _stay_clear_of_zero(positive, has_zeros, is_wide)
    has_many = has_zeros.sum() >= _FEWEST_WITH_ZEROS
    holds_throughout = has_many and (is_far | is_intensity)[has_zeros].mean() > 0.5

    if is_wide and holds_throughout:  # also in the proteins that were hardly ever measured
        found[is_unsigned] = True
        found[judged] = is_varied
    elif holds_throughout:
        found[judged] = is_far | is_intensity
    elif not is_wide:  # among many genes, one that is either off or high is a finding
        found[judged] = is_far & has_zeros
    return found


def _lie_far_from_zero(positive: Floats) -> Flags:
    """The columns in which 0 would be an extreme outlier, as among weights or logs."""
    spread = np.nanstd(positive, 0)
    has_gap = np.nanmin(positive, 0) > _FAR / 2 * spread
    return np.asarray(has_gap & (np.nanmean(positive, 0) > _FAR * spread))


def _stay_clear_of_zero(positive: Floats, has_zeros: Flags, is_wide: bool) -> Flags:
    """The columns of intensities. Counts come down to 0 by ones, and concentrations come close."""
    least = np.nanmin(positive, 0)
    # Counts in any unit share their smallest step, so many columns have the same least value.
    if len(np.unique(least[has_zeros])) < _MOSTLY_DISTINCT * has_zeros.sum():
        return np.zeros(len(least), bool)
    floor = np.nanquantile(positive[:, has_zeros], 0.01) if is_wide else np.inf
    return np.asarray(least >= min(_LEAST_INTENSITY, _ABOVE_FLOOR * floor))


def _count_distinct(values: Floats) -> NDArray[np.intp]:
    """In each column, without NaN."""
    return np.asarray((np.diff(np.sort(values, 0), axis=0) > 0).sum(0) + 1)
