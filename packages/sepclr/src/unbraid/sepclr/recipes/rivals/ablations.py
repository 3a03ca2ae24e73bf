"""The paper's ablations: SimCLR and SupCon in place of its loss, and alternatives to k-JEM.

Each alternative maps one view of c, of s°, and `is_target` to a `Penalty`. Those with a critic
train it in the same backward pass: the encoders' term sees the critic frozen, and the critic's
sees the codes so.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.losses import Criterion, joint_entropy
from unbraid.shared.losses import Losses, weighted_sum
from unbraid.shared.ops import kernel_log_density
from unbraid.shared.training import seeded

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
    """`kmi`, which is k-JEM less its two marginals; or `mmd` between the groups' c."""

    def __init__(self, kind: Literal["kmi", "mmd"], tau: float) -> None:
        super().__init__()
        self.kind = kind
        self.tau = tau

    def forward(self, c: Tensor, s: Tensor, is_target: Tensor) -> Penalty:
        """Penalise one view."""
        if self.kind == "mmd":
            targets = is_target.to(c.dtype)
            signs = targets / targets.sum() - (1 - targets) / (1 - targets).sum()
            norms = c.square().sum(1)
            value = signs @ ((c @ c.T - (norms[:, None] + norms) / 2) / self.tau).exp() @ signs
        else:
            value = joint_entropy(c, s, self.tau)
            value = value - sum(kernel_log_density(u, tau=self.tau).mean() for u in (c, s))
        return Penalty(value, value.new_zeros(()))


class TotalCorrelation(nn.Module):
    """The log odds that a discriminator gives to (c, s) being one sample's, not two samples'."""

    def __init__(self, common_dim: int, salient_dim: int) -> None:
        super().__init__()
        self.critic = _critic(common_dim + salient_dim, 1)

    def forward(self, c: Tensor, s: Tensor, is_target: Tensor) -> Penalty:
        """Penalise one view."""
        odds, critic = self.judge(c, s)
        return Penalty(odds.mean(), critic)

    def judge(self, c: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's log odds `(B, 1)`, and the discriminator's loss."""
        joint = torch.cat([c, s], 1)
        shuffled = torch.cat([c, s[torch.randperm(len(s), device=s.device)]], 1)
        real = self.critic(joint.detach())
        fake = self.critic(shuffled.detach())
        critic = (functional.softplus(-real) + functional.softplus(fake)).mean() / 2
        return _frozen(self.critic, joint), critic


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
        values = []
        critics = []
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
        # log_q[i, j] is the log density of y_j given x_i.
        log_q = (mean * precision) @ y.T - (precision @ y.square().T + offset) / 2
        if self.kind == "club":
            return log_q.diagonal().mean() - log_q.mean()
        others = log_q.masked_fill(torch.eye(len(y), dtype=torch.bool, device=y.device), -math.inf)
        return (log_q.diagonal() - others.logsumexp(0)).mean() + math.log(len(y) - 1)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The log variance is kept in -1..1, or the background's s° = 0 would drive it to -∞."""
    mean, raw = outputs.chunk(2, 1)
    return mean, raw.tanh()


def info_nce(
    u: Tensor, tau: float, *, labels: Tensor | None = None, rows: Tensor | None = None
) -> Tensor:
    """The baselines' loss on unit codes `(V, B, D)`, among `rows`.

    It is SimCLR's, whose positives are a sample's other views, or with `labels` SupCon's (Khosla et
    al. 2020), whose positives are all the other views that have the same label.

    Returns:
        A scalar.
    """
    views, count, _ = u.shape
    flat = u.flatten(0, 1)
    labels = (torch.arange(count, device=u.device) if labels is None else labels).repeat(views)
    rows = (u.new_ones(count, dtype=torch.bool) if rows is None else rows).repeat(views)
    others = rows & ~torch.eye(len(flat), dtype=torch.bool, device=u.device)
    logits = flat @ flat.T / tau
    log_odds = logits - logits.masked_fill(~others, -math.inf).logsumexp(1, keepdim=True)
    positive = (labels[:, None] == labels) & others
    each = (log_odds * positive).sum(1) / positive.sum(1).clamp_min(1)
    return -(each * rows).sum() / rows.sum().clamp_min(1)


class AblatedCriterion(Criterion):
    """The `original` loss with the config's term in place of k-JEM, or its baseline instead."""

    def __init__(self, original: Criterion, config: SepCLRConfig) -> None:
        super().__init__(tau=original.tau, categorical=original.categorical)
        self.objective = config.objective
        self.term = config.independence
        self.weights = original.weights | {self.term: config.independence_weight}
        dims = (config.common_dim, len(self.categorical) or config.salient_dim)
        self.penalty: nn.Module
        with seeded(config.seed):
            match self.term if self.objective == "sepclr" else None:
                case "kmi" | "mmd" as kernel:
                    self.penalty = KernelPenalty(kernel, config.tau)
                case "club" | "vub" | "l1out" as bound:
                    self.penalty = VariationalBound(bound, config.direction, *dims)
                case "tc":
                    self.penalty = TotalCorrelation(*dims)

    def forward(
        self, c: Tensor, s: Tensor, is_target: Tensor, attributes: Tensor | None = None
    ) -> Losses:
        """As `Criterion.forward`."""
        if self.objective == "sepclr":
            return super().forward(c, s, is_target, attributes)
        if self.objective == "simclr":
            return weighted_sum({"simclr": info_nce(c, self.tau)}, {})
        supcon = info_nce(functional.normalize(s, dim=-1), self.tau, labels=is_target)
        return weighted_sum(
            {"simclr": info_nce(c, self.tau, rows=~is_target), "supcon": supcon}, {}
        )

    def _independence(self, c: Tensor, s: Tensor, is_target: Tensor) -> dict[str, Tensor]:
        penalties = [self.penalty(*views, is_target) for views in zip(c, s, strict=True)]
        value, critic = (torch.stack(parts).mean() for parts in zip(*penalties, strict=True))
        if isinstance(self.penalty, KernelPenalty):
            return {self.term: value}
        return {self.term: value, "critic": critic}
