"""The forward-backward method."""

import itertools

import numpy as np
import pytest

from unbraid.sta.recipes.behaviour.markov import posterior
from unbraid.sta.recipes.behaviour.stored_runs import viterbi


def test_paths_agree_with_an_enumeration():
    scores, paths = (
        np.random.default_rng(0).normal(size=(6, 3)),
        [*itertools.product(range(3), repeat=6)],
    )
    worth = np.array(
        [scores[range(6), p].sum() - 0.7 * np.count_nonzero(np.diff(p)) for p in paths]
    )
    assert tuple(viterbi(scores, 0.7)) == paths[worth.argmax()]
    wanted = np.tensordot(np.exp(worth) / np.exp(worth).sum(), np.eye(3)[paths], 1)
    chain = np.exp(-0.7 * (1 - np.eye(3)))
    found = posterior(np.vstack([scores, scores[:4]]), chain / chain.sum(1), [6, 4])
    np.testing.assert_allclose(found.states[:6], wanted, atol=1e-9)
    assert found.switches.sum() == pytest.approx(5 + 3)
    total = np.exp(worth).sum() / 3 / chain[0].sum() ** 5
    assert posterior(scores, chain / chain.sum(1)).log_likelihood == pytest.approx(np.log(total))


@pytest.mark.parametrize("count", [501, 529, 700])
def test_a_long_sequence_in_blocks_has_the_posterior_of_the_whole(count):
    random = np.random.default_rng(0)
    scores, chain = (
        3 * random.normal(size=(count, 4)),
        random.dirichlet([0.3] * 4, 4) + 9 * np.eye(4),
    )
    scores[200:300, 1:] -= 400
    blocks, twice = posterior(scores, chain / 10), np.vstack([scores, scores])
    whole = posterior(twice, chain / 10, [count, count])  # several sequences are never cut
    np.testing.assert_allclose(blocks.states, whole.states[:count], atol=1e-9)
    np.testing.assert_allclose(blocks.switches, whole.switches / 2, atol=1e-7)
    assert blocks.log_likelihood == pytest.approx(whole.log_likelihood / 2)
