"""Applying a trained autoencoder of latent blocks."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unbraid.psa.config import PSAConfig
from unbraid.psa.data import ImageData
from unbraid.psa.layers import BlockAutoencoder
from unbraid.psa.recipes.base import Parts, Trained, saved_model
from unbraid.shared.data import open_images
from unbraid.shared.discovery import Objects
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import Limits
from unbraid.shared.training import Run

_FAINT = 0.1  # a block takes a pixel from the background once it changes it by this much


class TrainedBlocks(Trained):
    """A run of the additive or the joint decoder. Make one with `load` or `train`.

    To `segment`, slot 0 is the background and slot b + 1 is block b, padded with zeros.
    """

    model: BlockAutoencoder

    def __init__(
        self, run: Run, config: PSAConfig, model: BlockAutoencoder, cache: FeatureCache
    ) -> None:
        super().__init__(run, config, model, cache)
        self.num_slots = len(config.blocks) + 1

    @torch.no_grad()
    def latents(self, data: ImageData, *, max_pixels: int = Limits.max_pixels) -> Tensor:
        """Encode images.

        Args:
            data: A path in a known layout, an array or tensor of images, or a torch data set.
            max_pixels: Refuse an image with more pixels than this.

        Returns:
            z, `(M, Σ blocks)`.
        """
        images = open_images(data, limits=Limits(max_pixels=max_pixels), reading=self.reading)
        inputs = (self.cache.get(images, index, self.view) for index in range(len(images)))
        return torch.cat([self.model.encode(x[None].to(self.model.mean)).cpu() for x in inputs])

    @torch.no_grad()
    def generate(self, z: Tensor) -> Tensor:
        """Draw pictures from latents.

        Args:
            z: Latents, `(B, Σ blocks)`.

        Returns:
            `(B, 3, H, W)` in 0..1, on the CPU.
        """
        return self.model.decode(z.to(self.model.mean)).clamp(0, 1).cpu()

    @torch.no_grad()
    def contributions(self, z: Tensor) -> Tensor:
        """What each block of one `z` draws, `(blocks, 3, H, W)`.

        It is the picture, less its median as that block alone takes its values in other images.
        For an additive decoder that is f_b(z_b) less a constant.

        Args:
            z: `(Σ blocks,)`.

        Returns:
            `(blocks, 3, H, W)`.
        """
        model = self.model
        z = z.to(model.mean)
        sizes = torch.tensor(model.blocks)
        block_of_latent = torch.arange(len(sizes)).repeat_interleave(sizes).to(z.device)
        medians = []
        for block in range(len(sizes)):
            varied = torch.where(block_of_latent == block, model.examples, z)
            medians.append(model.decode(varied).median(0).values)
        return model.decode(z[None]) - torch.stack(medians)

    @torch.no_grad()
    def traverse(self, z: Tensor, latent: int, steps: int = 9) -> Tensor:
        """Draw an image as one latent crosses its range in training.

        Args:
            z: The latents of one image, `(Σ blocks,)`.
            latent: The one that moves.
            steps: How many pictures to draw.

        Returns:
            `(steps, 3, H, W)` in 0..1.
        """
        low, high = self.model.examples[:, latent].aminmax()
        moved = z.repeat(steps, 1)
        moved[:, latent] = torch.linspace(float(low), float(high), steps)
        return self.generate(moved)

    @torch.no_grad()
    def find(self, inputs: Tensor) -> Objects:
        """The masks and blocks of one input `(3, h, w)` from `cache`."""
        z = self.model.encode(inputs[None].to(self.model.mean))[0]
        strength = self.contributions(z).abs().mean(1)
        strength = torch.cat([torch.full_like(strength[:1], _FAINT), strength])
        background = z[:0]  # it has no latents
        slots = pad_sequence([background, *z.split(self.model.blocks)], batch_first=True)
        return Objects(strength / strength.sum(0), slots)


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedBlocks:
    """Open a run of this recipe."""
    return TrainedBlocks(run, config, saved_model(run, config, parts), parts.cache)
