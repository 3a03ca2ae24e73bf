"""The alternatives to k-JEM, and the baselines."""

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.distributions import Normal, kl_divergence
from torch.nn import functional
from torch.testing import assert_close

from unbraid import sepclr
from unbraid.sepclr import losses
from unbraid.sepclr.recipes.rivals.ablations import (
    KernelPenalty,
    TotalCorrelation,
    VariationalBound,
    info_nce,
)

TARGET = torch.tensor([0, 1, 1, 0, 1, 0, 1]).bool()


def codes(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def kernel(a):
    return rbf_kernel(a.detach().numpy(), gamma=1)  # τ = 0.5


def test_kernel_penalties_equal_their_definitions():
    c, s = codes(7, 3), codes(7, 2)
    kc, ks, t = kernel(c), kernel(s), TARGET.numpy()
    joint = np.log((kc * ks).mean(1)).mean()
    wanted = {
        "kjem": joint,
        "kmi": joint - np.log(kc.mean(1)).mean() - np.log(ks.mean(1)).mean(),
        "mmd": kc[t][:, t].mean() + kc[~t][:, ~t].mean() - 2 * kc[t][:, ~t].mean(),
    }
    actual = {kind: KernelPenalty(kind, 0.5)(c, s, TARGET).value.item() for kind in ("kmi", "mmd")}
    actual["kjem"] = losses.joint_entropy(c, s, 0.5).item()
    assert actual == pytest.approx(wanted)


@pytest.mark.parametrize("direction", ["c-to-s", "s-to-c"])
@pytest.mark.parametrize("kind", ["club", "vub", "l1out"])
def test_variational_bounds_equal_their_definitions(kind, direction):
    c, s, bound = codes(7, 3), codes(7, 2), VariationalBound(kind, direction, 3, 2).double()
    x, y = (c, s) if direction == "c-to-s" else (s, c)
    mean, raw = bound.critics[direction](x).chunk(2, 1)
    q = [Normal(m, (r.tanh() / 2).exp()) for m, r in zip(mean, raw, strict=True)]

    def term(i):
        own = q[i].log_prob(y[i]).sum()
        if kind == "club":
            return own - q[i].log_prob(y).sum(1).mean()
        if kind == "vub":
            return kl_divergence(q[i], Normal(0.0, 1.0)).sum()
        return (
            own
            - torch.stack([q[j].log_prob(y[i]).sum().exp() for j in range(7) if j != i])
            .mean()
            .log()
        )

    assert_close(bound(c, s, TARGET).value, torch.stack([term(i) for i in range(7)]).mean())


CRITICS = [
    lambda: TotalCorrelation(2, 2),
    *(lambda k=k: VariationalBound(k, "both", 2, 2) for k in ("club", "l1out")),
]


@pytest.mark.parametrize("make", CRITICS, ids=["tc", "club", "l1out"])
def test_a_critic_learns_apart_from_the_codes_and_finds_dependence(make):
    def trained(shared):
        penalty = make()
        optimiser = torch.optim.Adam(penalty.parameters(), 5e-3)
        for _ in range(200):
            c = torch.randn(128, 2, requires_grad=True)
            critic = penalty(c, shared * c + 0.5 * torch.randn(128, 2), None).critic
            optimiser.zero_grad()
            critic.backward()
            optimiser.step()
        assert c.grad is None
        value = penalty(c, shared * c + 0.5 * torch.randn(128, 2), None).value
        gradients = torch.autograd.grad(value, [c, *penalty.parameters()], allow_unused=True)
        assert [g is not None for g in gradients] == [True] + [False] * (len(gradients) - 1)
        return value.item()

    assert abs(trained(0)) < 0.2
    assert trained(1) > 0.7


def test_the_baselines_losses():
    u = functional.normalize(codes(2, 7, 3), dim=-1)
    flat = u[:, ~TARGET].flatten(0, 1)
    logits = (flat @ flat.T / 0.5).fill_diagonal_(-torch.inf)
    assert_close(
        info_nce(u, 0.5, rows=~TARGET),
        functional.cross_entropy(logits, torch.arange(6).roll(3)),
    )
    flat, labels = u.flatten(0, 1), TARGET.repeat(2)
    odds = (flat @ flat.T / 0.5).fill_diagonal_(-torch.inf).log_softmax(1)
    each = [-odds[i, (labels == labels[i]) & (torch.arange(14) != i)].mean() for i in range(14)]
    assert_close(info_nce(u, 0.5, labels=TARGET), torch.stack(each).mean())


@pytest.mark.parametrize(
    "changes",
    [
        *(
            {"independence": name}
            for name in ("kjem", "none", "kmi", "mmd", "tc", "club", "vub", "l1out")
        ),
        {"objective": "simclr"},
        {"objective": "simclr-supcon"},
        {"positives": 3},
    ],
    ids=lambda changes: str(*changes.values()),
)
@pytest.mark.usefixtures("no_report")
def test_each_variant_lowers_its_loss(cohort_table, tmp_path, changes):
    model = sepclr.train(
        cohort_table(subtype=5), tmp_path, preset="table", steps=60, score=False, **changes
    )
    losses = [row["val_loss"] for row in model.run.history() if "val_loss" in row]
    assert losses[-1] < losses[0] - 0.5
