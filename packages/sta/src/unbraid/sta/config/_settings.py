"""The settings of a run, as one flat dataclass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from unbraid.shared.config import Count, Positive, Settings, TrainConfig, Whole, refuse_broken
from unbraid.sta.config._behaviour import BehaviourSettings
from unbraid.sta.config._motions import (
    ClipSettings,
    LinearSettings,
    NetworkSettings,
    ObjectiveSettings,
)
from unbraid.sta.config._tracks import RecordingSettings, TrackSettings

_NETWORKS = "vae, linear, rival"


@dataclass(frozen=True, kw_only=True)
class SizeSettings(Settings):
    """The sizes that every model has."""

    fields: Count = 4
    """K, the number of motions to look for. Unless --signed, a motion and its reverse are two."""
    latent: Count = 64
    """The size of z."""


@dataclass(frozen=True, kw_only=True)
class STAConfig(
    ObjectiveSettings,
    NetworkSettings,
    LinearSettings,
    BehaviourSettings,
    TrackSettings,
    ClipSettings,
    RecordingSettings,
    SizeSettings,
    TrainConfig,
):
    """The data, the model and its training. The defaults are the preset `footage-cpu`."""

    ESSENTIAL: ClassVar[tuple[str, ...]] = ("fields", "follow", "animals", *TrainConfig.ESSENTIAL)
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **TrainConfig.SECTIONS,
        "latent": "model",
        "fps": "data",
        "image_size": f"{_NETWORKS}: clips",
        "follow": "behaviour",
        "signed": "linear",
        "coefficients": _NETWORKS,
        "stage_one": f"{_NETWORKS}: objective",
    }
    RECIPES: ClassVar[Mapping[str, str]] = {
        **{name: f"unbraid.sta.recipes.{name}" for name in ("vae", "linear", "behaviour")},
        "rival": "unbraid.sta.experiments.rivals",
    }

    steps: Count = 1000
    """Optimiser steps. Raise it to train a finished run further."""
    batch_size: Annotated[int, Ge(2)] = 24
    """Clips in one forward pass."""
    learning_rate: Positive = 1e-3
    """AdamW's peak learning rate."""
    warmup_steps: Whole = 50
    """Steps over which the learning rate rises from zero."""
    max_grad_norm: Positive | None = 100.0
    """Gradients are clipped to this norm."""

    @property
    def recipe(self) -> str:
        """The model that these settings describe."""
        if self.exclusive:
            return "behaviour"
        return "rival" if self.rival != "none" else "linear" if self.linear_start else "vae"

    @property
    def stage_one_steps(self) -> int:
        """How many steps of a new run hold the speeds at 1."""
        return math.ceil(self.stage_one * self.steps)

    def check(self) -> None:
        """Refuse settings that contradict each other."""
        refuse_broken(
            {
                "--follow, --animals and --bout-seconds need --preset behaviour.": (
                    not self.exclusive
                    and (self.follow, self.animals, self.bout_seconds) != ("none", 1, None)
                ),
                "--labels and --points need --preset behaviour.": (
                    not self.exclusive and bool(self.labels or self.points)
                ),
                "--points needs two or more.": len(set(self.points)) == 1,
                "--animals needs --follow above or side.": (
                    self.follow == "none" and self.animals > 1
                ),
                "--signed and --centre need --linear-start and --coefficients sparse.": (
                    (self.signed or self.centre)
                    and not (self.linear_start and self.coefficients == "sparse")
                ),
                "--rival needs --coefficients dense, --no-linear-start, and --fields no more than "
                "--latent.": (
                    self.rival != "none"
                    and (
                        self.coefficients != "dense"
                        or self.linear_start
                        or self.fields > self.latent
                    )
                ),
                "--centre needs a --latent of 6 or more.": self.centre and self.latent < 6,
                "--separate-spikes needs --coefficients sparse.": (
                    self.separate_spikes and self.coefficients != "sparse"
                ),
                "--fps cannot exceed --frame-rate.": (
                    (self.fps or 0) > (self.frame_rate or self.fps or 0)
                ),
            }
        )
