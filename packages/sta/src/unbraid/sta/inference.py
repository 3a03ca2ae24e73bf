"""Opening a run."""

import os

from unbraid.shared.training import Run, pick_device
from unbraid.sta.annotator import Annotator
from unbraid.sta.config import STAConfig
from unbraid.sta.recipes import Parts, recipe_of
from unbraid.sta.recipes.behaviour import TrainedBehaviour
from unbraid.sta.recipes.vae import TrainedSTA


def load(run: str | os.PathLike[str], *, device: str = "auto") -> TrainedSTA | TrainedBehaviour:
    """Open a run folder.

    Args:
        run: The folder, or its hub id.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        The trained model: a `TrainedBehaviour` for the preset `behaviour`.
    """
    opened = Run.open(run, "sta")
    config = opened.settings(STAConfig)
    return recipe_of(config).load(opened, config, Parts(pick_device(device)))


def as_trained(run: Annotator | str | os.PathLike[str]) -> Annotator:
    """A trained model as it is, or that of a run's folder."""
    return run if isinstance(run, Annotator) else load(run)
