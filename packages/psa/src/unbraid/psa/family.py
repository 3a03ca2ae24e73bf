"""The one interface to psa's kinds of model. `inference.family_of` picks one from the settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import torch
from torch import nn

from unbraid.psa.config import PSAConfig
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Evaluation, TrainedSegmenter
from unbraid.shared.encoders import FeatureCache, Features
from unbraid.shared.errors import InputError
from unbraid.shared.places import references
from unbraid.shared.report import Report
from unbraid.shared.training import (
    Epochs,
    Run,
    Sampled,
    eval_batches,
    fit,
    load_weights,
    mean_losses,
)

__all__ = ["TRUTH", "Family", "PairScores", "Trained", "start_from_data"]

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

    @classmethod
    @abstractmethod
    def new_model(cls, config: PSAConfig, cache: FeatureCache) -> nn.Module:
        """The module that a run with these settings starts from."""

    def untrained(self) -> Self:
        """The same run as it was before it saw data."""
        model = self.new_model(self.run.settings(PSAConfig), self.cache).to(self.device)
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

    def initialised(self, images: ImageSet) -> Self:
        """The same run after its closed-form start, and before its first gradient step."""
        start = self.untrained()
        if (kept := self.run.initial_weights()) is not None:
            load_weights(start.model, kept, self.run.path)
        else:
            start_from_data(start.model, self.cache.fill(images, [self.view]), self.config.seed)
        return start


T = TypeVar("T", bound=Trained)


class Family(ABC, Generic[T]):
    """How one kind of model is trained, scored and shown.

    Attributes:
        trained: Its `Trained`.
        name: What to call it in a message.
        ignores: The fields of `PSAConfig` that mean nothing to it.
    """

    trained: type[T]
    name: str
    ignores: frozenset[str]

    @abstractmethod
    def objective(self, model: Any, config: PSAConfig) -> nn.Module:
        """What `fit` minimises."""

    def fit(
        self,
        model: nn.Module,
        config: PSAConfig,
        run: Run,
        cache: FeatureCache,
        used: ImageSet,
        held_out: ImageSet,
    ) -> None:
        """Train on the inputs of `used`, and validate on those of `held_out`."""
        side = config.image_size
        views = [Resize(side, side, flip=flip) for flip in (False, True)]
        inputs = cache.fill(used, views if config.flip else views[:1])
        self.fit_inputs(model, config, run, inputs, cache.fill(held_out, views[:1]))

    def fit_inputs(
        self, model: Any, config: PSAConfig, run: Run, inputs: Features, held: Features
    ) -> None:
        """As `fit`, once the images have become the model's inputs."""
        objective = self.objective(model, config)

        def validate() -> dict[str, float]:
            return mean_losses(objective, eval_batches(held.batch, len(held), config.batch_size))

        fit(
            objective,
            Sampled(inputs.batch, Epochs(len(inputs), config.batch_size, config.seed)),
            config,
            run,
            model=model,
            validate=validate if len(held) else None,
            initialise=lambda: start_from_data(model, inputs, config.seed),
        )

    def finish(self, model: T, images: ImageSet) -> None:
        """Add to the run's folder whatever else it keeps of its training `images`."""

    def check_changes(self, trained: PSAConfig, config: PSAConfig) -> None:
        """Refuse settings for inference, `config`, that a model so `trained` cannot follow."""

    def editor(self, model: T) -> Any:
        """The model, if it can `sample` and `edit`."""
        raise InputError(f"{model.run.path} has {self.name}, so it cannot draw from slots.")

    @abstractmethod
    def describe(self, config: PSAConfig) -> str:
        """The model in a few words."""

    @abstractmethod
    def mask_source(self, config: PSAConfig) -> str:
        """What its masks come from."""

    @abstractmethod
    def add_scores(self, result: Evaluation, model: T, images: ImageSet) -> None:
        """Add the scores that only this kind has."""

    @abstractmethod
    def add_pictures(self, report: Report, model: T, result: Evaluation) -> list[str]:
        """Show the examples of `result`, and return what looks wrong."""

    @abstractmethod
    def compare(self, models: Mapping[str, T], images: ImageSet) -> PairScores:
        """The agreement of every two models, and of each with any true factors."""

    def contrast(self, model: T, images: ImageSet) -> float | None:
        """The decoder's compositional contrast, where that can be computed."""
        return None


@torch.no_grad()
def start_from_data(model: Any, inputs: Features, seed: int) -> None:
    """Set what a model has in closed form, from a sample of its `inputs`."""
    count = min(max(_START_ELEMENTS // inputs[0].numel(), 1), len(inputs))
    if model.adapts:
        sample = inputs.batch(Epochs(len(inputs), count, seed)(0).tolist())
        model.adapt(sample.to(next(model.parameters()).device))
