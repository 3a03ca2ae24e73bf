"""The autoencoder of latent blocks, behind psa's one interface."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from unbraid.psa.blocks._inference import TrainedBlocks, new_blocks
from unbraid.psa.blocks._model import BlockAutoencoder
from unbraid.psa.blocks._objective import BlockObjective
from unbraid.psa.blocks._report import add_blocks
from unbraid.psa.blocks._restarts import Leader, Restarts
from unbraid.psa.blocks._scores import block_pairs, block_scores
from unbraid.psa.config import BLOCK_SETTINGS, COMMON_SETTINGS, OWN_SETTINGS, PSAConfig
from unbraid.psa.family import Family, PairScores, start_from_data
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import Evaluation
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError
from unbraid.shared.progress import log
from unbraid.shared.report import Report
from unbraid.shared.training import Epochs, Run, Sampled, eval_batches, fit, mean_losses

_JUDGED = 256


class Blocks(Family[TrainedBlocks]):
    """The additive decoder and its joint twin."""

    trained, name = TrainedBlocks, "blocks, and no slots"
    ignores = OWN_SETTINGS - COMMON_SETTINGS - BLOCK_SETTINGS

    def objective(self, model: BlockAutoencoder, config: PSAConfig) -> nn.Module:
        if config.blur and config.steps <= config.fade_steps:
            log.warning("The run ends before --fade-steps, while its error is still blurred.")
        return BlockObjective(model, config)

    def fit_inputs(
        self, model: BlockAutoencoder, config: PSAConfig, run: Run, inputs: Features, held: Features
    ) -> None:
        if config.restarts == 1:
            super().fit_inputs(model, config, run, inputs, held)
            return
        self.objective(model, config)  # for its warning
        seeds = np.random.SeedSequence(config.seed).generate_state(config.restarts - 1).tolist()
        models = [model, *(new_blocks(config.replace(seed=seed)) for seed in seeds)]
        judges = held if len(held) else inputs
        restarts = Restarts(models, config, judges.batch(evenly_spaced(len(judges), _JUDGED)))

        def validate() -> dict[str, float]:
            restarts.rank()
            return mean_losses(restarts, eval_batches(judges.batch, len(judges), config.batch_size))

        def initialise() -> None:
            for member in models:
                start_from_data(member, inputs, config.seed)

        batches = Sampled(inputs.batch, Epochs(len(inputs), config.batch_size, config.seed))
        leader = Leader(restarts)
        fit(restarts, batches, config, run, model=leader, validate=validate, initialise=initialise)
        model.load_state_dict(leader.state_dict())

    def check_changes(self, trained: PSAConfig, config: PSAConfig) -> None:
        if (config.masks, config.num_slots) != (trained.masks, trained.num_slots):
            raise InputError("This run has blocks, so --masks and --num-slots do not apply.")

    def describe(self, config: PSAConfig) -> str:
        sizes = ", ".join(map(str, config.blocks))
        return f"Blocks of {sizes} latents and the {config.decoder} decoder"

    def mask_source(self, config: PSAConfig) -> str:
        return "decoder"

    def add_scores(self, result: Evaluation, model: TrainedBlocks, images: ImageSet) -> None:
        headings = {"rmse": "RMSE", "latent_matching": "latent matching"}
        caption = "Pixels are in 0..1, and the latent matching score is in points out of 100."
        result.add("Blocks", block_scores(model, images), headings, caption)

    def add_pictures(self, report: Report, model: TrainedBlocks, result: Evaluation) -> list[str]:
        problems = add_blocks(report, model, result.examples)
        result.add_pictures(report, "A pixel goes to the block that changes it most, if any does.")
        model_score, start = (
            result.scores.get(row, {}).get("latent_matching") for row in ("model", "initialised")
        )
        if model_score is not None and start is not None and model_score < start + 1:
            problems.append(
                "Training adds nothing to the latents. Before its first gradient step, the model's "
                f"latent matching score was {start:.1f}, and it is now {model_score:.1f}."
            )
        return problems

    def compare(self, models: Mapping[str, TrainedBlocks], images: ImageSet) -> PairScores:
        return block_pairs(models, images)
