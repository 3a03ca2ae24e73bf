"""The models that sepclr can train. `config.recipe` names one of the modules here."""

from typing import Protocol

import torch
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.layers import TwoSpaces
from unbraid.sepclr.recipes.base import Parts
from unbraid.sepclr.recipes.inputs import Inputs
from unbraid.shared.training import Recipe, seeded


class SepCLRRecipe(Recipe[SepCLRConfig, Parts, TrainingSet, TwoSpaces], Protocol):
    """A recipe whose model has a common and a salient branch."""

    def build_model(self, config: SepCLRConfig, parts: Parts, /) -> TwoSpaces:
        """Make the model that training starts from."""


def recipe_of(config: SepCLRConfig) -> SepCLRRecipe:
    """The module that builds, fits and loads the model of these settings."""
    from unbraid.sepclr.recipes import cohort, contrastive, linear, patches

    match config.recipe:
        case "contrastive":
            return contrastive
        case "cohort":
            return cohort
        case "patches":
            return patches
        case "linear":
            return linear


def inputs_of(config: SepCLRConfig, preprocessing: Preprocessing, device: torch.device) -> Inputs:
    """What prepares samples for that model. A linear rival can take pooled patches too."""
    from unbraid.sepclr.recipes.patches import PatchInputs

    kind = PatchInputs if config.encoder == "patches" else Inputs
    return kind(config, preprocessing, device)


def build_model(
    config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None = None
) -> TwoSpaces:
    """Make a new model.

    Args:
        config: The settings.
        shape: Of a sample: `(F,)`, `(C, H, W)` or `(C, X, Y, Z)`.
        encoder: A module of your own, from a batch to vectors. Each space gets a copy of it.

    Returns:
        The model, with random weights even if `config.pretrained` names others.
    """
    return recipe_of(config).build_model(config, Parts(shape, encoder))


def new_model(config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None) -> TwoSpaces:
    """The model that a run with these settings starts from."""
    with seeded(config.seed):
        return build_model(config, shape, encoder)
