"""The model that a config describes."""

from unbraid.shared.training import seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.model._axes import AxisVAE
from unbraid.sta.model._vae import SequenceVAE


def build_model(config: STAConfig) -> SequenceVAE:
    """A new model, which has still to `adapt` to the data.

    Args:
        config: The settings.

    Returns:
        The model, with random weights.
    """
    config.check()
    return (SequenceVAE if config.rival == "none" else AxisVAE)(config)


def new_model(config: STAConfig) -> SequenceVAE:
    """The model that a run with these settings starts from."""
    with seeded(config.seed):
        return build_model(config)
