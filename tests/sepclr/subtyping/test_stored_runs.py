"""A run of format 3 keeps the subtypes of its own rule."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.subtyping._stored_runs import definition_of_format_3


def stored(codes, p_value):
    arrays = {
        "codes": codes,
        "subjects": np.arange(len(codes)),
        "judges": np.ones(len(codes), bool),
    }
    arrays |= {"origin": np.zeros(4), "unit": np.array(2.0), "p_value": np.array(p_value)}
    return definition_of_format_3(arrays, {"step": 4}, seed=0)


def test_its_patients_are_cut_by_plain_k_means_from_the_largest_cluster_down():
    kinds = np.repeat([0, 1, 2], [20, 40, 30])
    codes = np.random.default_rng(0).normal(size=(90, 4)) + 12 * np.eye(4)[kinds]
    definition = stored(codes, 1e-6)
    assert definition.chosen.classifier.labels(codes).tolist() == [[2, 0, 1][k] for k in kinds]
    directions = codes / np.sqrt(np.square(codes).sum(1, keepdims=True) + 8 * 2**2)
    expected = KMeans(5, n_init=10, random_state=0).fit_predict(directions)
    assert adjusted_rand_score(expected, definition.cuts.cut(5).classifier.labels(codes)) == 1
    assert stored(codes, 0.5).chosen is None
