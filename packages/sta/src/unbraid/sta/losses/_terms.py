"""The terms of the objective. Unless it says otherwise, each gives one value per clip, in nats."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional

from unbraid.shared.processes import batch_sum, local_shard, rows_of
from unbraid.sta.layers._fields import FieldValues

_LEAST_STRETCH = 0.05  # a step that folds the space would have no log


def frame_error(decoded: Tensor, frames: Tensor, deviation: Tensor) -> Tensor:
    """-log Normal(frames; decoded, deviation²), less its constant."""
    error = functional.mse_loss(decoded.to(frames.dtype), frames, reduction="none")
    return error.flatten(1).sum(1) / (2 * deviation**2)


def frame_log_likelihood(decoded: Tensor, frames: Tensor, deviation: Tensor) -> Tensor:
    """log Normal(frames; decoded, deviation²)."""
    constant = frames[0].numel() * (deviation.log() + math.log(2 * math.pi) / 2)
    return -frame_error(decoded, frames, deviation) - constant


def relaxed_spikes(logits: Tensor, temperature: float) -> Tensor:
    """Exact Bernoulli draws that carry the gradient of their relaxation."""
    uniform = local_shard(logits.new_empty(rows_of(logits).total, *logits.shape[1:]).uniform_())
    soft = ((logits + uniform.logit(1e-6)) / temperature).sigmoid()
    hard = (soft > 0.5).to(soft.dtype)
    return hard + (soft - soft.detach())


def spike_log_prior(spikes: Tensor, first_rate: float, switch_rate: float) -> Tensor:
    """log p(y) of `(B, T, ...)` under the Markov prior, or its expectation under such chances."""
    before = spikes[:, :-1]
    after = spikes[:, 1:]
    first = spikes[:, 0] * math.log(first_rate) + (1 - spikes[:, 0]) * math.log1p(-first_rate)
    switch = before * (1 - after) + (1 - before) * after
    later = switch * math.log(switch_rate) + (1 - switch) * math.log1p(-switch_rate)
    return first.flatten(1).sum(1) + later.flatten(1).sum(1)


def spike_kl(logits: Tensor, first_rate: float, switch_rate: float) -> Tensor:
    """KL(q(y) ‖ p(y)) = -H(q) - E_q log p(y), for independent spikes and a Markov prior.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        logits: Of q, `(B, T, ...)`.
        first_rate: The prior's chance of a spike in the first step.
        switch_rate: Its chance that a spike differs from the one before.

    Returns:
        `(B,)`.

    Examples:
        >>> round(abs(float(spike_kl(torch.zeros(1, 4, 3), 0.5, 0.5))), 4)
        0.0
    """
    chance = logits.sigmoid()
    entropy = functional.softplus(logits) - chance * logits
    return -entropy.flatten(1).sum(1) - spike_log_prior(chance, first_rate, switch_rate)


def path_kl(
    start: Normal, path: Tensor, moves: Tensor, values: FieldValues, diffusion: Tensor
) -> Tensor:
    """Σ_t log q(z_t) - log p(z_t) for t ≥ 1, with log q(z_0) at its expectation.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        start: q(z_0).
        path: `(B, T + 1, d)`.
        moves: `(B, T, K, 1 or 2)`.
        values: The fields along the path, before each step.
        diffusion: D, `(K,)`.

    Returns:
        `(B,)`.

    Examples:
        >>> from unbraid.sta.layers import HelmholtzFields
        >>> values = HelmholtzFields(3, 8, 16)(torch.randn(2, 4, 8), torch.arange(4))
        >>> start, moves = Normal(torch.zeros(2, 8), 1), torch.ones(2, 4, 3, 1)
        >>> path_kl(start, torch.randn(2, 5, 8), moves, values, torch.ones(3)).shape
        torch.Size([2])
    """
    size = path.shape[-1]
    expansion = (moves * torch.stack([values.laplacian, values.divergence], -1)).sum((2, 3))
    stretch = size * (1 + expansion / size).clamp_min(_LEAST_STRETCH).log()
    log_q = -start.entropy().sum(-1, keepdim=True) - stretch.cumsum(1)
    variance = 1 + 2 * (moves.abs().mean(-1) * diffusion).sum(-1).cumsum(1)
    log_p = -(path[:, 1:].square().sum(-1) / variance + size * (2 * math.pi * variance).log()) / 2
    result: Tensor = (log_q - log_p).sum(1)
    return result


def divergence_loss(values: FieldValues) -> Tensor:
    """The mean of (∇·r)², a scalar.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        values: The fields at some points, `(..., K)`.

    Returns:
        A scalar.

    Examples:
        >>> from unbraid.sta.layers import HelmholtzFields
        >>> values = HelmholtzFields(3, 8, 16)(torch.randn(2, 4, 8), torch.arange(4))
        >>> divergence_loss(values).ndim
        0
    """
    return values.divergence.square().mean()


def hamilton_jacobi_loss(values: FieldValues, active: Tensor) -> Tensor:
    """The mean of (∂u/∂t + ½‖∇u‖²)² over the samples and fields that are `active`, a scalar.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        values: The fields at some points.
        active: 1 where a field is on, `(..., K)`.

    Returns:
        A scalar.

    Examples:
        >>> from unbraid.sta.layers import HelmholtzFields
        >>> values = HelmholtzFields(3, 8, 16)(torch.randn(2, 4, 8), torch.arange(4))
        >>> hamilton_jacobi_loss(values, torch.ones(2, 4, 3)).ndim
        0
    """
    residual = values.rate + values.gradient.square().sum(-1) / 2
    sums = batch_sum(torch.stack([(residual.square() * active).sum(), active.sum()]))
    return sums[0] / sums[1].clamp_min(1)
