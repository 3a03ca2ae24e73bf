"""The terms of the objective. Unless it says otherwise, each gives one value per clip, in nats."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional

from unbraid.shared.processes import batch_sum, local_shard, rows_of
from unbraid.sta.model import FieldValues

__all__ = [
    "divergence_loss",
    "frame_error",
    "frame_log_likelihood",
    "hamilton_jacobi_loss",
    "path_kl",
    "relaxed_spikes",
    "spike_kl",
    "spike_log_prior",
]

_LEAST_STRETCH = 0.05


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
    return (soft > 0.5) + (soft - soft.detach())


def spike_log_prior(spikes: Tensor, first_rate: float, switch_rate: float) -> Tensor:
    """log p(y) of `(B, T, ...)` under the Markov prior.

    It is linear in each step, so for independent chances it is the expected log prior.
    """
    before, after = spikes[:, :-1], spikes[:, 1:]
    first = spikes[:, 0] * math.log(first_rate) + (1 - spikes[:, 0]) * math.log1p(-first_rate)
    switch = before * (1 - after) + (1 - before) * after
    later = switch * math.log(switch_rate) + (1 - switch) * math.log1p(-switch_rate)
    return first.flatten(1).sum(1) + later.flatten(1).sum(1)


def spike_kl(logits: Tensor, first_rate: float, switch_rate: float) -> Tensor:
    """KL of independent spikes `(B, T, ...)` from the Markov prior, in closed form."""
    chance = logits.sigmoid()
    entropy = functional.softplus(logits) - chance * logits
    return -entropy.flatten(1).sum(1) - spike_log_prior(chance, first_rate, switch_rate)


def path_kl(
    start: Normal, path: Tensor, moves: Tensor, values: FieldValues, diffusion: Tensor
) -> Tensor:
    """Σ_t log q(z_t) - log p(z_t) for t ≥ 1, with log q(z_0) at its expectation.

    Args:
        start: q(z_0).
        path: `(B, T + 1, d)`.
        moves: `(B, T, K, 1 or 2)`.
        values: The fields along the path, before each step.
        diffusion: D, `(K,)`.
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
    """The mean of (∇·r)², a scalar."""
    return values.divergence.square().mean()


def hamilton_jacobi_loss(values: FieldValues, active: Tensor) -> Tensor:
    """The mean of (∂u/∂t + ½‖∇u‖²)² over the samples and fields that are `active`, a scalar."""
    residual = values.rate + values.gradient.square().sum(-1) / 2
    sums = batch_sum(torch.stack([(residual.square() * active).sum(), active.sum()]))
    return sums[0] / sums[1].clamp_min(1)
