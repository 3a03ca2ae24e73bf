"""What a recipe is given beside its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from unbraid.sta.data.clips import Clip, ClipSource
from unbraid.sta.data.labels import Labels
from unbraid.sta.following import Track


@dataclass(frozen=True)
class Parts:
    """What building or loading a model needs.

    Attributes:
        device: Where a loaded model is put.
        networks: An `encoder`, `decoder`, `fields` or `motion` in place of the config's.
    """

    device: torch.device | str = "cpu"
    networks: Mapping[str, nn.Module] = field(default_factory=dict)


@dataclass(frozen=True)
class ClipData:
    """What a model of motions is fitted to."""

    used: ClipSource
    held_out: ClipSource | None


@dataclass(frozen=True)
class TrackData:
    """What the model of behaviours is fitted to.

    Attributes:
        used: The parts of the tracks that are not held out.
        fps: Their rate.
        labels: The user's, if the run is taught.
    """

    used: Sequence[Clip[Track]]
    fps: float
    labels: Labels | None
