"""The cues of a track."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from unbraid.sta.recipes.behaviour.cues import smooth, spread_points


@pytest.mark.parametrize("shape", [(200, 5, 3), (200,), (3, 7), (1, 2)])
@pytest.mark.parametrize("seconds", [0.001, 0.03, 0.4])
def test_cues_are_smoothed_as_scipy_does_it(shape, seconds):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    found = smooth(values.astype(float), 20 * seconds)
    wanted = ndimage.gaussian_filter1d(values.astype(float), 20 * seconds, 0)
    np.testing.assert_allclose(found, wanted, atol=1e-12)


def skeleton_of(points):
    return SimpleNamespace(points=np.tile(points, (5, 1, 1)))


@pytest.mark.parametrize("social", [False, True])
def test_all_of_cocos_points_describe_the_posture(social):
    points = np.random.default_rng(0).normal(size=(17, 2))
    assert spread_points(skeleton_of(points), social).tolist() == list(range(17))


def test_many_points_are_thinned_over_both_sides_in_any_order():
    random = np.random.default_rng(0)
    left = random.uniform((0, 0.1), (1, 0.3), (24, 2))
    right = left * (1, -1) + random.normal(0, 0.003, left.shape)
    points = np.stack([left, right], 1).reshape(48, 2)  # every other point is on one side
    chosen = spread_points(skeleton_of(points), social=False)
    assert len(chosen) == 24
    assert 9 <= (points[chosen, 1] > 0).sum() <= 15
    order = random.permutation(48)
    assert set(order[spread_points(skeleton_of(points[order]), social=False)]) == set(chosen)
