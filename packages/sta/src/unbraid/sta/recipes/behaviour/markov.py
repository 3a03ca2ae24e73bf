"""Hidden Markov chains: the forward-backward method, and the transitions that it learns."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sta.following import Floats

States = NDArray[np.intp]

_LONG = 500  # moments; a longer sequence is cut into blocks, which are worked on side by side
_MOST_STATES = 40  # joining blocks costs K³ a moment, which beyond this outweighs the gain
_LEAST_LIKELIHOOD = 1e-100  # keeps every state possible, so that no sum is 0
_PRIOR_SWITCHES = 0.1  # of each kind, so that no transition is impossible


class Posterior(NamedTuple):
    """What the forward-backward method gives."""

    states: Floats
    """The probability of each state at each moment, `(n, K)`."""
    switches: Floats
    """The expected count of each transition, `(K, K)`."""
    log_likelihood: float


def posterior(scores: Floats, transitions: Floats, lengths: Sequence[int] = ()) -> Posterior:
    """Run the forward-backward method, from a uniform first state.

    Args:
        scores: The log likelihood of each state at each moment, `(n, K)`.
        transitions: The chance of each next state, `(K, K)`.
        lengths: Those of several sequences that lie end to end. By default there is one.

    Returns:
        The states' probabilities, the expected transitions and the log likelihood.
    """
    count = len(transitions)
    sizes = np.array(lengths or [len(scores)])
    in_blocks = len(sizes) == 1 and len(scores) > _LONG and count <= _MOST_STATES
    if in_blocks:
        starts = np.arange(0, len(scores), math.isqrt(len(scores)))
        sizes = np.diff(starts, append=len(scores))

    # Sequences are padded to one length with likelihoods of 1, and laid out as (T, B, K).
    real = np.arange(sizes.max()) < sizes[:, None]
    peaks = scores.max(1, keepdims=True)
    likelihoods = np.ones((*real.shape, count))
    likelihoods[real] = np.exp(scores - peaks) + _LEAST_LIKELIHOOD
    likelihoods = np.ascontiguousarray(likelihoods.swapaxes(0, 1))

    forward = np.empty_like(likelihoods)
    backward = np.ones_like(likelihoods)
    belief = np.full(likelihoods.shape[1:], 1 / count)
    if in_blocks:
        _join_blocks(likelihoods, transitions, belief, backward[-1])

    totals = np.empty((*likelihoods.shape[:2], 1))
    ones = np.ones((count, 1))
    for likelihood, kept, total in zip(likelihoods, forward, totals, strict=True):
        np.multiply(belief, likelihood, out=kept)
        np.matmul(kept, ones, out=total)  # quicker than `sum` on rows this short
        kept /= total
        belief = kept @ transitions
    likelihoods /= totals
    backward[-1] /= (forward[-1] * backward[-1]).sum(1, keepdims=True)
    for moment in range(len(likelihoods) - 1, 0, -1):
        backward[moment - 1] = (likelihoods[moment] * backward[moment]) @ transitions.T

    future = likelihoods * backward
    switches = np.tensordot(forward[:-1], future[1:] * real.T[1:, :, None], ((0, 1), (0, 1)))
    if in_blocks:
        switches += forward[-1, :-1].T @ future[0, 1:]
    return Posterior(
        states=(forward * backward).swapaxes(0, 1)[real],
        switches=transitions * switches,
        log_likelihood=float(np.log(totals[real.T]).sum() + peaks.sum()),
    )


def _join_blocks(likelihoods: Floats, transitions: Floats, first: Floats, last: Floats) -> None:
    """Fill in the forward message into each block, and the backward message at its end.

    Args:
        likelihoods: The blocks of one sequence, `(T, B, K)`.
        transitions: `(K, K)`.
        first: The belief at each block's first moment, `(B, K)`. Only row 0 is set beforehand.
        last: The backward message at each block's last moment, `(B, K)`. The last row is set.
    """
    count = len(transitions)
    # From each state of a block's first moment to each of its last, `(B, K, K)`.
    through = likelihoods[0, :, None] * np.eye(count)
    for likelihood in likelihoods[1:]:
        through = (through.reshape(-1, count) @ transitions).reshape(through.shape)
        through *= (likelihood / np.einsum("bij,bj->b", through, likelihood)[:, None])[:, None]
    for block in range(1, len(first)):
        belief = first[block - 1] @ through[block - 1] @ transitions
        first[block] = belief / belief.sum()
        message = transitions @ (through[-block] @ last[-block])
        last[-block - 1] = message / message.sum()


def sticky(count: int, moments: float) -> Floats:
    """Transitions `(K, K)` under which a state is drawn anew about once in so many `moments`."""
    change = 1 / max(moments, 2)
    return np.asarray((1 - change) * np.eye(count) + change / count)


def learned_transitions(switches: Floats, fps: float) -> Floats:
    """The M step of the transitions `(K, K)`, with a prior of one second spent in each state."""
    counts = switches + _PRIOR_SWITCHES + fps * np.eye(len(switches))
    return np.asarray(counts / counts.sum(1, keepdims=True))


def runs(states: States) -> tuple[States, States]:
    """The state and the length of each unbroken run."""
    starts = np.flatnonzero(np.diff(states, prepend=states[0] - 1))
    return states[starts], np.diff(starts, append=len(states))
