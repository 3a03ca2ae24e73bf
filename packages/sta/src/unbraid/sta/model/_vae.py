"""The sequence VAE, whose latent moves along a few of its fields at a time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Laplace, Normal

from unbraid.shared.processes import batch_mean
from unbraid.sta.config import STAConfig
from unbraid.sta.model import _linear
from unbraid.sta.model._centred import CentredCodec
from unbraid.sta.model._fields import HelmholtzFields
from unbraid.sta.model._flow import FlowSpeeds
from unbraid.sta.model._networks import (
    ConvDecoder,
    FrameEncoder,
    LayerDecoder,
    LinearCodec,
    MotionEncoder,
)

_INPUT_SIZE = 0.25
_EVIDENCE = 16.0  # logits per unit of projected speed
_STILL = 0.01  # of the usual squared change between frames; below it, spikes are held back


class Posterior(NamedTuple):
    """What a frame pair says of its step."""

    logits: Tensor
    """Of the spikes: `(B, T, K, 1)`, or `(B, T, K, 2)` for ∇u and r apart."""
    slab: Laplace | Normal
    """Of the speeds, or of dense coefficients: `(B, T, K)`."""


class Motion(NamedTuple):
    """The likeliest motion in each frame pair."""

    probability: Tensor
    """`(B, T, K)`: that the field, or either of its parts, is on."""
    speed: Tensor
    """`(B, T, K)`, were it on. 1 is the field's usual speed."""
    moves: Tensor
    """g, `(B, T, K, 1 or 2)`: what `SequenceVAE.play` takes."""


def _backdrop(frames: Tensor) -> Tensor:
    """The median frame, but the commonest colour wherever that shows through now and then.

    A subject that stays in the middle would otherwise leave its ghost there.

    Args:
        frames: `(M, 3, size, size)`.

    Returns:
        `(3, size, size)`.
    """
    median = frames.median(0).values
    plain = median.flatten(1).median(1).values[:, None, None]
    shows = ((frames - plain).abs().amax(1) < 0.02).float().mean(0) > 0.1
    return torch.where(shows, plain, median)


class SequenceVAE(nn.Module):
    """Frames are `(..., 3, size, size)` in 0..1. Call `adapt` once before training.

    A part that is not given is the one that `config` describes.

    Args:
        config: The sizes, the priors and the kind of coefficients.
        encoder: From frames to the mean and the log variance of z, each `(..., d)`.
        decoder: From z `(..., d)` to frames: any module, such as a plain conv decoder.
        fields: What moves z.
        motion: Reads spikes and speeds from pairs of frames.
    """

    mean: Tensor
    spread: Tensor
    change: Tensor
    backdrop: Tensor
    example: Tensor
    speeds_free: Tensor
    moments: Tensor

    def __init__(
        self,
        config: STAConfig,
        *,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        fields: HelmholtzFields | None = None,
        motion: MotionEncoder | None = None,
    ) -> None:
        super().__init__()
        self.config, size, count = config, config.image_size, config.fields
        self.encoder = _encoder(config) if encoder is None else encoder
        self.decoder = _decoder(config) if decoder is None else decoder
        self.fields = _fields(config) if fields is None else fields
        self.motion = _motion(config) if motion is None else motion
        self.flow = FlowSpeeds(count) if config.signed and not config.centre else None
        self.log_diffusion = nn.Parameter(torch.full((count,), -3.0))
        for name in ("mean", "backdrop", "example"):
            self.register_buffer(name, torch.zeros(3, size, size))
        for name in ("spread", "change"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("speeds_free", torch.tensor(config.coefficients == "dense"))
        self.register_buffer("moments", torch.full((2, count), 1e-3))

    @torch.no_grad()
    def adapt(self, clips: Tensor) -> None:
        """Take the data's scale and background from some clips.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.
        """
        frames = clips.flatten(0, 1)
        self.example.copy_(frames[0])
        self.mean.copy_(frames.mean(0))
        self.spread.copy_((frames - self.mean).square().mean().sqrt().clamp_min(1e-3))
        self.change.copy_(clips.diff(dim=1).square().mean().clamp_min(1e-9))
        self.backdrop.copy_(_backdrop(frames))
        if isinstance(self.decoder, LayerDecoder | ConvDecoder):
            self.decoder.adapt(frames, self.backdrop)

    @torch.no_grad()
    def fit_linear(self, clips: Tensor, spikes: Tensor | None = None) -> None:
        """With `linear_start`, after `adapt`: fit the codes and affine fields to many clips.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.
            spikes: The true ones, `(B, T, K)`. By default they are fitted too.
        """
        assert isinstance(self.encoder, LinearCodec)
        if isinstance(self.encoder, CentredCodec):
            ground = self._scaled(self.backdrop)
            self.encoder.fit(self._scaled(clips), ground, self.spread / _INPUT_SIZE)
        else:
            frames = self._scaled(clips[:, :: clips.shape[1] // 2]).flatten(2).flatten(0, 1)
            inward, outward = _linear.principal_components(frames, self.config.latent)
            self.encoder.inward.copy_(inward)
            self.encoder.outward.copy_(outward * self.spread / _INPUT_SIZE)
        if isinstance(self.decoder, LayerDecoder | ConvDecoder):
            self.decoder.fade(self.mean)
        paths, config = self.encode(clips).mean, self.config
        if self.flow is not None:
            self.flow.fit(clips)
            spikes = self.flow(clips)
        affine = _linear.affine_fields(paths, config.fields, spikes, config.signed, config.centre)
        self.fields.linear.copy_(affine[:, :-1])
        self.fields.slope.copy_(affine[:, -1])

    def _scaled(self, frames: Tensor) -> Tensor:
        return (frames - self.mean).mul_(_INPUT_SIZE / self.spread)

    def encode(self, frame: Tensor) -> Normal:
        """q(z | x).

        Args:
            frame: `(..., 3, size, size)` in 0..1.

        Returns:
            A Gaussian over `(..., d)`.
        """
        mean, log_variance = self.encoder(self._scaled(frame))
        return Normal(mean, (log_variance / 2 - 2).exp(), validate_args=False)

    def decode(self, z: Tensor) -> Tensor:
        """The mean of p(x | z).

        Args:
            z: `(..., d)`.

        Returns:
            `(..., 3, size, size)`, about 0..1.
        """
        frames: Tensor = self.decoder(z)
        return frames + self.encoder.decode(z) if isinstance(self.encoder, LinearCodec) else frames

    def posterior(self, clips: Tensor) -> Posterior:
        """q(y, a | x_{t-1}, x_t). Two equal frames never have a spike.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            The spikes' `logits` `(B, T, K, 1 or 2)`, and the `slab` over `(B, T, K)`.
        """
        read = self.motion(self._scaled(clips)).unflatten(-1, (self.config.fields, -1))
        change = clips.diff(dim=1).square_().mean((2, 3, 4)) / (_STILL * self.change)
        if self.flow is not None:  # the flow is a better guide to the speed than the loss is
            read = read * read.new_tensor([0, 1, *[0] * (read.shape[-1] - 2)])
        logits = read[..., 2:] + 2 * change.clamp(1e-12, 1).log()[..., None, None]
        scale = 0.3 * self.config.slab_scale * read[..., 1].clamp(-8, 4).exp()
        speed = 1 + 0.3 * read[..., 0]
        projected = self._projected(clips) if self.config.linear_start else None
        if self.config.coefficients == "dense":
            mean = (0.5 if projected is None else projected) + 3 * read[..., 0]
            return Posterior(logits, Normal(mean, scale, validate_args=False))
        if projected is not None:
            least, size = _linear.LEAST_SPEED, projected.abs()
            logits = logits + _EVIDENCE * (size.clamp_max(2 * least) - least)[..., None]
            speed = speed - 1 + torch.where(size > least / 2, size, 1)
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
            return _linear.project(
                z.diff(dim=1), values.gradient + values.rotation, self.config.signed
            )

    def start_prior(self) -> Normal:
        """p(z_0), for each coordinate."""
        return Normal(0 * self.spread, torch.ones_like(self.spread), validate_args=False)

    def sense(self, speeds: Tensor) -> Tensor:
        """The usual speed that goes the same way: 1, or for signed fields -1 too.

        Args:
            speeds: Of any shape.

        Returns:
            The same shape.
        """
        return 1 - 2 * ((speeds < 0) & self.config.signed).to(speeds.dtype)

    def slab_prior(self, speeds: Tensor | None = None) -> Laplace | Normal:
        """p(a).

        Args:
            speeds: For signed fields, the prior lies on the same side as these.

        Returns:
            A distribution for each of them, or one for all.
        """
        one = torch.ones_like(self.spread)
        if self.config.coefficients == "dense":
            return self.start_prior()
        return Laplace(
            one if speeds is None else self.sense(speeds),
            self.config.slab_scale * one,
            validate_args=False,
        )

    @torch.no_grad()
    def observe(self, coefficients: Tensor) -> None:
        """Note dense coefficients, whose usual size and sign stand for speed 1.

        Args:
            coefficients: `(B, T, K)`.
        """
        powers = torch.stack([coefficients**2, coefficients**3])
        self.moments.lerp_(batch_mean(powers.mean((1, 2))), 0.05)

    @property
    def unit(self) -> Tensor:
        """`(K,)`: the coefficient that stands for speed 1. It is 1, unless they are dense."""
        return self.moments[1] / self.moments[0]

    def infer(self, clips: Tensor) -> Motion:
        """The likeliest spikes and speeds. A dense coefficient is on past half its usual size.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            `probability` and `speed` `(B, T, K)`, and the `moves` that `play` takes.
        """
        logits, slab = self.posterior(clips)
        if self.config.coefficients == "dense":
            speed = slab.mean / self.unit
            return Motion((speed > 0.5).to(speed.dtype), speed, slab.mean[..., None])
        speed = torch.where(self.speeds_free, slab.mean, self.sense(slab.mean))
        return Motion(logits.sigmoid().amax(-1), speed, (logits > 0) * speed[..., None])

    def play(self, frame: Tensor, moves: Tensor) -> Tensor:
        """Decode each frame as it is, and then after each move.

        Args:
            frame: `(B, 3, size, size)`.
            moves: g, `(B, T, K)` or `(B, T, K, 2)`.

        Returns:
            `(B, T + 1, 3, size, size)` in 0..1.
        """
        return self.decode(self.fields.follow(self.encode(frame).mean, moves)).clamp_(0, 1)

    def forward(self, clips: Tensor) -> Tensor:
        """Predict clips from their first frames and their inferred motion.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            The same shape.
        """
        return self.play(clips[:, 0], self.infer(clips).moves)


def _encoder(config: STAConfig) -> nn.Module:
    if config.linear_start:
        return (CentredCodec if config.centre else LinearCodec)(config.latent, config.image_size)
    return FrameEncoder(config.latent, 2 * config.width // 3 + 1, config.image_size)


def _decoder(config: STAConfig) -> nn.Module:
    if config.decoder == "conv":
        return ConvDecoder(config.latent, max(config.width // 4, 1), config.image_size)
    return LayerDecoder(config.latent, config.width, config.layers, config.image_size)


def _fields(config: STAConfig) -> HelmholtzFields:
    return HelmholtzFields(config.fields, config.latent, config.field_width, config.clip_steps)


@torch.no_grad()
def _motion(config: STAConfig) -> MotionEncoder:
    """It starts by saying little of speeds, and after a linear start little at all."""
    outputs = (3 + config.separate_spikes) * config.fields
    motion = MotionEncoder(config.image_size, config.motion_width, outputs)
    motion.out.bias.zero_()
    motion.out.weight.view(config.fields, -1, config.motion_width // 2)[:, :2] *= 0.05
    motion.out.weight *= 0.05 if config.linear_start else 1
    return motion
