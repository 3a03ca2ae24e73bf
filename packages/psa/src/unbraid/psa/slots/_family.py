"""The autoencoder of slots, behind psa's one interface."""

from collections.abc import Mapping

from torch import nn

from unbraid.psa.config import BLOCK_SETTINGS, PASTE_SETTINGS, PSAConfig
from unbraid.psa.family import Family, PairScores
from unbraid.psa.model import SlotAutoencoder
from unbraid.psa.objective import Objective
from unbraid.psa.slots import _pruning
from unbraid.psa.slots._agreement import mean_contrast, slot_pairs
from unbraid.psa.slots._inference import TrainedPSA
from unbraid.psa.slots._posterior import has_posterior, save_posterior
from unbraid.psa.slots._report import add_slots
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import Evaluation
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main
from unbraid.shared.progress import track
from unbraid.shared.report import Report

_POSTERIOR_IMAGES = 1024


class Slots(Family[TrainedPSA]):
    """Slot attention or PSA, trained to reconstruct its input."""

    trained, name, ignores = TrainedPSA, "slots", BLOCK_SETTINGS | PASTE_SETTINGS

    def objective(self, model: SlotAutoencoder, config: PSAConfig) -> nn.Module:
        return Objective(model, config)

    @on_main
    def finish(self, model: TrainedPSA, images: ImageSet) -> None:
        if not has_posterior(model.run):
            chosen = evenly_spaced(len(images), _POSTERIOR_IMAGES)
            inputs = (model.cache.get(images, index, model.view) for index in chosen)
            found = [model.encode(x).mixture[:3] for x in track(inputs, "Posterior", len(chosen))]
            save_posterior(model.run, found)

    def check_changes(self, trained: PSAConfig, config: PSAConfig) -> None:
        if config.decoder == "noa" and config.num_slots != trained.num_slots:
            raise InputError(
                f"--num-slots: this run's noa decoder takes exactly {trained.num_slots}."
            )

    def editor(self, model: TrainedPSA) -> TrainedPSA:
        return model

    def describe(self, config: PSAConfig) -> str:
        return f"{config.variant} with {config.num_slots} slots and the {config.decoder} decoder"

    def mask_source(self, config: PSAConfig) -> str:
        return config.masks

    def add_scores(self, result: Evaluation, model: TrainedPSA, images: ImageSet) -> None:
        scores = _pruning.pruning_scores(model, images)
        result.add("Pruning", scores, _pruning.HEADINGS, _pruning.CAPTION)

    def add_pictures(self, report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
        return add_slots(report, model, result)

    def compare(self, models: Mapping[str, TrainedPSA], images: ImageSet) -> PairScores:
        return slot_pairs(models, images)

    def contrast(self, model: TrainedPSA, images: ImageSet) -> float | None:
        return mean_contrast(model, images)
