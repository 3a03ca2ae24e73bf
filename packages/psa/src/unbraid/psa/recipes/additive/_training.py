"""Building and training an autoencoder of latent blocks."""

import numpy as np

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import AdditiveDecoder, BlockAutoencoder, JointDecoder
from unbraid.psa.recipes.additive._objective import Objective
from unbraid.psa.recipes.additive._restarts import Leader, Restarts
from unbraid.psa.recipes.base import Parts, TrainingData, new_model, start_from_data
from unbraid.shared.data import evenly_spaced
from unbraid.shared.training import Run, eval_batches, fit_samples, mean_losses

_JUDGED = 256  # images that rank the restarts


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
