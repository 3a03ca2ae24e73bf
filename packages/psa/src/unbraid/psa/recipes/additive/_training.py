"""Building and training an autoencoder of latent blocks."""

import numpy as np
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import AdditiveDecoder, BlockAutoencoder, JointDecoder
from unbraid.psa.layers._additive import blurred
from unbraid.psa.losses import recombination_loss
from unbraid.psa.recipes.additive._restarts import Leader, Restarts
from unbraid.psa.recipes.base import Parts, TrainingData, new_model, start_from_data
from unbraid.shared.data import evenly_spaced
from unbraid.shared.errors import warn
from unbraid.shared.processes import all_gather, batch_mean, normal_like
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


def build_model(config: PSAConfig, parts: Parts) -> BlockAutoencoder:
    """A new autoencoder of blocks."""
    kind = AdditiveDecoder if config.decoder == "additive" else JointDecoder
    conv = config.networks == "conv"
    decoder = kind(
        config.blocks,
        parts.input_shape(config),
        hidden=config.decoder_width,
        depth=config.decoder_depth,
        conv=conv,
    )
    return BlockAutoencoder(
        decoder, hidden=config.encoder_width, blur=config.encoder_blur, conv=conv
    )


def fit(run: Run, config: PSAConfig, data: TrainingData) -> None:
    """Train `restarts` models, and save the one that reconstructs the held-out images best."""
    if config.blur and config.steps <= config.fade_steps:
        warn("The run ends before --fade-steps, while its error is still blurred.")
    inputs, held_out = data.inputs(config)
    other_seeds = np.random.SeedSequence(config.seed).generate_state(config.restarts - 1).tolist()
    objectives = [
        Objective(new_model(config.replace(seed=seed), data.parts.cache), config)
        for seed in (config.seed, *other_seeds)
    ]

    def initialise() -> None:
        for objective in objectives:
            start_from_data(objective.model, inputs, config.seed)

    if config.restarts == 1:
        fit_samples(objectives[0], config, run, inputs, held_out, initialise=initialise)
        return

    judged = held_out if len(held_out) else inputs
    restarts = Restarts(objectives, config, judged.batch(evenly_spaced(len(judged), _JUDGED)))

    def validate() -> dict[str, float]:
        restarts.rank()
        return mean_losses(restarts, eval_batches(judged.batch, len(judged), config.batch_size))

    fit_samples(
        restarts,
        config,
        run,
        inputs,
        held_out,
        model=Leader(restarts),
        validate=validate,
        initialise=initialise,
    )
