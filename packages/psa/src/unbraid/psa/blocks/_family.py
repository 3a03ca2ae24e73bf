"""The autoencoder of latent blocks, behind psa's one interface."""

from collections.abc import Mapping

from torch import nn

from unbraid.psa.blocks._inference import TrainedBlocks
from unbraid.psa.blocks._model import BlockAutoencoder
from unbraid.psa.blocks._objective import BlockObjective
from unbraid.psa.blocks._report import add_blocks
from unbraid.psa.blocks._scores import block_pairs, block_scores
from unbraid.psa.config import BLOCK_SETTINGS, COMMON_SETTINGS, OWN_SETTINGS, PSAConfig
from unbraid.psa.family import Family, PairScores
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation
from unbraid.shared.errors import InputError
from unbraid.shared.progress import log
from unbraid.shared.report import Report


class Blocks(Family[TrainedBlocks]):
    """The additive decoder and its joint twin."""

    trained, name = TrainedBlocks, "blocks, and no slots"
    ignores = OWN_SETTINGS - COMMON_SETTINGS - BLOCK_SETTINGS

    def objective(self, model: BlockAutoencoder, config: PSAConfig) -> nn.Module:
        if config.blur and config.steps <= config.fade_steps:
            log.warning("The run ends before --fade-steps, while its error is still blurred.")
        return BlockObjective(model, config)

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
