"""What the recipes of every method share."""

from typing import Any, Protocol, TypeVar

from torch import nn

from unbraid.shared.config import TrainConfig
from unbraid.shared.training._batches import Sampled, eval_batches, mean_losses
from unbraid.shared.training._loop import fit
from unbraid.shared.training._random import Epochs
from unbraid.shared.training.runs._run import Run

Config = TypeVar("Config", bound=TrainConfig, contravariant=True)
Parts = TypeVar("Parts", contravariant=True)
Data = TypeVar("Data", contravariant=True)
Trained = TypeVar("Trained", covariant=True)


class Recipe(Protocol[Config, Parts, Data, Trained]):
    """One model that a method can train. A module with these three functions is a recipe.

    The config's `RECIPES` has the settings that it reads. Each method fills in four types: its
    `Config`; the `Parts` that a model needs beside its settings, such as a device or a frozen
    backbone; the `Data` that `train` has read; and the `Trained` model that users get.

    A recipe that is trained by gradients also has a class `Objective`, which maps a batch and a
    step to `Losses`.
    """

    def build_model(self, config: Config, parts: Parts, /) -> nn.Module:
        """Make the model that training starts from."""

    def fit(self, run: Run, config: Config, data: Data, /) -> None:
        """Train or resume, and save in `run` everything that `load` needs."""

    def load(self, run: Run, config: Config, parts: Parts, /) -> Trained:
        """Open the model that `fit` saved."""


def fit_recipe(
    recipe: Recipe[Config, Any, Data, object], run: Run, config: Config, data: Data
) -> None:
    """Fit a recipe unless the run is finished, which it is only once `fit` has returned.

    Args:
        recipe: What to train.
        run: From `Run.start`.
        config: The settings.
        data: What the recipe's `fit` takes.
    """
    if not run.finished(config):
        recipe.fit(run, config, data)
        run.close()


class Samples(Protocol):
    """Training data that is read by index."""

    def __len__(self) -> int: ...

    def batch(self, indices: list[int]) -> Any:
        """Those samples."""


def fit_samples(
    objective: nn.Module,
    config: TrainConfig,
    run: Run,
    used: Samples,
    held_out: Samples,
    **options: Any,
) -> None:
    """Train on shuffled epochs of `used`, and validate on `held_out`.

    Args:
        objective: As for `fit`. If it has a `model`, that is what the run saves.
        config: The settings.
        run: From `Run.start`.
        used: The samples to train on.
        held_out: Those for the validation curve, if any.
        **options: More arguments of `fit`.
    """

    def validate() -> dict[str, float]:
        batches = eval_batches(held_out.batch, len(held_out), config.batch_size)
        return mean_losses(objective, batches)

    batches = Sampled(used.batch, Epochs(len(used), config.batch_size, config.seed))
    options.setdefault("model", getattr(objective, "model", None))
    options.setdefault("validate", validate if len(held_out) else None)
    fit(objective, batches, config, run, **options)
