"""Settings that several recipes read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from unbraid.shared.config import (
    Count,
    Settings,
)

BLOCK_DECODERS = ("additive", "joint")
"""The decoders of the recipe additive. The others decode slots."""


@dataclass(frozen=True, kw_only=True)
class FrameSettings(Settings):
    """Which images are used, which part of each, and at what size."""

    image_size: Annotated[int, Ge(8)] = 32
    """The whole frame is resized to this many pixels a side."""
    crop: Annotated[float, Gt(0), Le(1)] | None = None
    """Train and score on a centre square of this share of the shorter side. Squares stay whole."""
    max_objects: Count | None = None
    """Train and score only on images whose true masks hold at most this many objects."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """The kind and size of an autoencoder's networks."""

    encoder_width: Count = 32
    """Channels of the conv encoder, used without a backbone; or hidden units, with blocks."""
    decoder: Literal["broadcast", "noa", "mlp", "transformer", "sprite", "additive", "joint"] = (
        "mlp"
    )
    """How slots become a reconstruction; noa has no masks. additive and joint take --blocks."""
    decoder_width: Count = 128
    """Its hidden width."""
    decoder_depth: Count = 3
    """Its hidden layers or blocks; noa always has four."""


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(Settings):
    """The frozen network that describes photos."""

    backbone: str | None = None
    """A DINO or DINOv2 hub id or folder, whose features the model reads. None uses pixels."""
