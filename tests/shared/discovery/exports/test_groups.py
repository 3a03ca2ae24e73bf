import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score, pairwise_distances, silhouette_score

from unbraid.shared.discovery.exports._groups import group_vectors, silhouette


def test_groups_are_the_kinds_though_each_object_is_seen_many_times():
    random, kinds = np.random.default_rng(0), np.arange(30).repeat(6) % 3
    objects = random.normal(size=(3, 64))[kinds] + 0.8 * random.normal(size=(30, 64)).repeat(6, 0)
    vectors = objects + 0.1 * random.normal(size=objects.shape)
    groups = group_vectors((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f"))
    assert normalized_mutual_info_score(kinds, groups) == pytest.approx(1)


def test_the_silhouette_is_scikit_learns():
    random = np.random.default_rng(0)
    groups = np.r_[random.integers(3, size=40), 3]  # the last group has one member
    distances = pairwise_distances(random.normal(size=(41, 5)) + groups[:, None])
    wanted = silhouette_score(distances, groups, metric="precomputed")
    assert silhouette(distances, groups) == pytest.approx(wanted)
