"""What the slots and the additive decoder are trained by."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.psa.layers import BlockAutoencoder
from unbraid.psa.layers._autoencoder import Output
from unbraid.shared.losses import Losses

__all__ = ["recombination_loss", "reconstruction_losses"]


def reconstruction_losses(output: Output) -> Losses:
    """L = mean (x̂ - x)², with the effective number of slots, exp H(π), logged beside it.

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        output: Of a `SlotAutoencoder`, for a batch `(B, C, H, W)`.

    Returns:
        The scalar loss, and its named terms.

    Examples:
        >>> from unbraid import psa
        >>> model = psa.build_model(psa.PRESETS["scenes-cpu"])
        >>> reconstruction_losses(model(torch.rand(2, 3, 32, 32))).total.shape
        torch.Size([])
    """
    error = functional.mse_loss(output.decoded.reconstruction.float(), output.target)
    weight = output.encoded.mixture.weight.detach()
    return Losses(error, {"effective_slots": (-weight.xlogy(weight).sum(-1)).exp().mean()})


def recombination_loss(model: BlockAutoencoder, z: Tensor) -> Tensor:
    """L = mean (g(f(z̃)) - z̃)², where z̃ takes each block from another image.

    It is our addition to the loss of Lachapelle et al. (2023), https://arxiv.org/abs/2307.02598.
    Without it the encoder g fails on new combinations, even where the decoder f would not.

    Args:
        model: Only its encoder gets a gradient.
        z: The latents of a batch, `(B, Σ blocks)`. A quarter as many are recombined.

    Returns:
        A scalar.

    Examples:
        >>> from unbraid.psa.layers import AdditiveDecoder
        >>> decoder = AdditiveDecoder((1, 1), (3, 8, 8), hidden=8, depth=1)
        >>> recombination_loss(BlockAutoencoder(decoder, hidden=8), torch.randn(8, 2)).shape
        torch.Size([])
    """
    with torch.no_grad():
        blocks, count = enumerate(z.split(model.blocks, 1)), max(len(z) // 4, 1)
        mixed = torch.cat([block.roll(shift, 0)[:count] for shift, block in blocks], 1)
        drawn = model.decode(mixed)
    return (model.encode(drawn) - mixed).square().mean()
