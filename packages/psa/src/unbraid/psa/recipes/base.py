"""What the recipes of psa share: their protocol, what they are given, and what they return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import torch
from torch import nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import BlockAutoencoder, SlotAutoencoder
from unbraid.psa.layers._networks import Shape
from unbraid.psa.recipes import recipe_of
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Detector, Evaluation, TrainedSegmenter
from unbraid.shared.encoders import FeatureCache, Features
from unbraid.shared.losses import Losses
from unbraid.shared.places import references
from unbraid.shared.report import Report
from unbraid.shared.training import Epochs, Recipe, Run, load_weights, seeded

TRUTH = "true factors"
"""Stands for a run's name in a pair that compares it with the truth."""

Pair = tuple[str, str]
"""The names of two runs."""

PairScores = dict[Pair, dict[str, float]]

_START_ELEMENTS = 1 << 26  # how much of the data the closed-form start may hold at once
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Parts:
    """What a model needs beside its settings."""

    open_cache: Callable[[], FeatureCache]
    """Makes `cache`, and fetches any backbone for it. Only a model that needs one pays for that."""
    device: torch.device = _CPU
    shape: Shape | None = None
    """`(C, H, W)` of the inputs, if they do not come from `cache`."""
    precision: str = "fp32"
    """That of networks that are only applied: `fp32`, `bf16` or `fp16`."""

    @cached_property
    def cache(self) -> FeatureCache:
        """Turns images into the model's inputs: pixels, or a frozen backbone's features."""
        return self.open_cache()

    def input_shape(self, config: PSAConfig) -> Shape:
        """`(C, H, W)` of the model's inputs."""
        if self.shape is not None:
            return self.shape
        side = config.image_size
        backbone = self.cache.backbone
        if backbone is None:
            return 3, side, side
        return backbone.width, *backbone.grid(side, side)


@dataclass(frozen=True)
class TrainingData:
    """The images that `train` has read."""

    parts: Parts
    used: ImageSet
    """Those to train on."""
    held_out: ImageSet
    """Those to validate on."""
    labelled: ImageSet | None = None
    """The corrected photos of `--labelled`, with their masks."""

    def inputs(self, config: PSAConfig) -> tuple[Features, Features]:
        """The model's inputs for `used`, with any mirror images, and for `held_out`."""
        side = config.image_size
        plain = [Resize(side, side)]
        mirrored = [Resize(side, side, flip=True)] if config.flip else []
        cache = self.parts.cache
        return cache.fill(self.used, plain + mirrored), cache.fill(self.held_out, plain)


class Trained(TrainedSegmenter):
    """A run's model with its preprocessing."""

    config: PSAConfig

    def __init__(self, run: Run, config: PSAConfig, model: nn.Module, cache: FeatureCache) -> None:
        self.run = run
        self.config = config
        self.model = model.eval()
        self.cache = cache
        self.view = Resize(config.image_size, config.image_size)
        self.device = next(model.parameters()).device

    def untrained(self) -> Self:
        """The same run as it was before it saw data."""
        model = new_model(self.run.settings(PSAConfig), self.cache).to(self.device)
        return type(self)(self.run, self.config, model, self.cache)

    def initialised(self) -> Self | None:
        """The same run after its closed-form start, and before its first gradient step."""
        start = self.untrained()
        weights = self.run.initial_weights()
        if weights is None:
            return None if start.model.adapts else start
        load_weights(start.model, weights, self.run.path)
        return start

    def reseeded(self) -> Self:
        """The same run with the next seed."""
        config = self.config.replace(seed=(self.config.seed + 1) % 2**32)
        return type(self)(self.run, config, self.model, self.cache)

    def record(self, beside: Path) -> dict[str, Any]:
        """Where the run is, and the settings that `load` may have changed."""
        names = ("masks", "prune", "merge", "merge_cost", "num_slots", "seed")
        changes = {name: getattr(self.config, name) for name in names}
        return {"run": references(self.run.path, beside), "load": changes}

    def keep_statistics(self, images: ImageSet) -> None:
        """Add to the run's folder whatever else it keeps of its training `images`, if missing."""

    def contrast(self, images: ImageSet) -> float | None:
        """The decoder's compositional contrast, where that can be computed."""
        return None


Model = TypeVar("Model", bound=nn.Module)
Applied = TypeVar("Applied", bound=Detector)


class PSARecipe(Recipe[PSAConfig, Parts, TrainingData, Applied], Protocol[Model, Applied]):
    """A recipe of psa. Beside `build_model`, `fit` and `load`, it has a part in each evaluation."""

    @property
    def Objective(self) -> Callable[[Model, PSAConfig], nn.Module]:
        """The module from a batch and a step to their losses."""

    def build_model(self, config: PSAConfig, parts: Parts, /) -> Model:
        """Make the model that training starts from."""

    def add_scores(self, result: Evaluation, model: Applied, images: ImageSet, /) -> None:
        """Add the recipe's own scores to an evaluation."""

    def add_pictures(self, report: Report, model: Applied, result: Evaluation, /) -> list[str]:
        """Add the recipe's own pictures to a report, and return what looks wrong."""

    def compare(
        self, models: Mapping[str, Applied], images: ImageSet, pairs: Sequence[Pair], /
    ) -> PairScores:
        """Score how well each pair agrees. Those with `TRUTH` are left out if it is unknown."""


class Objective(nn.Module):
    """From a batch to the losses that `train` minimises, for the model of any recipe.

    Args:
        model: From `build_model`.
        config: The settings.
    """

    def __init__(self, model: nn.Module, config: PSAConfig) -> None:
        super().__init__()
        self.config = config
        self.of_recipe: nn.Module = recipe_of(config).Objective(model, config)

    @property
    def model(self) -> nn.Module:
        """The model that it was given."""
        return self.of_recipe.get_submodule("model")

    def forward(self, batch: object, step: int = 0) -> Losses:
        """Compute the losses of a batch.

        Args:
            batch: Pixels in 0..1 or frozen features, `(B, C, H, W)`. The recipe paste takes a
                pair: those, and each label's share of each cell, `(B, H W, L)`. The recipe
                objects takes a batch of `finding.net.Example`.
            step: The optimiser step, from 0. Annealing and fading follow it.

        Returns:
            The scalar loss, and its named terms.
        """
        losses: Losses = self.of_recipe(batch, step)
        return losses


def build_model(
    config: PSAConfig, shape: Shape | None = None
) -> SlotAutoencoder | BlockAutoencoder | nn.Module:
    """Make the model that `train` would start from.

    Args:
        config: The settings.
        shape: `(C, H, W)` of the inputs. By default that of images of `config.image_size`, or of
            their features, for which the backbone is fetched.

    Returns:
        A `SlotAutoencoder` for the recipes slots and paste, a `BlockAutoencoder` for additive, and
        the network of objects.
    """
    config.check()
    backbone = None if shape else config.backbone
    parts = Parts(lambda: FeatureCache.of(backbone, _CPU, config.feature_kinds), shape=shape)
    model: nn.Module = recipe_of(config).build_model(config, parts)
    return model


def new_model(config: PSAConfig, cache: FeatureCache) -> Any:
    """The model of the config's recipe from its seed, for the inputs that `cache` gives."""
    with seeded(config.seed):
        return recipe_of(config).build_model(config, Parts(lambda: cache))


def saved_model(run: Run, config: PSAConfig, parts: Parts) -> Any:
    """The same with the weights of `run`, on the device."""
    model = new_model(config, parts.cache)
    run.load_model(model)
    return model.to(parts.device)


@torch.no_grad()
def start_from_data(model: SlotAutoencoder | BlockAutoencoder, inputs: Features, seed: int) -> None:
    """Set what a model has in closed form, from a sample of its `inputs`."""
    if not model.adapts:
        return
    count = min(max(_START_ELEMENTS // inputs[0].numel(), 1), len(inputs))
    sample = inputs.batch(Epochs(len(inputs), count, seed)(0).tolist())
    model.adapt(sample.to(next(model.parameters()).device))
