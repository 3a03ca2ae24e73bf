"""The terms of the loss, against their definitions."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.testing import assert_close

from unbraid.sepclr import Criterion, SepCLRConfig, losses
from unbraid.sepclr.recipes.objective import criterion_of

TARGET = torch.tensor([0, 1, 1, 0, 1, 0, 1]).bool()


def codes(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def kernel(a):
    return rbf_kernel(a.detach().numpy(), gamma=1)  # τ = 0.5


def test_terms_total_and_gradients_match_the_authors(material):
    given = {
        k: torch.from_numpy(v) for k, v in np.load(material / "reference/sepclr_losses.npz").items()
    }
    c1, s1, target = (
        given["c1"].requires_grad_(),
        given["s1"].requires_grad_(),
        given["is_target"].bool(),
    )
    config = SepCLRConfig(
        common_weight=1, salient_weight=3, infoless_weight=5, independence_weight=10
    )
    total, terms = criterion_of(config)(
        torch.stack([c1, given["c2"]]), torch.stack([s1, given["s2"]]), target
    )
    total.backward()
    actual = {name.replace("kjem", "joint_entropy"): value for name, value in terms.items()}
    actual |= {"total": total, "grad_c1": c1.grad, "grad_s1": s1.grad}
    actual["attribute_align"] = losses._attribute_alignment(
        s1[:, 0], given["attribute"], target, categorical=False
    )
    assert len(actual) == 10
    assert_close(actual, {name: given[name] for name in actual}, atol=1e-8, rtol=0)


def test_alignment_with_several_positive_views():
    u = codes(4, 7, 3)
    each = [-np.log(kernel(u[:, i])[0, 1:].mean()) for i in TARGET.nonzero()[:, 0]]
    assert losses.alignment(u, 0.5, TARGET).item() == pytest.approx(np.mean(each))


def test_the_attribute_loss_equals_a_loop_and_passes_over_unknown_values():
    s, a = codes(7, 2).detach(), torch.stack([torch.arange(7) % 2, torch.rand(7)], 1).double()
    a[~TARGET], a[6, 1] = torch.nan, torch.nan
    wanted = []
    for m, (rows, tau) in enumerate([((1, 2, 4, 6), 0.5), ((1, 2, 4), 0.025)]):
        pairs = [
            (a[i, m] == a[j, m] if m == 0 else (-((a[i, m] - a[j, m]) ** 2) / 0.05).exp())
            * (s[i, m] - s[j, m]) ** 2
            for i, j in itertools.combinations(rows, 2)
        ]
        spread = np.log((kernel((s[:, m] * TARGET)[:, None]).sum() - 7) / 42)
        wanted.append(
            spread + (np.mean(pairs) + s[~TARGET, m].square().mean().item() / (2 * tau)) / 2
        )
    assert losses.attribute_loss(s, a, [True, False], TARGET, 0.5).item() == pytest.approx(
        np.mean(wanted)
    )


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float32])
@pytest.mark.parametrize("supervised", [False, True])
def test_labels_of_0_and_1_are_as_good_as_booleans(dtype, supervised):
    c, s = codes(2, 7, 3), codes(2, 7, 2)
    criterion = Criterion(categorical=[False, False] if supervised else (), anchor_weight=1)
    attributes = torch.rand(7, 2).double() if supervised else None
    assert_close(criterion(c, s, TARGET.to(dtype), attributes), criterion(c, s, TARGET, attributes))
    assert_close(losses.infoless(s, TARGET.to(dtype), 0.5), losses.infoless(s, TARGET, 0.5))
