"""The settings of a run, as one flat dataclass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge

from unbraid.shared.config import (
    Count,
    Groups,
    LoopSettings,
    OptimiserSettings,
    Positive,
    Settings,
    TrainConfig,
    Whole,
)
from unbraid.shared.errors import InputError
from unbraid.sta.config._behaviour import BehaviourSettings
from unbraid.sta.config._motions import (
    ClipSettings,
    LinearSettings,
    NetworkSettings,
    ObjectiveSettings,
    RivalSettings,
    StageSettings,
)
from unbraid.sta.config._tracks import RecordingSettings, TrackSettings

_NETWORKS = (ClipSettings, NetworkSettings, StageSettings, OptimiserSettings, LoopSettings)
_LEAST_CENTRED_LATENT = 6  # two for the place, three for the colour, and one for the shape


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """Which model is trained, and the sizes that every model has."""

    recipe: Literal["linear", "vae", "rival", "behaviour"] = "linear"
    """vae is the paper's model. linear starts it from principal components and least squares.
    rival is a VAE of single frames. behaviour finds lasting behaviours, one at a time."""
    fields: Count = 4
    """How many motions or behaviours to look for. Unless --signed, a reverse is another motion."""
    latent: Count = 64
    """The size of z."""


@dataclass(frozen=True, kw_only=True)
class STAConfig(
    ModelSettings,
    RecordingSettings,
    TrackSettings,
    BehaviourSettings,
    ClipSettings,
    LinearSettings,
    NetworkSettings,
    ObjectiveSettings,
    RivalSettings,
    StageSettings,
    TrainConfig,
):
    """The data, the model and its training. The defaults are the preset `footage-cpu`."""

    MAIN_FLAGS: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "what to find": ("fields", "labels", "unlabelled"),
        "recordings": ("frame_rate", "follow", "animals", "points", "subjects"),
        **TrainConfig.MAIN_FLAGS,
    }
    RECIPES: ClassVar[Mapping[str, Groups]] = {
        "linear": (*_NETWORKS, ObjectiveSettings, LinearSettings),
        "vae": (*_NETWORKS, ObjectiveSettings),
        "rival": (*_NETWORKS, RivalSettings),
        "behaviour": (TrackSettings, BehaviourSettings),
    }

    steps: Count = 600
    """Optimiser steps, or rounds of EM. Raise it to train a finished run further."""
    batch_size: Annotated[int, Ge(2)] = 24
    """Clips in one forward pass."""
    warmup_steps: Whole = 50
    """Steps over which the learning rate rises from zero."""
    max_grad_norm: Positive | None = 100.0
    """Gradients are clipped to this norm."""

    @property
    def stage_one_steps(self) -> int:
        """How many steps of a new run hold the speeds at 1."""
        return math.ceil(self.stage_one * self.steps)

    def check(self) -> None:
        """Refuse settings that contradict each other."""
        if self.fps and self.frame_rate and self.fps > self.frame_rate:
            raise InputError("--fps cannot exceed --frame-rate.")
        if self.recipe == "behaviour":
            self._check_tracks()
        elif self.recipe == "rival":
            if self.fields > self.latent:
                raise InputError(
                    "A rival's fields are axes of z, so --fields cannot exceed --latent."
                )
        else:
            self._check_fields()

    def _check_tracks(self) -> None:
        if self.unlabelled != "auto" and self.labels is None:
            raise InputError("--unlabelled needs --labels.")
        if len(set(self.points)) == 1:
            raise InputError("--points needs two or more.")
        if self.follow == "none" and self.animals > 1:
            raise InputError("--animals needs --follow above or side.")

    def _check_fields(self) -> None:
        sparse = self.coefficients == "sparse"
        if self.separate_spikes and not sparse:
            raise InputError("--separate-spikes needs --coefficients sparse.")
        if (self.signed or self.centre) and not (sparse and self.recipe == "linear"):
            raise InputError(
                "--signed and --centre need --recipe linear and --coefficients sparse."
            )
        if self.centre and self.latent < _LEAST_CENTRED_LATENT:
            raise InputError(f"--centre needs a --latent of {_LEAST_CENTRED_LATENT} or more.")
