"""Making the model of any recipe."""

from typing import Any

from torch import nn

from unbraid.shared.config import recipe_of
from unbraid.shared.training import seeded
from unbraid.sta.config import STAConfig


def build_model(config: STAConfig, **parts: nn.Module) -> Any:
    """Make the model that `train` would start from. It has still to `adapt` to the data.

    Args:
        config: The settings.
        **parts: An `encoder`, `decoder`, `fields` or `motion` in place of the config's.

    Returns:
        A `SequenceVAE` with random weights.
    """
    config.check()
    return recipe_of(config).build_model(config, **parts)


def new_model(config: STAConfig) -> Any:
    """The same from the run's seed."""
    with seeded(config.seed):
        return build_model(config)
