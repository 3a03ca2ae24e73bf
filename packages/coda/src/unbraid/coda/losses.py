"""The parts of the loss: its randomness, each sample's partner, and its one-sided gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unbraid.coda.config import CODAConfig
from unbraid.shared.processes import local_shard, rows_of

__all__ = ["Batch", "Draws", "draw", "partners", "through_input_only"]

_HALF_SCALE = 1024.0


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
        # The loss scaler has no say yet, so float16 needs a scale of its own.
        half = torch.get_autocast_dtype(x.device.type) == torch.float16
        scale = _HALF_SCALE if half and torch.is_autocast_enabled(x.device.type) else 1
        with torch.autocast(x.device.type, enabled=False):
            (slope,) = torch.autograd.grad(result, leaf, torch.full_like(result, scale))
        ctx.save_for_backward(slope.float() / scale if scale > 1 else slope)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.saved_tensors[0], None


def through_input_only(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The scalar `function(x)`, whose gradient reaches `x` and none of the weights that it uses.

    That gradient is taken at once, so its activations are gone before the next graph is built.
    """
    if not (torch.is_grad_enabled() and x.requires_grad):
        return function(x)
    result: Tensor = _InputOnly.apply(x, function)
    return result
