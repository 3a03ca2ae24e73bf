import itertools

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from unbraid.shared import InputError, InputWarning, metrics
from unbraid.shared.data import Discs


def copied(slots, width, random):
    """With the slots permuted in each image, and one affine map applied."""
    order = random.random(slots.shape[:2]).argsort(1)[..., None]
    mapped = slots @ random.normal(size=(slots.shape[2], width)) + random.normal(size=width)
    return np.take_along_axis(mapped, order, 1)


@pytest.mark.parametrize(("count", "width", "other"), [(3, 2, 2), (7, 16, 16), (4, 5, 9)])
def test_a_permuted_affine_copy_scores_one_and_noise_scores_chance(count, width, other):
    random = np.random.default_rng(0)
    a = random.normal(size=(300, count, width))
    score, chance = metrics.slot_mcc(a, copied(a, other, random))
    assert score >= 0.99
    assert chance < 0.7
    score, chance = metrics.slot_mcc(a, random.normal(size=(300, count, other)))
    assert score == pytest.approx(chance, abs=0.05)


def test_the_scores_fall_as_noise_is_added():
    random = np.random.default_rng(1)
    a, noise = random.normal(size=(2, 200, 3, 6))
    copies = [copied(a + level * noise, 6, random) for level in (0, 0.3, 0.7, 1.5)]
    for score in (
        lambda *x: metrics.slot_mcc(*x).score,
        metrics.slot_r2,
        metrics.slot_identifiability,
    ):
        assert (np.diff([score(a, b) for b in copies]) < -0.02).all()
    assert metrics.slot_mcc(a, copies[1]).score == pytest.approx(1.09**-0.5, abs=0.01)
    assert metrics.slot_r2(a, copies[1]) == pytest.approx(1 / 1.09, abs=0.02)


def test_masks_find_a_match_that_slot_means_cannot():
    random = np.random.default_rng(2)
    a = random.normal(size=(100, 5, 12))
    a -= a.mean(1, keepdims=True)
    tagged = np.concatenate([a @ random.normal(size=(12, 13)), np.tile(np.eye(5), (100, 1, 1))], 2)
    tagged = np.take_along_axis(tagged, random.random((100, 5)).argsort(1)[..., None], 1)
    masks = np.tile(np.eye(5), (100, 1, 1)), tagged[..., 13:]
    assert metrics.slot_r2(a, tagged[..., :13], masks=masks) > 0.99


def test_absent_slots_spare_slots_and_constant_coordinates_do_not_count():
    random = np.random.default_rng(3)
    a = random.normal(size=(200, 3, 4))
    a[::2, 2] = np.nan
    b = copied(np.concatenate([a, np.full((200, 1, 4), np.nan)], 1), 4, random)
    assert (
        metrics.slot_mcc(np.concatenate([a, a[..., :1] * 0 + 7], 2), torch.tensor(b)).score > 0.99
    )


def test_fixed_prototypes_raise_chance_and_a_leak_lowers_sis():
    random = np.random.default_rng(4)
    a = random.normal(size=(200, 2, 3))
    fixed = 0.1 * a + np.array([[1, 1, 1], [-1, -1, -1]])
    assert metrics.slot_mcc(fixed, fixed).chance > 0.9
    leaky = np.concatenate([a, a[:, ::-1]], 2)
    assert metrics.slot_identifiability(a, a) > 0.9
    assert metrics.slot_identifiability(a, leaky) < 0.1


def test_too_few_images_are_refused_or_warned_of():
    with pytest.raises(InputError, match="too few"):
        metrics.slot_mcc(np.ones((11, 3, 8)), np.ones((11, 3, 8)))
    with pytest.warns(InputWarning, match="are few"):
        metrics.slot_r2(*np.random.default_rng(0).normal(size=(2, 12, 3, 8)))


def test_compositional_contrast_is_zero_only_for_disjoint_pixels():
    slots, weights = torch.randn(2, 3, 4), torch.randn(3, 4, 5)
    apart = metrics.compositional_contrast(lambda s: (s[:, None] @ weights).tanh(), slots)
    assert apart.tolist() == [0, 0]
    shared = metrics.compositional_contrast(lambda s: (s[:, None] @ weights).sum(0), slots)
    norms = weights.norm(dim=1)
    expected = sum(norms[k] @ norms[j] for k, j in itertools.combinations(range(3), 2))
    torch.testing.assert_close(shared, expected.expand(2))


def test_latent_matching_forgives_order_and_warps_but_not_mixing():
    random = np.random.default_rng(5)
    z = random.random((3000, 4))
    assert metrics.spearman_matching(z, np.exp(-3 * z[:, ::-1])) == pytest.approx(100)
    noisy = z[:, :2] + random.normal(0, 0.2, (3000, 2))
    expected = 50 * sum(spearmanr(z[:, i], noisy[:, i]).statistic for i in range(2))
    assert metrics.spearman_matching(z[:, :2], noisy[:, ::-1]) == pytest.approx(expected)

    warped = np.stack([z[:, 2] + z[:, 3], z[:, 3] ** 2, z[:, 1], z[:, 0]], 1)
    assert metrics.block_matching(z, warped, (2, 2)) > 98
    dealt = warped[:, [0, 2, 1, 3]]
    assert metrics.block_matching(z, dealt, (2, 2)) < 60
    assert metrics.block_matching(z, dealt, (2, 2), regroup=True) > 98
    assert metrics.block_matching(z, random.random((3000, 4)), (2, 2)) < 1


@pytest.mark.parametrize("layout", ["scalar", "corner", "independent", "dependent"])
def test_discs_lie_where_their_layout_says(layout):
    discs = Discs(2000, layout)
    (x1, y1), (x2, y2) = discs.centres.movedim(0, -1)
    assert torch.hypot(x1 - x2, y1 - y2).min() >= 0.32 - 1e-6
    assert 0.1 <= discs.centres.min() <= discs.centres.max() <= 0.9
    rule = {
        "scalar": (x1 == 0.25) & (x2 == 0.75) & ((y1 < 0.5) | (y2 <= 0.5)),
        "corner": (y1 >= 0.5) & (y2 >= 0.5),
        "independent": y2.std() > 0.2,
        "dependent": torch.where(
            x1 + y1 >= 1, (x2 <= 0.5) & (y2 >= 0.5), (x2 >= 0.5) & (y2 <= 0.5)
        ),
    }
    assert rule[layout].all()
    inside = int(((discs.centres - 0.5).abs().amax((1, 2)) < 0.34).nonzero()[0])
    places = ((discs.truth(inside).instances == 2).nonzero().flip(1) + 0.5) / 64
    torch.testing.assert_close(places.mean(0), discs.centres[inside, 1], atol=0.005, rtol=0)
    assert len(places) == pytest.approx(np.pi * (0.16 * 64) ** 2, rel=0.03)
