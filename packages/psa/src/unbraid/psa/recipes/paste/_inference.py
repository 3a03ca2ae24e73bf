"""Applying a run whose encoder has learned from pasted objects."""

import torch
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.finding.slots import descriptors
from unbraid.psa.layers import SlotAutoencoder
from unbraid.psa.recipes import slots
from unbraid.psa.recipes.base import Parts, saved_model
from unbraid.psa.recipes.paste._encoder import Components
from unbraid.psa.recipes.slots._inference import TrainedPSA, slot_noise
from unbraid.shared.discovery import Cues, Evaluation, Objects
from unbraid.shared.encoders.components import GENERAL
from unbraid.shared.report import Report
from unbraid.shared.training import Run


class TrainedPaste(TrainedPSA):
    """A run whose encoder has learned from pasted objects."""

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues | None]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        config = self.config
        if not config.outline:
            return self.find(inputs), None
        found, cues = survey_slots(self.model, config, inputs)
        if config.masks != "attention" or config.prune is not None or config.merge is not None:
            found = self.find(inputs)
        return found, cues


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedPaste:
    """Open a run of this recipe."""
    return TrainedPaste(run, config, saved_model(run, config, parts), parts.cache)


def add_pictures(report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
    """Show the masks and, unless they are outlined, each slot. Return what looks wrong."""
    if not model.config.outline:
        return slots.add_pictures(report, model, result)
    result.add_pictures(report, "Each row's masks follow the photo's edges.")
    return result.warnings


def components_of(model: SlotAutoencoder) -> Components:
    """The first stage of a model of this recipe."""
    assert isinstance(model.standardise, Components)
    return model.standardise


@torch.no_grad()
def survey_slots(model: SlotAutoencoder, config: PSAConfig, inputs: Tensor) -> tuple[Objects, Cues]:
    """The attention of a model's slots on one input `(C, h, w)`, and the cues for outlining it."""
    mean = components_of(model).mean
    features = inputs.to(mean)
    components = components_of(model)(features[None])
    tokens = model.encoder(components)
    mixture = model.layer(tokens.flatten(1, 2), slot_noise(config).to(mean))
    found = Objects(mixture.attention[0].T.unflatten(1, tokens.shape[1:3]), mixture.mean[0])
    return found, Cues(
        tokens=tokens[0].movedim(-1, 0),
        saliency=components[0, -1],
        descriptors=descriptors(features, mean),
        features=components[0, :GENERAL],
        merge_cost=config.merge_cost,
    )
