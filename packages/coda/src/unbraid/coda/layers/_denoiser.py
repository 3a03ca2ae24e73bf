"""The frozen U-Net with its noise schedule: training targets, and sampling."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unbraid.shared.errors import InputError, warn
from unbraid.shared.progress import track

_EARLIEST_START = 0.89  # of the schedule; from a quieter start, pure noise is too much to remove
_TUNED = re.compile(r"\.attn2\.to_(k|v|out)\.")


class Condition(NamedTuple):
    """What the U-Net attends to: `tokens` `(B, L, C)`, under an `attention_mask` `(B, L)`."""

    tokens: Tensor
    attention_mask: Tensor


class Known(NamedTuple):
    """Clean `latents` `(B, c, h, w)`, of which only those that are `free` `(B, 1, h, w)` change."""

    latents: Tensor
    free: Tensor
    strength: Tensor
    """The share of the schedule that each is drawn for, from its quiet end: `(B, 1, h, w)`."""


class NoisyLatents(NamedTuple):
    """Noisy `latents` `(B, c, h, w)` at `timesteps` `(B,)`, and the `target` to predict."""

    latents: Tensor
    timesteps: Tensor
    target: Tensor


class Denoiser(nn.Module):
    """A diffusers U-Net, frozen but for three projections of each cross-attention.

    Its `state_dict` holds those alone, under `unet.` and diffusers' names.

        z_t = √ᾱ_t z + √(1 - ᾱ_t) ε        ε̂ = UNet(z_t, t, condition)

    Nguyen et al. (2026), https://arxiv.org/abs/2601.01224. Latents are `(B, c, h, w)`.

    Args:
        unet: A `UNet2DConditionModel`.
        scheduler: A `DDIMScheduler`, which says whether the U-Net predicts noise or velocity.
        tune: Whether the projections train.

    Examples:
        >>> import diffusers
        >>> blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        >>> unet = diffusers.UNet2DConditionModel(block_out_channels=[32], **blocks)
        >>> len(Denoiser(unet, diffusers.DDIMScheduler()).state_dict())
        4
    """

    alphas_cumprod: Tensor

    def __init__(self, unet: Any, scheduler: Any, *, tune: bool = True) -> None:
        super().__init__()
        self.unet = unet
        self.scheduler = scheduler
        self.register_buffer("alphas_cumprod", scheduler.alphas_cumprod.clone(), persistent=False)
        for name, parameter in unet.named_parameters():
            parameter.requires_grad_(tune and _TUNED.search(name) is not None)
        trained = {name for name, parameter in unet.named_parameters() if parameter.requires_grad}
        self._frozen = [f"unet.{name}" for name in unet.state_dict() if name not in trained]
        self.register_state_dict_post_hook(_leave_out_frozen)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_fill_in_frozen)  # type: ignore[no-untyped-call]

    def add_noise(self, clean: Tensor, timesteps: Tensor, noise: Tensor) -> NoisyLatents:
        """z_t = √ᾱ z + √(1 - ᾱ) ε. The target is ε, or the velocity √ᾱ ε - √(1 - ᾱ) z."""
        alphas_cumprod = self.alphas_cumprod[timesteps].view(-1, 1, 1, 1)
        kept = alphas_cumprod.sqrt()
        added = (1 - alphas_cumprod).sqrt()
        velocity = self.scheduler.config.prediction_type == "v_prediction"
        target = kept * noise - added * clean if velocity else noise
        return NoisyLatents(kept * clean + added * noise, timesteps, target)

    def forward(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        """The predicted noise or velocity."""
        tokens, attention_mask = condition
        predicted: Tensor = self.unet(
            latents, timesteps, tokens, encoder_attention_mask=attention_mask
        ).sample
        return predicted.to(latents.dtype)

    @torch.no_grad()
    def sample(
        self,
        noise: Tensor,
        condition: Condition,
        blank: Condition,
        *,
        steps: int,
        guidance: float,
        known: Known | None = None,
    ) -> Tensor:
        """Latents drawn by DDIM from `noise`, guided from `blank` towards `condition`.

        Args:
            noise: `(B, c, h, w)`.
            condition: What to draw.
            blank: The same without any slot.
            steps: Of the whole schedule.
            guidance: 1 is none.
            known: Latents to start from, and to return to outside a region at every step.

        Returns:
            `(B, c, h, w)`.
        """
        if steps >= len(self.alphas_cumprod):
            raise InputError(
                f"--sampling-steps must be below the pipeline's {len(self.alphas_cumprod)}."
            )
        self.scheduler.set_timesteps(steps)
        first = int(self.scheduler.timesteps[0])
        if first < _EARLIEST_START * len(self.alphas_cumprod):
            message = f"With --sampling-steps {steps}, this pipeline starts at time {first}"
            warn(f"{message} of {len(self.alphas_cumprod)}, and draws poorly. Try 20, 50 or 100.")
        both = Condition(*map(torch.cat, zip(blank, condition, strict=True)))
        latents = noise
        times = self.scheduler.timesteps
        if known is not None:
            # How many of the last steps each cell is drawn for.
            drawn_for = (known.strength * steps - 1e-4).ceil().clamp_min(1)
            times = times[-int(drawn_for.max()) :]
        for step, time in track(enumerate(times), "Drawing", len(times)):
            if known is not None:
                noised = self.add_noise(known.latents, time.to(noise.device), noise).latents
                begun = drawn_for > len(times) - step
                latents = noised.lerp(latents, known.free.where(begun, 0))
            if guidance == 1:
                predicted = self(latents, time, condition)
            else:
                without, given = self(latents.repeat(2, 1, 1, 1), time, both).chunk(2)
                predicted = without + guidance * (given - without)
            latents = self.scheduler.step(predicted, time, latents).prev_sample
        return known.latents.lerp(latents, known.free) if known else latents

    @contextmanager
    def record_attention(self) -> Iterator[list[Tensor]]:
        """Collect each cross-attention's weights `(B, L)`, averaged over heads and places."""
        seen: list[Tensor] = []

        def watch(layer: Any, arguments: tuple[Tensor, ...], named: dict[str, Tensor]) -> None:
            queries = layer.head_to_batch_dim(layer.to_q(arguments[0]))
            keys = layer.head_to_batch_dim(layer.to_k(named["encoder_hidden_states"]))
            logits = (queries @ keys.mT * layer.scale).unflatten(0, (-1, layer.heads))
            seen.append((logits + named["attention_mask"][:, None]).softmax(-1).mean((1, 2)))

        with ExitStack() as hooks:
            for name, layer in self.unet.named_modules():
                if name.endswith(".attn2"):
                    hooks.enter_context(layer.register_forward_pre_hook(watch, with_kwargs=True))
            yield seen


def _leave_out_frozen(denoiser: Denoiser, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in denoiser._frozen:
        del state[prefix + name]


def _fill_in_frozen(denoiser: Denoiser, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    own = denoiser.unet.state_dict(prefix="unet.")
    unexpected = rest[3]
    for name in denoiser._frozen:
        if prefix + name in state:
            unexpected.append(prefix + name)
        state[prefix + name] = own[name]
