"""Latent matching scores (Lachapelle et al. 2023), in points from 0 to 100."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.shared.errors import InputError

LEAST_IMAGES = 20
"""With fewer, a score would be mostly noise."""
MOST_REGROUPED = 8
"""Regrouping tries every way to deal the latents, so it takes no more than this."""

_TREE_DEPTH = 10  # as in the paper

Block = tuple[int, ...]
"""The columns of one block."""


def spearman_matching(truth: ArrayLike, latents: ArrayLike) -> float:
    """The mean |Spearman correlation| under the best assignment of columns.

    Args:
        truth: `(M, D)`.
        latents: `(M, E)`.

    Returns:
        The score, in points out of 100.
    """
    from scipy.stats import rankdata

    true_ranks, ranks = (rankdata(values, axis=0) for values in _checked(truth, latents))
    correlations = _standardised(true_ranks).T @ _standardised(ranks) / len(ranks)
    return _best_assignment(np.abs(correlations))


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

    y, x = _checked(truth, latents)
    blocks = blocks or true_blocks
    if y.shape != (len(x), sum(true_blocks)) or x.shape[1:] != (sum(blocks),):
        raise InputError(f"The blocks must add up to the columns of {y.shape} and of {x.shape}.")
    if regroup and x.shape[1] > MOST_REGROUPED:
        raise InputError(f"Regrouping tries every way, and takes up to {MOST_REGROUPED} latents.")
    half = len(x) // 2

    @functools.cache
    def held_out_r2(true_block: Block, block: Block) -> float:
        tree = DecisionTreeRegressor(max_depth=_TREE_DEPTH, random_state=0)
        predicted = tree.fit(x[:half, block], y[:half, true_block]).predict(x[half:, block])
        return max(float(r2_score(y[half:, true_block], predicted)), 0.0)

    true_grouping = next(_groupings(tuple(range(y.shape[1])), true_blocks))
    groupings = _groupings(tuple(range(x.shape[1])), blocks)
    scores = []
    for grouping in groupings if regroup else [next(groupings)]:
        table = [[held_out_r2(true, block) for block in grouping] for true in true_grouping]
        scores.append(_best_assignment(table))
    return max(scores)


def _checked(truth: ArrayLike, latents: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    count = len(np.asarray(latents))
    if count < LEAST_IMAGES:
        raise InputError(f"Matching latents takes at least {LEAST_IMAGES} images, not {count}.")
    return np.asarray(truth), np.asarray(latents)


def _standardised(columns: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray((columns - columns.mean(0)) / columns.std(0).clip(1e-12))


def _groupings(columns: Block, sizes: Sequence[int]) -> Iterator[list[Block]]:
    """Every way to deal `columns` into blocks of `sizes`. The one in order comes first."""
    if not sizes:
        yield []
        return
    for block in itertools.combinations(columns, sizes[0]):
        others = tuple(column for column in columns if column not in block)
        for rest in _groupings(others, sizes[1:]):
            yield [block, *rest]


def _best_assignment(scores: ArrayLike) -> float:
    """The mean score of the true factors, in points. One that is left without a match scores 0."""
    from scipy.optimize import linear_sum_assignment

    table = np.asarray(scores)
    return float(100 * table[linear_sum_assignment(table, maximize=True)].sum() / len(table))
