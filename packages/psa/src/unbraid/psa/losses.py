"""The losses of the autoencoders of slots and of blocks."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.psa.layers import BlockAutoencoder
from unbraid.psa.layers._autoencoder import Output
from unbraid.shared.encoders.layers import at_least_float32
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
    error = functional.mse_loss(at_least_float32(output.decoded.reconstruction), output.target)
    weight = output.encoded.mixture.weight.detach()
    entropy = -weight.xlogy(weight).sum(-1)
    return Losses(error, {"effective_slots": entropy.exp().mean()})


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
    count = max(len(z) // 4, 1)
    with torch.no_grad():
        blocks = z.split(model.blocks, 1)
        recombined = torch.cat([block.roll(i, 0)[:count] for i, block in enumerate(blocks)], 1)
        drawn = model.decode(recombined)
    return (model.encode(drawn) - recombined).square().mean()
