"""Latent matching scores (Lachapelle et al. 2023), in points from 0 to 100."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.shared.errors import InputError

_DEPTH, _LEAST_ROWS = 10, 20
_MOST_REGROUPED = 8

Block = tuple[int, ...]


def spearman_matching(truth: ArrayLike, latents: ArrayLike) -> float:
    """The mean |Spearman correlation| under the best assignment of columns.

    Args:
        truth: `(M, D)`.
        latents: `(M, E)`.

    Returns:
        The score, in points out of 100.
    """
    from scipy.stats import rankdata

    a, b = (rankdata(x, axis=0) for x in _enough(truth, latents))
    a, b = ((x - x.mean(0)) / x.std(0).clip(1e-12) for x in (a, b))
    return _best(np.abs(a.T @ b) / len(a))


def block_matching(
    truth: ArrayLike,
    latents: ArrayLike,
    true_blocks: Sequence[int],
    blocks: Sequence[int] | None = None,
    *,
    regroup: bool = False,
) -> float:
    """The mean R² of each true block from a block of latents, under the best assignment.

    A regression tree of depth 10 is fitted on the first half of the rows and scored on the second.

    Args:
        truth: `(M, D)`, cut into runs of columns of the sizes `true_blocks`.
        latents: `(M, E)`, cut by `blocks`, which by default are the same.
        true_blocks: See `truth`.
        blocks: See `latents`.
        regroup: Try every way to deal the latents into such blocks, for a model that has none.

    Returns:
        The score, in points out of 100.
    """
    from sklearn.metrics import r2_score
    from sklearn.tree import DecisionTreeRegressor

    (y, x), blocks = _enough(truth, latents), blocks or true_blocks
    if y.shape != (len(x), sum(true_blocks)) or x.shape[1:] != (sum(blocks),):
        raise InputError(f"The blocks must add up to the columns of {y.shape} and of {x.shape}.")
    if regroup and x.shape[1] > _MOST_REGROUPED:
        raise InputError(f"Regrouping tries every way, and takes up to {_MOST_REGROUPED} latents.")
    half = len(x) // 2

    @functools.cache
    def fit(true: Block, given: Block) -> float:
        tree = DecisionTreeRegressor(max_depth=_DEPTH, random_state=0)
        guess = tree.fit(x[:half, given], y[:half, true]).predict(x[half:, given])
        return max(float(r2_score(y[half:, true], guess)), 0.0)

    wanted = next(_groupings(tuple(range(y.shape[1])), true_blocks))
    groupings = itertools.islice(
        _groupings(tuple(range(x.shape[1])), blocks), None if regroup else 1
    )
    return max(_best([[fit(t, g) for g in grouping] for t in wanted]) for grouping in groupings)


def _enough(truth: ArrayLike, latents: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    y, x = np.asarray(truth), np.asarray(latents)
    if len(x) < _LEAST_ROWS:
        raise InputError(f"Matching latents takes at least {_LEAST_ROWS} images, not {len(x)}.")
    return y, x


def _groupings(columns: Block, sizes: Sequence[int]) -> Iterator[list[Block]]:
    """The one with the columns in order comes first."""
    if not sizes:
        yield []
        return
    for block in itertools.combinations(columns, sizes[0]):
        for rest in _groupings(tuple(c for c in columns if c not in block), sizes[1:]):
            yield [block, *rest]


def _best(scores: ArrayLike) -> float:
    """A true factor that is left without a match scores 0."""
    from scipy.optimize import linear_sum_assignment

    table = np.asarray(scores)
    return float(100 * table[linear_sum_assignment(table, maximize=True)].sum() / len(table))
