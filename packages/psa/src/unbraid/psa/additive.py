"""Additive decoders (Lachapelle et al. 2023), their non-additive twin, and an autoencoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.shared.processes import batch_mean, gathered, normal_like
from unbraid.shared.training import Losses

__all__ = ["AdditiveDecoder", "BlockAutoencoder", "BlockObjective", "JointDecoder"]

Shape = tuple[int, int, int]

_EXAMPLES = 64
_LAST_NOISE = 0.1  # as a share of the first
_ENCODER_BLUR = 0.08
_RECOMBINED_SHARE = 4  # one image in this many is also recombined


def _mlp(inputs: int, hidden: int, depth: int, outputs: int) -> nn.Sequential:
    """Smooth, since the theory needs second derivatives."""
    layers = nn.Sequential()
    for width in (inputs, *[hidden] * (depth - 1)):
        layers.extend([nn.Linear(width, hidden), nn.SiLU()])
    return layers.append(nn.Linear(hidden, outputs))


class AdditiveDecoder(nn.Module):
    """f(z) = Σ_b f_b(z_b): a plain sum of one MLP per block, with no masks.

    `blocks` are the sizes of the runs that z `(B, Σ blocks)` is cut into.
    """

    def __init__(self, blocks: Sequence[int], shape: Shape, *, hidden: int, depth: int) -> None:
        super().__init__()
        self.blocks, self.shape = tuple(blocks), shape
        self.parts = nn.ModuleList(_mlp(size, hidden, depth, math.prod(shape)) for size in blocks)

    def terms(self, z: Tensor) -> list[Tensor]:
        """Each f_b(z_b), `(B, C, H, W)`. They are only defined up to constants that cancel."""
        pairs = zip(self.parts, z.split(self.blocks, -1), strict=True)
        return [part(block).unflatten(-1, self.shape) for part, block in pairs]

    def forward(self, z: Tensor) -> Tensor:
        """`(B, C, H, W)`."""
        first, *others = self.terms(z)
        return sum(others, first)


class JointDecoder(nn.Module):
    """The non-additive twin: one MLP of all of z, with as many hidden units in all."""

    def __init__(self, blocks: Sequence[int], shape: Shape, *, hidden: int, depth: int) -> None:
        super().__init__()
        self.blocks, self.shape = tuple(blocks), shape
        self.whole = _mlp(sum(blocks), len(blocks) * hidden, depth, math.prod(shape))

    def forward(self, z: Tensor) -> Tensor:
        """`(B, C, H, W)`."""
        pictures: Tensor = self.whole(z).unflatten(-1, self.shape)
        return pictures


class BlockAutoencoder(nn.Module):
    """An MLP encoder of the blurred image, with standardised latents. Images are in 0..1.

    Call `adapt` once before training. `examples` holds the latents of some training images.
    """

    mean: Tensor
    spread: Tensor
    examples: Tensor

    def __init__(
        self, decoder: AdditiveDecoder | JointDecoder, *, hidden: int, depth: int = 2
    ) -> None:
        super().__init__()
        self.decoder, self.blocks, size = decoder, decoder.blocks, sum(decoder.blocks)
        self.encoder = _mlp(math.prod(decoder.shape), hidden, depth, size)
        self.standardise = nn.BatchNorm1d(size, affine=False, momentum=0.02)
        self.register_buffer("mean", torch.zeros(decoder.shape))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("examples", torch.zeros(_EXAMPLES, size))

    @torch.no_grad()
    def adapt(self, images: Tensor) -> None:
        """Take the mean image, and the spread around it, from a sample."""
        self.mean.copy_(images.mean(0))
        self.spread.copy_((images - self.mean).square().mean().sqrt().clamp_min(1e-3))

    @torch.no_grad()
    def remember(self, z: Tensor) -> None:
        """Keep the latents of the newest training images as `examples`."""
        self.examples.copy_(torch.cat([z, self.examples])[:_EXAMPLES])

    def encode(self, images: Tensor) -> Tensor:
        """z, `(B, Σ blocks)`."""
        seen = _blurred((images - self.mean) / self.spread, _ENCODER_BLUR)
        z: Tensor = self.standardise(self.encoder(seen.flatten(1)).to(images.dtype))
        return z

    def decode(self, z: Tensor) -> Tensor:
        """`(B, C, H, W)`."""
        return torch.addcmul(self.mean, self.decoder(z), self.spread)

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct."""
        return self.decode(self.encode(images))


class BlockObjective(nn.Module):
    """The squared error over the images' own variance, in two phases.

    For `fade_steps` the error is blurred and the latents are noisy, less and less. Small objects
    that do not overlap look equally unlike however far apart they are, and the latents would fold.
    Blurring is linear, so an additive decoder stays additive.

    After that the latents' scale is fixed, since a batch's own would jitter them. The encoder also
    learns to read back blocks of different images as the decoder draws them together. Otherwise it
    fails on new combinations even where the decoder would not.
    """

    def __init__(self, model: BlockAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, images: Tensor, step: int = 0) -> Losses:
        """In evaluation mode there is only the plain error."""
        model, config = self.model, self.config
        left = 1 - step / config.fade_steps if self.training and step < config.fade_steps else 0
        model.standardise.train(left > 0)
        z = noisy = model.encode(images)
        if self.training:
            whole_batch = gathered(z.detach())
            model.remember(whole_batch)
            share = _LAST_NOISE + (1 - _LAST_NOISE) * left
            noisy = z + config.latent_noise * share * normal_like(z)
        error = model.decode(noisy) - images
        squared = error.square().mean()
        loss = squared / model.spread**2
        if left and config.blur:
            wrong, whole = (
                _blurred(x, config.blur * left).square().mean()
                for x in (error, images - model.mean)
            )
            loss = wrong / batch_mean(whole).clamp_min(1e-8)
        elif self.training and not left and config.recombine_weight:
            loss = loss + config.recombine_weight * self._recombined(whole_batch)
        return Losses(loss, {"rmse": batch_mean(squared.detach()).sqrt()})

    def _recombined(self, z: Tensor) -> Tensor:
        model, count = self.model, max(len(z) // _RECOMBINED_SHARE, 1)
        with torch.no_grad():
            blocks = enumerate(z.split(model.blocks, 1))
            mixed = torch.cat([block.roll(shift, 0)[:count] for shift, block in blocks], 1)
            drawn = model.decode(mixed)
        return (model.encode(drawn) - mixed).square().mean()


def _blurred(images: Tensor, width: float) -> Tensor:
    """Under a Gaussian whose deviation is `width` times the side."""
    lines = (torch.arange(size, device=images.device) / size for size in images.shape[2:])
    rows, columns = ((-((x[:, None] - x) / width).square() / 2).softmax(1) for x in lines)
    return rows @ images @ columns.T
