"""What the recipes of psa share."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from unbraid.psa.config import PSAConfig
from unbraid.shared.config import recipe_of
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import TrainedSegmenter
from unbraid.shared.encoders import FeatureCache, Features
from unbraid.shared.places import references
from unbraid.shared.training import Epochs, Run, load_weights, seeded

TRUTH = "true factors"
"""Stands for a run's name in a pair that compares it with the truth."""


PairScores = dict[tuple[str, str], dict[str, float]]


_START_ELEMENTS = 1 << 26  # how much of the data the closed-form start may hold at once


class Trained(TrainedSegmenter):
    """A run's model with its preprocessing."""

    model: Any

    def __init__(self, run: Run, config: PSAConfig, model: nn.Module, cache: FeatureCache) -> None:
        self.run, self.config, self.model, self.cache = run, config, model.eval(), cache
        self.view = Resize(config.image_size, config.image_size)
        self.device = next(model.parameters()).device

    def untrained(self) -> Self:
        """The same run as it was before it saw data."""
        model = new_model(self.run.settings(PSAConfig), self.cache).to(self.device)
        return type(self)(self.run, self.config, model, self.cache)

    def reseeded(self) -> Self:
        """The same run with the next seed."""
        config = self.config.replace(seed=(self.config.seed + 1) % 2**32)
        return type(self)(self.run, config, self.model, self.cache)

    def record(self, beside: Path) -> dict[str, Any]:
        """Where the run is, and the settings that `load` may have changed."""
        names = ("masks", "prune", "merge", "merge_cost", "num_slots", "seed")
        changes = {name: getattr(self.config, name) for name in names}
        return {"run": references(self.run.path, beside), "load": changes}

    def initialised(self) -> Self | None:
        """The same run after its closed-form start, and before its first gradient step."""
        start = self.untrained()
        if (kept := self.run.initial_weights()) is None:
            return None if start.model.adapts else start
        load_weights(start.model, kept, self.run.path)
        return start

    def keep_statistics(self, images: ImageSet) -> None:
        """Add to the run's folder whatever else it keeps of its training `images`."""

    def contrast(self, images: ImageSet) -> float | None:
        """The decoder's compositional contrast, where that can be computed."""
        return None


@torch.no_grad()
def start_from_data(model: Any, inputs: Features, seed: int) -> None:
    """Set what a model has in closed form, from a sample of its `inputs`."""
    count = min(max(_START_ELEMENTS // inputs[0].numel(), 1), len(inputs))
    if model.adapts:
        sample = inputs.batch(Epochs(len(inputs), count, seed)(0).tolist())
        model.adapt(sample.to(next(model.parameters()).device))


def build_model(config: PSAConfig, shape: tuple[int, int, int] | None = None) -> Any:
    """Make the model that `train` would start from.

    Args:
        config: The settings.
        shape: `(C, H, W)` of the inputs. By default that of images of `config.image_size`, or of
            their features, for which the backbone is fetched.

    Returns:
        A `SlotAutoencoder` or a `BlockAutoencoder`, with random weights.
    """
    config.check()
    name = None if shape else config.backbone
    cache = FeatureCache.of(name, torch.device("cpu"), config.feature_kinds)
    return recipe_of(config).build_model(config, shape or input_shape(config, cache), cache)


def new_model(config: PSAConfig, cache: FeatureCache) -> Any:
    """The same from the run's seed, for the inputs that `cache` gives."""
    with seeded(config.seed):
        return recipe_of(config).build_model(config, input_shape(config, cache), cache)


def input_shape(config: PSAConfig, cache: FeatureCache) -> tuple[int, int, int]:
    """`(C, H, W)` of what `cache` gives the model."""
    side, backbone = config.image_size, cache.backbone
    return (3, side, side) if backbone is None else (backbone.width, *backbone.grid(side, side))


def cached_inputs(
    config: PSAConfig, cache: FeatureCache, used: ImageSet, held_out: ImageSet
) -> tuple[Features, Features]:
    """The model's inputs for both sets of images, with any mirror images of the first."""
    views = [Resize(config.image_size, config.image_size, flip=flip) for flip in (False, True)]
    return cache.fill(used, views if config.flip else views[:1]), cache.fill(held_out, views[:1])
