"""Building and training an autoencoder of latent blocks."""

import numpy as np
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import AdditiveDecoder, BlockAutoencoder, JointDecoder
from unbraid.psa.layers._additive import blurred
from unbraid.psa.layers._networks import Shape
from unbraid.psa.losses import recombination_loss
from unbraid.psa.recipes.additive._restarts import Leader, Restarts
from unbraid.psa.recipes.base import cached_inputs, new_model, start_from_data
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.processes import all_gather, batch_mean, normal_like
from unbraid.shared.progress import log
from unbraid.shared.training import Losses, Run, eval_batches, fit_samples, mean_losses

_LAST_NOISE = 0.1  # as a share of the first
_JUDGED = 256  # images that rank the restarts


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
            loss = loss + config.recombine_weight * recombination_loss(model, whole_batch)
        return Losses(loss, {"rmse": batch_mean(squared.detach()).sqrt()})


def build_model(config: PSAConfig, shape: Shape, cache: FeatureCache) -> BlockAutoencoder:
    """A new model for images of `shape`."""
    kind = AdditiveDecoder if config.decoder == "additive" else JointDecoder
    conv, depth = config.networks == "conv", config.decoder_depth
    decoder = kind(config.blocks, shape, hidden=config.decoder_width, depth=depth, conv=conv)
    blur = config.encoder_blur
    return BlockAutoencoder(decoder, hidden=config.encoder_width, blur=blur, conv=conv)


def fit(
    model: BlockAutoencoder,
    config: PSAConfig,
    run: Run,
    cache: FeatureCache,
    used: ImageSet,
    held_out: ImageSet,
) -> None:
    """Train on `used`. With `restarts`, `model` ends as the best of several on `held_out`."""
    if config.blur and config.steps <= config.fade_steps:
        log.warning("The run ends before --fade-steps, while its error is still blurred.")
    inputs, held = cached_inputs(config, cache, used, held_out)
    seeds = np.random.SeedSequence(config.seed).generate_state(config.restarts - 1).tolist()
    models = [model, *(new_model(config.replace(seed=seed), cache) for seed in seeds)]
    objectives = [Objective(member, config) for member in models]

    def initialise() -> None:
        for member in models:
            start_from_data(member, inputs, config.seed)

    if not seeds:
        fit_samples(objectives[0], config, run, inputs, held, initialise=initialise)
        return
    judges = held if len(held) else inputs
    restarts = Restarts(objectives, config, judges.batch(evenly_spaced(len(judges), _JUDGED)))

    def validate() -> dict[str, float]:
        restarts.rank()
        return mean_losses(restarts, eval_batches(judges.batch, len(judges), config.batch_size))

    leader = Leader(restarts)
    hooks = {"model": leader, "validate": validate, "initialise": initialise}
    fit_samples(restarts, config, run, inputs, held, **hooks)
    model.load_state_dict(leader.state_dict())
