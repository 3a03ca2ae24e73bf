"""Settings of the models of motions: their clips, their networks and their objective."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Lt

from unbraid.shared.config import Count, Fraction, NonNegative, Positive, Settings

_Chance = Annotated[float, Gt(0), Lt(1)]


@dataclass(frozen=True, kw_only=True)
class ClipSettings(Settings):
    """How frames become training clips."""

    image_size: Annotated[int, Ge(4)] = 40
    """The side of the square that whole frames are resized to."""
    clip_steps: Count = 6
    """Frame pairs in a clip, or as many as short recordings allow."""
    jitter: NonNegative = 0.04
    """The spread of a random shift, zoom and turn of half the clips, less the background."""
    digit_jitter: NonNegative = 0.06
    """The spread of a random shear, stretch and shift of half of MNIST's training digits."""
    moving: tuple[str, ...] = ()
    """The factors of a grid that move. By default Shapes3D's hues and scale, or all but one."""


@dataclass(frozen=True, kw_only=True)
class LinearSettings(Settings):
    """The model that starts from principal components and least squares."""

    signed: bool = False
    """Let each field run both ways, as steering does."""
    centre: bool = False
    """Encode one plain subject by its place, its colour and its shape."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """The networks of the sequence VAE."""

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


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Settings):
    """The priors, and the weight of each loss."""

    coefficients: Literal["sparse", "dense", "supervised"] = "sparse"
    """Spike and slab; or a baseline, with Gaussian coefficients or with the true spikes given."""
    separate_spikes: bool = False
    """Switch each field's potential and rotational parts apart."""
    first_rate: _Chance = 0.1
    """The prior's chance of a spike in a clip's first step."""
    switch_rate: _Chance = 0.1
    """The prior's chance that a spike differs from the one before."""
    slab_scale: Positive = 0.4
    """The scale of the speeds' prior, a Laplace distribution around 1."""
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


@dataclass(frozen=True, kw_only=True)
class RivalSettings(Settings):
    """The VAEs of single frames that the paper's model is compared with."""

    rival: Literal["beta-vae", "factor-vae", "slow-vae"] = "beta-vae"
    """Which one is trained. Its fields are the axes of z that change most between frames."""


@dataclass(frozen=True, kw_only=True)
class StageSettings(Settings):
    """The two stages of training. A rival has no speeds to hold, but its rate changes alike."""

    stage_one: Fraction = 0.2
    """The share of the steps in which speeds are held at 1. A resumed run keeps its first count."""
    stage_two_rate: Positive | None = None
    """A constant learning rate for the steps after those. By default --schedule goes on."""
