"""Telling counts from logs and from other measurements, and choosing among thousands of features.

Each rule goes by what nearly all cells are like, so that no few cells can change its answer.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.data.cohort import Flags, Floats, Matrix, dense
from unbraid.sepclr.data.headings import describes_donor
from unbraid.sepclr.data.suspects import INFINITE

GREATEST_LOG = 25
"""Logged expression stays below this."""
FEWEST_ASSAYED = 50
"""A table with fewer features is not taken for one assay's."""
FEW = 0.02
"""The share of a column's or a table's cells that may break a rule."""

_BLOCK_CELLS = 4_000_000
_MOST_FEATURES = 2000
_NEARLY_ALL = 0.9  # of the numbers above the least, which are whole in a table of counts
_LEAST_WHOLE = 0.1  # likewise, where RSEM or Salmon has shared reads among genes
_SHARED_DEPTH = 0.7  # the rank correlation that such estimates must then show
_LEAST_COUNTED = 0.9  # of the columns; the rest may be such as age
_GREATEST_FLOOR = 10_000  # whole numbers that hardly ever fall below this are intensities
_UNEVEN = 10  # the largest mean of counts, over their median; a questionnaire's are all alike
_GREATEST_ANSWER = 10  # on a questionnaire's scale
_FEWEST_LARGE = 3  # different counts above that; fewer may be typos or codes
_TOO_STEADY = 1e-3  # the chance that counts would vary as little as a column does
_STEADY = 0.05  # likewise, for a test of all the columns together
_MOST_STEADY = 0.25  # of the columns
_LEAST_ZEROS = 0.05  # of the cells of logged single cells
_LEAST_LOG = 4  # the median of logged expression without zeros
_OFFSET = 0.05  # of a feature's mean, which is added before its log


def row_blocks(count: int, width: int) -> Iterator[slice]:
    """Slices of `count` rows, each of which fits in memory when it is dense."""
    step = max(_BLOCK_CELLS // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def stored_values(samples: Matrix) -> Floats:
    """The numbers that are known, less the zeros of a sparse matrix."""
    values = samples if isinstance(samples, np.ndarray) else samples.data
    return np.asarray(values[~np.isnan(values)])


def countable_columns(samples: Matrix, names: Sequence[str]) -> Flags:
    """Which columns could be counts, `(F,)`. Beside genes, age and sex are not."""
    if not isinstance(samples, np.ndarray):
        return np.ones(len(names), bool)
    is_signed = (samples < 0).sum(0) > max(FEW * len(samples), 2)
    is_steady = _chance_of_steadiness(samples) < _TOO_STEADY
    return np.asarray(~is_steady & ~is_signed & ~np.array([*map(describes_donor, names)]))


def are_counts(samples: Matrix, countable: Flags) -> bool:
    """Many columns of whole numbers from 0, more uneven than the answers to a questionnaire."""
    if countable.sum() < FEWEST_ASSAYED or countable.mean() < _LEAST_COUNTED:
        return False
    is_dense = isinstance(samples, np.ndarray)
    counts = samples[:, countable] if is_dense else samples
    if is_dense and np.mean(_chance_of_steadiness(counts) < _STEADY) > _MOST_STEADY:
        return False
    values = stored_values(counts)
    positive = values[values > 0]
    large = np.unique(positive[positive > (_GREATEST_ANSWER if is_dense else 2)])
    if np.mean(values < 0) > FEW or len(large) < _FEWEST_LARGE:
        return False
    if np.quantile(positive, FEW) >= _GREATEST_FLOOR:
        return False
    means = _trimmed_means(counts)
    is_sparse = len(positive) < (np.prod(counts.shape) - _count_missing(counts)) / 2
    if not is_sparse and means.max() <= _UNEVEN * np.median(means):
        return False
    # A microarray's values may be cut off at a whole number, such as 10.
    is_whole = positive[positive > positive.min()] % 1 == 0
    whole_share = is_whole.sum() / max(len(is_whole), 1)
    if whole_share >= _NEARLY_ALL:
        return True
    return bool(whole_share >= _LEAST_WHOLE and _rows_differ_in_depth(counts, means))


def _chance_of_steadiness(samples: Floats) -> Floats:
    """The chance `(F,)` that counts, which vary at least as Poisson's do, would vary so little."""
    from scipy.stats import chi2

    means = _column_means(samples)
    squares = np.nansum(np.square(samples - means), 0)
    freedom = (np.isfinite(samples).sum(0) - 1).clip(1)
    return np.where(means > 0, chi2.cdf(squares / means.clip(1e-12), freedom), 1)


def _rows_differ_in_depth(counts: Matrix, means: Floats) -> bool:
    """Whether a row that has more in one half of the features has more in the other."""
    from scipy.stats import spearmanr

    by_size = np.argsort(means)
    weights = np.zeros((len(means), 2))
    weights[by_size, np.arange(len(means)) % 2] = 1 / (means[by_size].clip(0) + 1)
    is_dense = isinstance(counts, np.ndarray)
    filled = np.where(counts >= 0, counts, means) if is_dense else _zero_filled(counts)
    return bool(spearmanr(filled @ weights).statistic > _SHARED_DEPTH)


def are_logs(samples: Matrix) -> bool:
    """Many columns in the range of logged expression: with zeros as cells have, or far from 0."""
    values = stored_values(samples)
    if samples.shape[1] < FEWEST_ASSAYED or not len(values):
        return False
    # Skewed values that are not logged have a tail, in many columns, where a typo has one cell.
    if np.mean(values > GREATEST_LOG) > FEW / 10 and _column_share(samples, GREATEST_LOG) > 3 * FEW:
        return False
    nonzero = np.count_nonzero(values) / (np.prod(samples.shape) - _count_missing(samples))
    return bool(nonzero < 1 - _LEAST_ZEROS or np.median(values) > _LEAST_LOG)


def expected_shares(samples: Matrix, counted: Flags) -> Floats:
    """Each feature's usual share of a row's counts, `(F,)`; NaN for one that is not counted."""
    means = np.where(counted, _trimmed_means(samples).clip(0), np.nan)
    return np.asarray(means / (np.nansum(means) or 1))


def row_totals(samples: Matrix, shares: Floats) -> Floats:
    """Each row's total count `(M,)`, to which a missing cell adds its share, if that is given."""
    if not isinstance(samples, np.ndarray):
        return np.asarray(_zero_filled(samples).sum(1, np.float64))
    if not shares.size:
        return np.asarray(np.nansum(samples, 1))
    is_known = (samples >= 0) & (samples < INFINITE)
    totals = samples.sum(1, where=is_known & np.isfinite(shares))
    known_share = 1 - ~is_known @ np.nan_to_num(shares)
    return np.asarray(totals / known_share.clip(1e-9))


def most_variable(
    samples: Matrix, names: Sequence[str], row_factors: Floats | None, is_logged: bool
) -> NDArray[np.intp]:
    """Choose up to 2,000 columns by the variance of their known cells, after logs.

    Args:
        samples: `(M, F)`.
        names: Those of the features, which break ties.
        row_factors: For counts, what brings each row to one total, `(M,)`.
        is_logged: Whether the values are logs already.

    Returns:
        Their places, in order.
    """
    count, width = samples.shape
    if width <= _MOST_FEATURES:
        return np.arange(width)
    takes_logs = not is_logged and np.mean(stored_values(samples) < 0) <= FEW
    # An offset in proportion to the mean makes the choice the same in any unit.
    offset = 1 if row_factors is not None else (_OFFSET * _column_means(samples)).clip(1e-12)
    known, sums, squares = np.zeros((3, width))
    for rows in row_blocks(count, width):
        block = dense(samples[rows])
        if row_factors is not None:
            block = block * row_factors[rows, None]
        if takes_logs:
            block = np.log(np.where(block < 0, np.nan, block) + offset)
        known += np.isfinite(block).sum(0)
        sums += np.nansum(block, 0)
        squares += np.nansum(np.square(block), 0)
    # The few cells of a feature that is mostly missing may well vary a lot by chance.
    variances = (squares - sums**2 / known.clip(1)) / np.maximum(known - 1, count / 2)
    return np.sort(np.lexsort([names, -variances.round(12)])[:_MOST_FEATURES])


def _column_means(samples: Matrix) -> Floats:
    if not isinstance(samples, np.ndarray):
        return np.asarray(_zero_filled(samples).mean(0, np.float64))
    return np.asarray(np.nansum(samples, 0) / np.isfinite(samples).sum(0).clip(1))


def _trimmed_means(samples: Matrix) -> Floats:
    """Each column's mean without its greatest cell, which may be a typo or a code."""
    if not isinstance(samples, np.ndarray):
        return _column_means(samples)
    trimmed = samples.copy()
    greatest = np.nan_to_num(samples, nan=-np.inf).argmax(0)
    trimmed[greatest, np.arange(samples.shape[1])] = np.nan
    return _column_means(trimmed)


def _zero_filled(samples: sparse.csr_array) -> sparse.csr_array:
    """With 0 for NaN, which is the likeliest value of any cell of a sparse matrix."""
    if not np.isnan(samples.data).any():
        return samples
    parts = (np.nan_to_num(samples.data), samples.indices, samples.indptr)
    return sparse.csr_array(parts, samples.shape)


def _column_share(samples: Matrix, limit: float) -> float:
    """The share of the columns that have more than one value above `limit`."""
    return float(np.mean((samples > limit).sum(0) > 1))


def _count_missing(samples: Matrix) -> int:
    return int(np.isnan(samples).sum()) if isinstance(samples, np.ndarray) else 0
