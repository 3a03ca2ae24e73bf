"""The networks as corrections to a linear model."""

from typing import Unpack

import torch
from torch import Tensor
from torch.distributions import Laplace, Normal

from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.data.jitter import jittered
from unbraid.sta.layers import ConvDecoder, LayerDecoder, SequenceVAE
from unbraid.sta.layers._vae import INPUT_SIZE, Posterior
from unbraid.sta.recipes import vae
from unbraid.sta.recipes.linear._codecs import CentredCodec, LinearCodec
from unbraid.sta.recipes.linear._fitting import (
    LEAST_SPEED,
    affine_fields,
    principal_components,
    project,
)
from unbraid.sta.recipes.linear._flow import FlowSpeeds

_EVIDENCE = 16.0  # logits per unit of projected speed
_LINEAR_PAIRS = 4800  # as many as least squares needs
_LINEAR_PIXELS = 1 << 25  # as many as fit in memory


class LinearVAE(SequenceVAE):
    """Its encoder is a fixed codec, and it infers the motion by projecting onto its fields.

    Args:
        signed: Let each field run both ways.
        size: The side of a frame.
        slab_scale: As for `SequenceVAE`.
        dense: As for `SequenceVAE`.
        **networks: As for `SequenceVAE`.
    """

    encoder: LinearCodec

    def __init__(
        self,
        *,
        signed: bool,
        size: int,
        slab_scale: float,
        dense: bool,
        **networks: Unpack[vae.Networks],
    ) -> None:
        super().__init__(**networks, size=size, slab_scale=slab_scale, dense=dense)
        self.signed, self.centred = signed, isinstance(self.encoder, CentredCodec)
        self.flow = FlowSpeeds(len(self.fields.slope)) if signed and not self.centred else None
        with torch.no_grad():
            self.motion.out.weight *= 0.05

    @torch.no_grad()
    def fit_linear(self, clips: Tensor, spikes: Tensor | None = None) -> None:
        """After `adapt`, fit the codes and affine fields to many clips.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.
            spikes: The true ones, `(B, T, K)`. By default they are fitted too.
        """
        count, latent = self.fields.slope.shape
        if isinstance(self.encoder, CentredCodec):
            ground = self._scaled(self.backdrop)
            self.encoder.fit(self._scaled(clips), ground, self.spread / INPUT_SIZE)
        else:
            frames = self._scaled(clips[:, :: clips.shape[1] // 2]).flatten(2).flatten(0, 1)
            inward, outward = principal_components(frames, latent)
            self.encoder.inward.copy_(inward)
            self.encoder.outward.copy_(outward * self.spread / INPUT_SIZE)
        if isinstance(self.decoder, LayerDecoder | ConvDecoder):
            self.decoder.fade(self.mean)
        paths = self.encode(clips).mean
        if self.flow is not None:
            self.flow.fit(clips)
            spikes = self.flow(clips)
        affine = affine_fields(paths, count, spikes, self.signed, self.centred)
        self.fields.linear.copy_(affine[:, :-1])
        self.fields.slope.copy_(affine[:, -1])

    def decode(self, z: Tensor) -> Tensor:
        """The codec's frames, and the decoder's correction."""
        return super().decode(z) + self.encoder.decode(z)

    def posterior(self, clips: Tensor) -> Posterior:
        """The projected speeds, and the motion encoder's correction."""
        # Optical flow is a better guide to the speed than the loss is, and gets no correction.
        logits, read, scale = self._read(clips, gain=1.0 if self.flow is None else 0.0)
        projected = self._projected(clips)
        if self.dense:
            return Posterior(logits, Normal(projected + 3 * read, scale, validate_args=False))
        size = projected.abs()
        logits = logits + _EVIDENCE * (size.clamp_max(2 * LEAST_SPEED) - LEAST_SPEED)[..., None]
        speed = 0.3 * read + torch.where(size > LEAST_SPEED / 2, size, 1)
        speed = torch.where(projected < 0, -speed, speed)
        return Posterior(logits, Laplace(speed, scale, validate_args=False))

    @torch.no_grad()
    def _projected(self, clips: Tensor) -> Tensor:
        """The speeds `(B, T, K)` that best explain the steps between the frames' own codes."""
        if self.flow is not None:
            with torch.autocast("cpu", enabled=False):
                return torch.as_tensor(self.flow(clips))
        z = self.encode(clips).mean
        with torch.autocast(clips.device.type, enabled=False):
            values = self.fields(z[:, :-1], z.new_full((), (self.fields.horizon - 1) / 2))
            return project(z.diff(dim=1), values.gradient + values.rotation, self.signed)


def linear_clips(
    model: SequenceVAE, config: STAConfig, source: ClipSource, seed: int
) -> tuple[Tensor, Tensor | None]:
    """The jittered clips that a linear start is fitted to, and any true spikes."""
    count = min(_LINEAR_PAIRS, _LINEAR_PIXELS // config.image_size**2) // source.steps + 1
    frames, spikes, _ = source.draw(count, [2, seed])
    return jittered(frames.to(model.mean.device), model.backdrop, config.jitter), spikes
