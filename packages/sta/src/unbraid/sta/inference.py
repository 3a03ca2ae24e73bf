"""Opening a run."""

import os

from unbraid.shared.training import Run, pick_device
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
