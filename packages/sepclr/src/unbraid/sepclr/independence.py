"""Terms that keep the common and the salient code apart: k-JEM and its alternatives.

Each maps one view of c, of s°, and `is_target` to a `Penalty`. Those with a critic train it in the
same backward pass: the encoders' term sees the critic frozen, and the critic's sees the codes so.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from unbraid.sepclr.losses import joint_entropy
from unbraid.shared.ops import kernel_log_density

__all__ = ["KernelPenalty", "Penalty", "TotalCorrelation", "VariationalBound"]

_HIDDEN = 128


class Penalty(NamedTuple):
    """The encoders' term, and the loss of the critic behind it (zero if there is none)."""

    value: Tensor
    critic: Tensor


def _critic(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.LeakyReLU(), nn.Linear(_HIDDEN, outputs))


def _frozen(module: nn.Module, inputs: Tensor) -> Tensor:
    weights = {name: value.detach() for name, value in module.named_parameters()}
    outputs: Tensor = functional_call(module, weights, inputs)
    return outputs


class KernelPenalty(nn.Module):
    """`kjem`; `kmi`, which is k-JEM less its two marginals; or `mmd` between the groups' c."""

    def __init__(self, kind: Literal["kjem", "kmi", "mmd"], tau: float) -> None:
        super().__init__()
        self.kind, self.tau = kind, tau

    def forward(self, c: Tensor, s: Tensor, is_target: Tensor) -> Penalty:
        """Penalise one view."""
        if self.kind == "mmd":
            signs = is_target / is_target.sum().to(c) - ~is_target / (~is_target).sum().to(c)
            norms = c.square().sum(1)
            value = signs @ ((c @ c.T - (norms[:, None] + norms) / 2) / self.tau).exp() @ signs
        else:
            value = joint_entropy(c, s, self.tau)
        if self.kind == "kmi":
            value = value - sum(kernel_log_density(u, tau=self.tau).mean() for u in (c, s))
        return Penalty(value, value.new_zeros(()))


class TotalCorrelation(nn.Module):
    """The log odds that a discriminator gives to (c, s) being one sample's, not two samples'."""

    def __init__(self, common_dim: int, salient_dim: int) -> None:
        super().__init__()
        self.critic = _critic(common_dim + salient_dim, 1)

    def forward(self, c: Tensor, s: Tensor, is_target: Tensor) -> Penalty:
        """Penalise one view."""
        joint = torch.cat([c, s], 1)
        shuffled = torch.cat([c, s[torch.randperm(len(s), device=s.device)]], 1)
        real, fake = self.critic(joint.detach()), self.critic(shuffled.detach())
        critic = (functional.softplus(-real) + functional.softplus(fake)).mean() / 2
        return Penalty(_frozen(self.critic, joint).mean(), critic)


class VariationalBound(nn.Module):
    """An upper bound on I(x; y) from a learned Gaussian q(y | x) (Cheng et al. 2020).

        club  = mean_i [log q(y_i | x_i) - mean_j log q(y_j | x_i)]
        vub   = mean_i KL(q(y | x_i) ‖ N(0, I))
        l1out = mean_i [log q(y_i | x_i) - log mean_{j≠i} q(y_i | x_j)]

    `direction` says whether x is c or s; `both` averages the two.
    """

    def __init__(
        self,
        kind: Literal["club", "vub", "l1out"],
        direction: Literal["c-to-s", "s-to-c", "both"],
        common_dim: int,
        salient_dim: int,
    ) -> None:
        super().__init__()
        self.kind = kind
        sizes = {"c-to-s": (common_dim, 2 * salient_dim), "s-to-c": (salient_dim, 2 * common_dim)}
        self.critics = nn.ModuleDict(
            {name: _critic(*size) for name, size in sizes.items() if direction in (name, "both")}
        )

    def forward(self, c: Tensor, s: Tensor, is_target: Tensor) -> Penalty:
        """Penalise one view."""
        values, critics = [], []
        for name, critic in self.critics.items():
            x, y = (c, s) if name == "c-to-s" else (s, c)
            mean, log_var = _gaussian(critic(x.detach()))
            critics.append(
                ((y.detach() - mean).square() / log_var.exp() + log_var).sum(1).mean() / 2
            )
            values.append(self._bound(*_gaussian(_frozen(critic, x)), y))
        return Penalty(torch.stack(values).mean(), torch.stack(critics).mean())

    def _bound(self, mean: Tensor, log_var: Tensor, y: Tensor) -> Tensor:
        if self.kind == "vub":
            return (mean.square() + log_var.exp() - 1 - log_var).sum(1).mean() / 2
        precision = (-log_var).exp()
        offset = (mean.square() * precision + log_var).sum(1, keepdim=True)
        log_q = (mean * precision) @ y.T - (
            precision @ y.square().T + offset
        ) / 2  # [i, j]: y_j | x_i
        if self.kind == "club":
            return log_q.diagonal().mean() - log_q.mean()
        others = log_q.masked_fill(torch.eye(len(y), dtype=torch.bool, device=y.device), -math.inf)
        return (log_q.diagonal() - others.logsumexp(0)).mean() + math.log(len(y) - 1)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The log variance is kept in -1..1, or the background's s° = 0 would drive it to -∞."""
    mean, raw = outputs.chunk(2, 1)
    return mean, raw.tanh()
