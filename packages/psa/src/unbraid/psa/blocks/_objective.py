"""Training an autoencoder of latent blocks."""

import torch
from torch import Tensor, nn

from unbraid.psa.blocks._model import BlockAutoencoder, blurred
from unbraid.psa.config import PSAConfig
from unbraid.shared.processes import all_gather, batch_mean, normal_like
from unbraid.shared.training import Losses

_LAST_NOISE = 0.1  # as a share of the first
_RECOMBINED_SHARE = 4  # one image in this many is also recombined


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
        model, config, images = self.model, self.config, images.contiguous()
        left = 1 - step / config.fade_steps if self.training and step < config.fade_steps else 0
        model.standardise.train(left > 0)
        z = noisy = model.encode(images)
        if self.training:
            whole_batch = all_gather(z.detach())
            model.remember(whole_batch)
            share = _LAST_NOISE + (1 - _LAST_NOISE) * left
            noisy = z + config.latent_noise * share * normal_like(z)
        error = model.decode(noisy) - images
        squared = error.square().mean()
        loss = squared / model.spread**2
        if left and config.blur:
            wrong, whole = (
                blurred(x, config.blur * left).square().mean() for x in (error, images - model.mean)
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
