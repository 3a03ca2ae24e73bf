"""The sequence VAE, whose latent moves along a few of its fields at a time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Laplace, Normal

from unbraid.shared.processes import batch_mean
from unbraid.sta.layers._fields import HelmholtzFields
from unbraid.sta.layers._networks import ConvDecoder, LayerDecoder, MotionEncoder

INPUT_SIZE = 0.25  # the spread of what the networks read, which keeps their first outputs small
MOST_SPEED = 2.5  # of the usual; past it a step is too far from linear to be measured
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
    """z_t = z_t-1 + Σ_k y_t^k a_t^k v_k(z_t-1), with spikes y in {0, 1} and speeds a about 1.

    Frames are `(..., 3, size, size)` in 0..1. Call `adapt` once before training.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        encoder: From frames to the mean and the log variance of z, each `(..., d)`.
        decoder: From z `(..., d)` to frames: any module.
        fields: The K fields v.
        motion: Reads spikes and speeds from pairs of frames.
        size: The side of a frame.
        slab_scale: The scale of the speeds' prior, a Laplace distribution around 1.
        dense: Use Gaussian coefficients in place of spikes and speeds, as a baseline.

    Examples:
        >>> from unbraid.sta.layers import FrameEncoder
        >>> networks = FrameEncoder(8, 16, 12), ConvDecoder(8, 16, 12)
        >>> motion = HelmholtzFields(3, 8, 16), MotionEncoder(12, 16, 3)
        >>> model = SequenceVAE(*networks, *motion, size=12)
        >>> model.infer(torch.rand(2, 5, 3, 12, 12)).probability.shape
        torch.Size([2, 4, 3])
    """

    mean: Tensor
    spread: Tensor
    change: Tensor
    backdrop: Tensor
    example: Tensor
    speeds_free: Tensor
    moments: Tensor

    signed = False

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        fields: HelmholtzFields,
        motion: MotionEncoder,
        *,
        size: int,
        slab_scale: float = 0.1,
        dense: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.fields = fields
        self.motion = motion
        self.slab_scale = slab_scale
        self.dense = dense
        count = len(fields.slope)
        self.log_diffusion = nn.Parameter(torch.full((count,), -3.0))
        for name in ("mean", "backdrop", "example"):
            self.register_buffer(name, torch.zeros(3, size, size))
        for name in ("spread", "change"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("speeds_free", torch.tensor(dense))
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

    def _scaled(self, frames: Tensor) -> Tensor:
        return (frames - self.mean).mul_(INPUT_SIZE / self.spread)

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
        return frames

    def posterior(self, clips: Tensor) -> Posterior:
        """q(y, a | x_{t-1}, x_t). Two equal frames never have a spike.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            The spikes' `logits` `(B, T, K, 1 or 2)`, and the `slab` over `(B, T, K)`.
        """
        logits, read, scale = self._read(clips)
        if self.dense:
            return Posterior(logits, Normal(0.5 + 3 * read, scale, validate_args=False))
        return Posterior(logits, Laplace(1 + 0.3 * read, scale, validate_args=False))

    def _read(self, clips: Tensor, gain: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the speed's offset, and its scale. `gain` weighs the network's first two."""
        read = self.motion(self._scaled(clips)).unflatten(-1, (len(self.fields.slope), -1))
        change = clips.diff(dim=1).square_().mean((2, 3, 4)) / (_STILL * self.change)
        logits = gain * read[..., 2:] + 2 * change.clamp(1e-12, 1).log()[..., None, None]
        return logits, gain * read[..., 0], 0.3 * self.slab_scale * read[..., 1].clamp(-8, 4).exp()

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
        ones = torch.ones_like(speeds)
        return torch.where(speeds < 0, -ones, ones) if self.signed else ones

    def slab_prior(self, speeds: Tensor | None = None) -> Laplace | Normal:
        """p(a).

        Args:
            speeds: For signed fields, the prior lies on the same side as these.

        Returns:
            A distribution for each of them, or one for all.
        """
        one = torch.ones_like(self.spread)
        if self.dense:
            return self.start_prior()
        return Laplace(
            one if speeds is None else self.sense(speeds),
            self.slab_scale * one,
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
        if self.dense:
            speed = slab.mean / self.unit
            return Motion((speed > 0.5).to(speed.dtype), speed, slab.mean[..., None])
        speed = torch.where(self.speeds_free, slab.mean, self.sense(slab.mean))
        moves = torch.where(logits > 0, speed[..., None], 0)
        return Motion(logits.sigmoid().amax(-1), speed, moves)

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
