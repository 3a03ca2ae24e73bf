"""The loss of CODA, with its randomness and its one-sided gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.layers._denoiser import Condition
from unbraid.shared.losses import Losses
from unbraid.shared.processes import all_gather, local_shard, rows_of

__all__ = ["ContrastiveAlignment"]

_HALF_SCALE = 1024.0  # keeps the gradient of a mean over latents from underflowing float16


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


def _partners(count: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Each sample's partner, and the number of its group. Both are `(count,)`."""
    # Neighbours pair up. In an odd batch the last three form a ring, and a lone sample is its own.
    place = torch.arange(count, device=device)
    group = (place // 2).clamp_max(max(count // 2 - 1, 0))
    size = torch.where(group == group[-1], count - 2 * group, 2)
    return 2 * group + (place - 2 * group + 1) % size, group


class ContrastiveAlignment(nn.Module):
    """L = ‖target - f(z_t, t, s, r)‖² - λ ‖target - f(z_t, t, s̃, r)‖², as means.

    s̃ mixes an image's slots with those of another image in the batch, and its term trains the slot
    encoder alone. The logged `contrast` is the second error less the first, or 0 without a second.

    Nguyen et al. (2026), https://arxiv.org/abs/2601.01224.

    Args:
        model: It needs its denoiser.
        noise_shape: `(K, D)` of the noise that the slots start from.
        weight: λ.
        warmup: Steps before the negative term starts.
        swap_rate: The chance that a slot of s̃ comes from the other image.
        drop_rate: The chance that a sample sees the registers alone, which guidance needs.
        timestep_power: Timesteps are sampled with density ∝ t^(this - 1).

    Examples:
        >>> import diffusers
        >>> from unbraid.coda.layers import Denoiser, SlotAttention, SlotEncoder
        >>> blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        >>> unet = diffusers.UNet2DConditionModel(block_out_channels=[32], **blocks)
        >>> encoder = SlotEncoder(8, SlotAttention(8, 16), unet.config.cross_attention_dim)
        >>> denoiser = Denoiser(unet, diffusers.DDIMScheduler())
        >>> model = SlotDiffusion(encoder, torch.zeros(2, 1280), denoiser)
        >>> loss = ContrastiveAlignment(model, (5, 16))
        >>> sorted(loss(Batch(torch.randn(2, 8, 6, 6), torch.rand(2, 8, 4, 4))).terms)
        ['contrast', 'denoising']
    """

    def __init__(
        self,
        model: SlotDiffusion,
        noise_shape: tuple[int, int],
        *,
        weight: float = 0.05,
        warmup: int = 0,
        swap_rate: float = 0.5,
        drop_rate: float = 0.1,
        timestep_power: float = 1.0,
    ) -> None:
        super().__init__()
        self.model = model
        self.noise_shape = noise_shape
        self.weight = weight
        self.warmup = warmup
        self.swap_rate = swap_rate
        self.drop_rate = drop_rate
        self.timestep_power = timestep_power

    def _draw(self, batch: Batch, horizon: int) -> Draws:
        mean = batch.moments.chunk(2, 1)[0]
        count = rows_of(mean).total
        device = mean.device
        _, groups = _partners(count, device)
        slot_noise = mean.new_empty(count, *self.noise_shape).normal_()[groups]
        latent_noise = mean.new_empty(count, *mean.shape[1:]).normal_()
        noise = mean.new_empty(count, *mean.shape[1:]).normal_()
        times = torch.rand(count, device=device) ** (1 / self.timestep_power)
        timesteps = (horizon * times).long().clamp_max(horizon - 1)
        dropped = torch.rand(count, device=device) < self.drop_rate
        swapped = torch.rand(count, self.noise_shape[0], device=device) < self.swap_rate
        whole = (slot_noise, latent_noise, noise, timesteps, dropped, swapped)
        return Draws(*map(local_shard, whole))

    def forward(self, batch: Batch, step: int = 0, draws: Draws | None = None) -> Losses:
        """Denoise a batch.

        Args:
            batch: `inputs` `(B, C, h, w)`, and the VAE's `moments` `(B, 2c, h, w)`.
            step: The optimiser step, from 0.
            draws: The randomness. By default it is drawn here.

        Returns:
            The scalar loss, and its named terms.
        """
        model = self.model
        denoiser = self.model.denoiser
        assert denoiser is not None
        mean, deviation = batch.moments.chunk(2, 1)
        draws = draws or self._draw(batch, len(denoiser.alphas_cumprod))
        noised = denoiser.add_noise(
            mean + deviation * draws.latent_noise, draws.timesteps, draws.noise
        )
        slots = model.encoder(batch.inputs, draws.slot_noise).slots
        keep = ~draws.dropped[:, None].expand(slots.shape[:2])

        def error(condition: Condition) -> Tensor:
            predicted = denoiser(noised.latents, noised.timesteps, condition)
            return functional.mse_loss(predicted, noised.target)

        count = rows_of(slots).total
        if not self.weight or step < self.warmup or count < 2:
            positive = error(model.condition(slots, keep))
            return Losses(positive, {"denoising": positive, "contrast": 0 * positive})
        theirs = all_gather(slots)[local_shard(_partners(count, slots.device)[0])]
        negative = _through_input_only(
            lambda mixed: error(model.condition(mixed)),  # even a dropped sample sees these
            torch.where(draws.swapped[..., None], theirs, slots),
        )
        positive = error(model.condition(slots, keep))  # second, so one graph is held at a time
        terms = {"denoising": positive, "contrast": negative - positive}
        return Losses(positive - self.weight * negative, terms)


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


def _through_input_only(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The scalar `function(x)`, whose gradient reaches `x` and none of the weights that it uses."""
    # That gradient is taken at once, so its activations are gone before the next graph is built.
    if not (torch.is_grad_enabled() and x.requires_grad):
        return function(x)
    result: Tensor = _InputOnly.apply(x, function)
    return result
