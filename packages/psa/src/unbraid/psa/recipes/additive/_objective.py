"""The loss of an autoencoder of latent blocks."""

from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import BlockAutoencoder
from unbraid.psa.layers._additive import blurred
from unbraid.psa.losses import recombination_loss
from unbraid.shared.processes import all_gather, batch_mean, normal_like
from unbraid.shared.training import Losses

_LAST_NOISE = 0.1  # as a share of the first
_MOST_BLURRED = 0.75  # of the steps, so that even a short run ends on the sharp error


def fade_steps(config: PSAConfig) -> float:
    """The length of the first phase of training."""
    if not config.blur:
        return config.fade_steps
    return min(config.fade_steps, _MOST_BLURRED * config.steps)


def fade(config: PSAConfig, step: int) -> float:
    """How much of the blur and the noise is left: 1 at the start, and 0 after the first phase."""
    return max(1 - step / fade_steps(config), 0)


class Objective(nn.Module):
    """The squared error over the images' own variance, in two phases.

    For `fade_steps` the error is blurred and the latents are noisy, less and less. Small objects
    that do not overlap look equally unlike however far apart they are, and the latents would fold.
    Blurring is linear, so an additive decoder stays additive.

    After that the latents' scale is fixed, since a batch's own would jitter them. The encoder also
    learns to read back blocks of different images as the decoder draws them together.
    """

    def __init__(self, model: BlockAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def forward(self, images: Tensor, step: int = 0) -> Losses:
        """Reconstruct `images` `(B, C, H, W)`. In evaluation mode there is only the plain error."""
        model = self.model
        config = self.config
        images = images.contiguous()
        left = fade(config, step) if self.training else 0
        is_first_phase = left > 0
        model.standardise.train(is_first_phase)

        z = model.encode(images)
        if self.training:
            z_of_all_processes = all_gather(z.detach())
            model.remember(z_of_all_processes)
            noise_level = config.latent_noise * (_LAST_NOISE + (1 - _LAST_NOISE) * left)
            z = z + noise_level * normal_like(z)
        error = model.decode(z) - images
        squared_error = error.square().mean()

        if is_first_phase and config.blur:
            width = config.blur * left
            variance = batch_mean(blurred(images - model.mean, width).square().mean())
            loss = blurred(error, width).square().mean() / variance.clamp_min(1e-8)
        else:
            loss = squared_error / model.spread**2
        if self.training and not is_first_phase and config.recombine_weight:
            loss = loss + config.recombine_weight * recombination_loss(model, z_of_all_processes)
        return Losses(loss, {"rmse": batch_mean(squared_error.detach()).sqrt()})
