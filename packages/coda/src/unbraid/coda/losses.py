"""The parts of the loss: its randomness, each sample's partner, and its one-sided gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unbraid.coda.config import CODAConfig
from unbraid.shared.processes import local_shard, rows_of

__all__ = ["Batch", "Draws", "draw", "partners", "through_input_only"]


class Batch(NamedTuple):
    """Cached inputs: the encoder's `(B, C, h, w)`, and the VAE's moments `(B, 2c, h, w)`."""

    inputs: Tensor
    moments: Tensor
    """The mean and the standard deviation of the scaled latent."""


class Draws(NamedTuple):
    """All the randomness of one step."""

    slot_noise: Tensor
    """`(B, K, D)`. Partners have the same."""
    latent_noise: Tensor
    noise: Tensor
    timesteps: Tensor
    dropped: Tensor
    """`(B,)`: the samples that see the registers alone."""
    swapped: Tensor
    """`(B, K)`: the slots that the negative takes from the partner."""


def partners(count: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Each sample's partner, and the number of its group. Both are `(count,)`.

    Neighbours pair up. In an odd batch the last three form a ring, and a lone sample is its own.
    """
    place = torch.arange(count, device=device)
    group = (place // 2).clamp_max(max(count // 2 - 1, 0))
    size = torch.where(group == group[-1], count - 2 * group, 2)
    return 2 * group + (place - 2 * group + 1) % size, group


def draw(batch: Batch, config: CODAConfig, horizon: int) -> Draws:
    """The randomness for `batch`, with timesteps below `horizon`."""
    mean = batch.moments.chunk(2, 1)[0]
    count, device = rows_of(mean).total, mean.device
    slots = mean.new_empty(count, config.num_slots, config.slot_width).normal_()
    whole = Draws(
        slots[partners(count, device)[1]],
        mean.new_empty(count, *mean.shape[1:]).normal_(),
        mean.new_empty(count, *mean.shape[1:]).normal_(),
        (horizon * torch.rand(count, device=device) ** (1 / config.timestep_power))
        .long()
        .clamp_max(horizon - 1),
        torch.rand(count, device=device) < config.drop_rate,
        torch.rand(count, config.num_slots, device=device) < config.swap_rate,
    )
    return Draws(*map(local_shard, whole))


class _InputOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            result = function(leaf)
        ctx.graph = result, leaf
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        result, leaf = ctx.graph
        return torch.autograd.grad(result, leaf, gradient)[0], None


def through_input_only(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, whose gradient reaches `x` and none of the weights that `function` uses.

    Freezing those for the call would not do: gradient checkpointing calls it again, later.
    """
    if not (torch.is_grad_enabled() and x.requires_grad):
        return function(x)
    result: Tensor = _InputOnly.apply(x, function)
    return result
