"""Decision trees as arrays."""

import dataclasses

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from unbraid.sta.recipes.behaviour.trees import Trees


@pytest.fixture(scope="module")
def forest():
    features = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    labels = np.array([0, 1, 3])[np.digitize(features[:, 0] + features[:, 1], [-0.5, 0.5])]
    return ExtraTreesClassifier(7, min_samples_leaf=3, random_state=0).fit(features, labels)


def test_the_arrays_vote_as_scikit_learn_does(forest):
    features = np.random.default_rng(1).normal(size=(200, 6)).astype(np.float32)
    found = Trees.of(forest, 4).probabilities(features)
    np.testing.assert_allclose(found[:, [0, 1, 3]], forest.predict_proba(features), atol=1e-3)
    assert not found[:, 2].any()


def test_damaged_trees_that_would_never_end_are_refused(forest):
    trees = Trees.of(forest, 4)
    with pytest.raises(ValueError, match="loop"):
        dataclasses.replace(trees, right=np.zeros_like(trees.right))
