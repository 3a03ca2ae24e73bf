"""The likeliest sequence of states, when every switch has a cost."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unbraid.sta.following import Floats

States = NDArray[np.intp]

REST = -1
"""The state of a pair in which nothing moves."""


def viterbi(scores: Floats, cost: float) -> States:
    """The states `(n,)` with the greatest sum of `scores` `(n, K)`, less `cost` for each switch."""
    totals = np.empty(scores.shape)
    total = np.zeros(scores.shape[1])
    for row, kept in zip(scores, totals, strict=True):
        total = np.add(np.maximum(total, max(total.tolist()) - cost), row, out=kept)
    best = totals.argmax(1).tolist()
    stays = (totals >= totals.max(1, keepdims=True) - cost).tolist()
    states, state = np.empty(len(scores), np.intp), best[-1]
    for place in reversed(range(len(scores))):
        states[place] = state = state if stays[place][state] else best[place]
    return states


def each_viterbi(scores: Floats, lengths: Sequence[int], cost: float) -> States:
    """`viterbi` of several sequences that lie end to end."""
    return np.concatenate([viterbi(s, cost) for s in np.split(scores, np.cumsum(lengths)[:-1])])


def marginals(scores: Floats, cost: float) -> Floats:
    """Each state's probability `(n, K)` under the same model, by the forward-backward method."""
    chances, switch = (
        np.exp(scores - scores.max(1, keepdims=True)) + 1e-100,
        np.exp(-min(cost, 200)),
    )

    def sweep(rows: Floats) -> Floats:
        beliefs, belief = np.empty(rows.shape), np.ones(rows.shape[1])
        for row, kept in zip(rows, beliefs, strict=True):
            kept[:] = belief
            belief = belief * row
            belief = belief * ((1 - switch) / belief.sum()) + switch
        return beliefs

    joint = np.log(sweep(chances)) + np.log(chances) + np.log(sweep(chances[::-1])[::-1])
    joint = np.exp(joint - joint.max(1, keepdims=True))
    return np.asarray(joint / joint.sum(1, keepdims=True))


def runs(states: States) -> tuple[States, States]:
    """The state and the length of each unbroken run."""
    starts = np.flatnonzero(np.diff(states, prepend=states[0] - 1))
    return states[starts], np.diff(starts, append=len(states))
