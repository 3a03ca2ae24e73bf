"""Settings of the autoencoder of slots."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le, Lt, MinLen

from unbraid.shared.config import (
    Count,
    Positive,
    Settings,
    Whole,
)

_Share = Annotated[float, Ge(0), Lt(1)]


@dataclass(frozen=True, kw_only=True)
class SlotSettings(Settings):
    """How many slots an image is divided among."""

    num_slots: Annotated[int, Ge(1), Le(255)] = 7
    """Allow one per object and one for the background."""


@dataclass(frozen=True, kw_only=True)
class MixtureSettings(Settings):
    """How tokens are grouped into slots."""

    variant: Literal["psa", "psa-proj", "sa"] = "psa"
    """psa runs EM on the tokens themselves, psa-proj on projections; sa is plain slot attention."""
    tie: bool = True
    """Tie psa-proj's projections as Wk = Wq Wv. Untied, as in the paper, they drift apart."""
    projection_rate: Positive = 0.1
    """How fast psa-proj's projections learn, beside other weights. Too fast, and slots collapse."""
    slot_width: Annotated[int, Ge(3)] = 32
    """Dimensions of a slot."""
    iterations: Count = 3
    """Rounds of EM, or of slot attention, per image."""
    start: Literal["tokens", "moments", "noise", "learned"] = "tokens"
    """Where EM starts: groups of the image's tokens, a Gaussian with their mean and variance,
    N(0, I), or a learned Gaussian. Not for sa."""
    anneal_steps: Whole = 0
    """Training softens the E-step for this many steps, or for 70% of --steps if that is less."""
    refine: bool = False
    """Pass the slots through a GRU and an MLP after each round of EM."""
    sample_slots: bool = True
    """In training, decode a draw from each slot's Gaussian instead of its mean. Not for sa."""
    var_floor: Positive = 0.2
    """Added to each slot's variance."""
    prune: _Share | None = None
    """Drop slots whose π is at most this. They skip the decoder."""
    merge: Positive | None = None
    """Pool slots whose Gaussians lie within this many deviations, and prune the emptied ones."""
    masks: Literal["attention", "decoder"] = "attention"
    """Where masks come from."""


@dataclass(frozen=True, kw_only=True)
class SlotEncoderSettings(Settings):
    """How an image becomes tokens."""

    features: Annotated[tuple[Literal["tokens", "queries", "keys"], ...], MinLen(1)] = ("tokens",)
    """Which of the backbone's features to concatenate; queries and keys are its last block's."""
    feature_encoder: Literal["affinity", "mlp"] = "affinity"
    """What turns frozen features into tokens. mlp needs tens of thousands of photos."""
    encoder_strides: Annotated[tuple[Count, ...], MinLen(1)] = (1,)
    """The stride of each layer of the conv encoder."""
    encoder_kernel: Count = 3
    """Its kernel size."""


@dataclass(frozen=True, kw_only=True)
class SlotDecoderSettings(Settings):
    """The details of each decoder of slots."""

    decoder_kernel: Count = 3
    """The broadcast decoder's kernel size."""
    decoder_upsamplings: Whole = 1
    """How many of the broadcast decoder's layers double the grid."""
    decoder_heads: Count = 4
    """The transformer's attention heads."""
    patch_size: Count = 4
    """Pixels a side that the mlp and transformer decoders predict at once."""
