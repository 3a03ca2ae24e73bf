"""From a config to its recipe, its model and its objective."""

from typing import Never, Protocol

from torch import Tensor, nn

from unbraid.shared.data import Clips
from unbraid.shared.errors import InputError
from unbraid.shared.losses import Losses
from unbraid.shared.training import Recipe, seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.recipes import behaviour, linear, rival, vae
from unbraid.sta.recipes._inputs import ClipData, Parts


class MotionRecipe(Recipe[STAConfig, Parts, ClipData, vae.TrainedSTA], Protocol):
    """A recipe whose model is a `SequenceVAE`, which is trained by gradients on clips."""

    def build_model(self, config: STAConfig, parts: Parts, /) -> SequenceVAE:
        """Make the model that training starts from."""


def motion_recipe(config: STAConfig) -> MotionRecipe:
    """The recipe of a model of motions. That of behaviours is refused."""
    match config.recipe:
        case "linear":
            return linear
        case "vae":
            return vae
        case "rival":
            return rival
        case "behaviour":
            raise InputError(behaviour.NO_MODULE)


def recipe_of(
    config: STAConfig,
) -> Recipe[STAConfig, Parts, Never, vae.TrainedSTA | behaviour.TrainedBehaviour]:
    """Any recipe. They are fitted to different kinds of data, so this one is for loading."""
    if config.recipe == "behaviour":
        return behaviour
    return motion_recipe(config)


def build_model(config: STAConfig, **parts: nn.Module) -> SequenceVAE:
    """Make the model that `train` would start from. It has still to `adapt` to the data.

    Args:
        config: The settings. The recipe `behaviour` has no networks, and is refused.
        **parts: An `encoder`, `decoder`, `fields` or `motion` in place of the config's.

    Returns:
        A `SequenceVAE` with random weights.
    """
    config.check()
    return motion_recipe(config).build_model(config, Parts(networks=parts))


def new_model(config: STAConfig) -> SequenceVAE:
    """The model that `build_model` makes from the run's seed."""
    with seeded(config.seed):
        return build_model(config)


class Objective(nn.Module):
    """From a batch of clips to the losses that `train` minimises.

    Args:
        model: From `build_model`.
        config: The settings. The recipe `behaviour` has no gradients, and is refused.
        stage_one_steps: For this many steps, speeds are 1. By default it is the share
            `config.stage_one` of `config.steps`.
    """

    def __init__(
        self, model: SequenceVAE, config: STAConfig, *, stage_one_steps: int | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.objective: vae.Objective | rival.Objective
        if config.recipe == "behaviour":
            raise InputError(behaviour.NO_MODULE)
        if isinstance(model, rival.AxisVAE):
            self.objective = rival.Objective(model, config)
        else:
            self.objective = vae.Objective(model, config, stage_one_steps=stage_one_steps)

    @property
    def model(self) -> SequenceVAE:
        """The model that is trained."""
        return self.objective.model

    def forward(self, clips: Clips, step: int = 0) -> Losses:
        """Score a batch of clips. In training mode they are jittered first.

        Args:
            clips: `frames` `(B, T + 1, 3, size, size)`, and true `spikes` for the supervised
                baseline.
            step: The optimiser step.

        Returns:
            The scalar loss, and its named terms.
        """
        losses: Losses = self.objective(clips, step)
        return losses

    def log_likelihood(self, frames: Tensor, samples: int = 32) -> Tensor:
        """An importance-weighted lower bound on log p(clip).

        Args:
            frames: `(B, T + 1, 3, size, size)` in 0..1.
            samples: How many draws are weighted.

        Returns:
            In nats, `(B,)`.
        """
        return self.objective.log_likelihood(frames, samples)
