"""The settings of a run, and named sets of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Lt

from unbraid.shared.config import (
    LONG_RUN,
    Count,
    Fraction,
    NonNegative,
    Positive,
    TrainConfig,
    Whole,
    refuse_broken,
)
from unbraid.shared.errors import Limits

_NETWORKS = "vae, linear, rival"
_Chance = Annotated[float, Gt(0), Lt(1)]


@dataclass(frozen=True, kw_only=True)
class STAConfig(TrainConfig):
    """The data, the model and its training. The defaults are the preset `footage-cpu`."""

    ESSENTIAL: ClassVar[tuple[str, ...]] = ("fields", "follow", "animals", *TrainConfig.ESSENTIAL)
    SECTIONS: ClassVar[Mapping[str, str]] = {
        **TrainConfig.SECTIONS,
        "image_size": f"{_NETWORKS}: clips",
        "hold_out": "data",
        "jitter": f"{_NETWORKS}: clips",
        "split": "data",
        "exclusive": "behaviour",
        "signed": "linear",
        "coefficients": _NETWORKS,
        "latent": "model",
        "decoder": _NETWORKS,
        "stage_one": f"{_NETWORKS}: objective",
    }
    RECIPES: ClassVar[Mapping[str, str]] = {
        **{name: f"unbraid.sta.recipes.{name}" for name in ("vae", "linear", "behaviour")},
        "rival": "unbraid.sta.experiments.rivals",
    }

    fields: Count = 4
    """K, the number of motions to look for. Unless --signed, a motion and its reverse are two."""
    fps: Positive | None = None
    """Frames taken per second. By default about 10, or every frame of short footage."""
    frame_rate: Positive | None = None
    """The rate at which the frames were taken. By default a video's own; else --fps, or 10."""
    image_size: Annotated[int, Ge(4)] = 40
    """The side of the square that whole frames are resized to."""
    clip_steps: Count = 6
    """Frame pairs in a clip, or as many as short recordings allow."""
    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.2
    """The share of the data kept out of training."""
    jitter: NonNegative = 0.04
    """The spread of a random shift, zoom and turn of half the clips, less the background."""
    digit_jitter: NonNegative = 0.06
    """The spread of a random shear, stretch and shift of half of MNIST's training digits."""
    moving: tuple[str, ...] = ()
    """The factors of a grid that move. By default Shapes3D's hues and scale, or all but one."""

    split: str | None = None
    """The part to train on, or all. By default train/, if val/ or test/ lies beside it."""
    subjects: str | None = None
    """A table of each video's subject. Whole subjects are then held out."""

    exclusive: bool = False
    """Find lasting behaviours, one at a time, with the model of the behaviour preset."""
    follow: Literal["auto", "above", "side", "none"] = "none"
    """Follow each subject, seen from above or from the side. The behaviour preset has auto."""
    animals: Annotated[int, Ge(1), Le(32)] = 1
    """How many subjects each video has."""
    labels: str | None = None
    """A few labelled bouts, as a table or from BORIS. The behaviours are then those labels."""
    points: tuple[str, ...] = ()
    """The keypoints to use, by name. By default all that move."""
    social: bool = True
    """With keypoints of several animals, let the model see how they stand to each other."""
    bout_seconds: Positive | None = None
    """The median length of a bout of behaviour. By default the data sets it."""
    max_cells: Count = Limits.max_cells
    """Refuse a file of keypoints with more numbers than this."""
    min_likelihood: Fraction = 0.6
    """DeepLabCut's points with a lower likelihood are taken for missing."""

    signed: bool = False
    """Let each field run both ways, as steering does. Needs the linear start."""
    centre: bool = False
    """Encode one plain subject by its place, its colour and its shape. Needs the linear start."""
    coefficients: Literal["sparse", "dense", "supervised"] = "sparse"
    """Spike and slab; or a baseline, with Gaussian coefficients or with the true spikes given."""
    rival: Literal["none", "beta-vae", "factor-vae", "slow-vae"] = "none"
    """Train a VAE of single frames, whose fields are the axes of z that change most. Needs
    --coefficients dense and --no-linear-start."""
    separate_spikes: bool = False
    """Switch each field's potential and rotational parts apart."""
    linear_start: bool = True
    """Encode by principal components, start the fields by least squares, and infer the motion by
    projecting onto them. The networks learn corrections. Otherwise they learn everything."""
    latent: Count = 64
    """The size of z."""
    decoder: Literal["layers", "conv"] = "layers"
    """layers paints single-coloured masks over a background; conv is a plain conv decoder."""
    width: Count = 256
    """Hidden units of the decoder and the encoder. conv starts from a quarter as many channels."""
    layers: Count = 3
    """Coloured layers that the decoder paints over the background."""
    field_width: Count = 64
    """Hidden units of each potential and each rotational part."""
    motion_width: Annotated[int, Ge(2)] = 256
    """Hidden units of the network that infers spikes and speeds."""

    noise: Positive = 0.75
    """The likelihood's standard deviation, as a multiple of the frames' own."""
    first_rate: _Chance = 0.1
    """The prior's chance of a spike in a clip's first step."""
    switch_rate: _Chance = 0.1
    """The prior's chance that a spike differs from the one before."""
    slab_scale: Positive = 0.4
    """The scale of the speeds' prior, a Laplace distribution around 1."""
    stage_one: Fraction = 0.2
    """The share of the steps in which speeds are held at 1. A resumed run keeps its first count."""
    held_speeds: Fraction = 0.0
    """The share of clips whose speeds stay at 1 in stage two, so that 1 stays the usual speed."""
    first_temperature: Positive = 1.0
    """Of the relaxed spikes, at the start."""
    last_temperature: Positive = 0.5
    """Of the relaxed spikes, from the end of stage one."""
    spike_weight: NonNegative = 1.0
    """Of KL(y)."""
    slab_weight: NonNegative = 1.0
    """Of KL(a)."""
    divergence_weight: NonNegative = 300.0
    """Of the loss that keeps the rotational parts free of divergence."""
    hamilton_jacobi_weight: NonNegative = 1.0
    """Of the Hamilton-Jacobi loss on the potentials."""
    replay_weight: NonNegative = 0.0
    """Of the loss that reads known speeds back from clips that the model draws itself."""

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


_FOOTAGE = STAConfig()
_DIGITS = STAConfig(
    fields=3,
    image_size=28,
    clip_steps=8,
    hold_out=0.05,
    jitter=0,
    linear_start=False,
    held_speeds=0.4,
    latent=48,
    width=384,
    layers=1,
    first_rate=0.37,
    slab_scale=0.1,
    slab_weight=5,
    replay_weight=200,
    learning_rate=3e-3,
    steps=10_000,
    stage_one=0.1,
    batch_size=32,
    validate_every=500,
)
_GRID = _FOOTAGE.replace(
    image_size=32, clip_steps=7, jitter=0, layers=4, first_rate=0.29, stage_one=0.8, steps=3000
)
# Every setting of the paper's model is given, so that tuning a default leaves it as it is.
_PAPER: dict[str, Any] = {
    "coefficients": "sparse",
    "rival": "none",
    "separate_spikes": False,
    "linear_start": False,
    "jitter": 0,
    "digit_jitter": 0,
    "latent": 324,
    "decoder": "conv",
    "width": 1024,
    "field_width": 256,
    "motion_width": 512,
    "noise": 0.75,
    "switch_rate": 0.1,
    "slab_scale": 0.1,
    "stage_one": 75 / 90,
    "held_speeds": 0,
    "first_temperature": 1.0,
    "last_temperature": 0.5,
    "spike_weight": 1,
    "slab_weight": 1,
    "divergence_weight": 300,
    "hamilton_jacobi_weight": 1,
    "replay_weight": 0,
    "steps": 90_000,
    "batch_size": 128,
    "accumulate": 1,
    "learning_rate": 5e-4,
    "weight_decay": 0,
    "warmup_steps": 50,
    "schedule": "cosine",
    "max_grad_norm": 100,
    **LONG_RUN,
}

PRESETS: Mapping[str, STAConfig] = MappingProxyType(
    {
        "footage-cpu": _FOOTAGE,
        "footage-gpu": _FOOTAGE.replace(
            image_size=96,
            latent=96,
            width=512,
            layers=6,
            field_width=128,
            steps=20_000,
            batch_size=64,
            learning_rate=1e-3,
            validate_every=1000,
            workers=4,
        ),
        "behaviour": _FOOTAGE.replace(
            exclusive=True,
            follow="auto",
            fields=8,
            latent=10,
            steps=15,
            hold_out=0.1,
            min_likelihood=0.2,
        ),
        "shapes": _FOOTAGE.replace(centre=True, image_size=48, latent=24, jitter=0, steps=200),
        "digits-cpu": _DIGITS,
        "grid-cpu": _GRID,
        "mnist": STAConfig(
            **_PAPER, fields=3, image_size=28, clip_steps=8, first_rate=0.37, hold_out=0.05
        ),
        "shapes3d": STAConfig(
            **_PAPER, fields=4, image_size=64, clip_steps=7, first_rate=0.29, hold_out=0.2
        ),
    }
)
"""Named settings. `train` picks among them by the data."""
