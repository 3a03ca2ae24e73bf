"""Opening a run."""

import os

from unbraid.shared.config import recipe_of
from unbraid.shared.training import Run, pick_device
from unbraid.sta.config import STAConfig
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour
from unbraid.sta.recipes.vae._inference import TrainedSTA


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
    recipe = recipe_of(config)
    trained: TrainedSTA | TrainedBehaviour = recipe.load(opened, config, pick_device(device))
    return trained
