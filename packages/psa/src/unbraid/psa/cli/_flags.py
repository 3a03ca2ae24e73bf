"""Flags that several verbs share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.shared.cli import (
    grouped_flags,
)
from unbraid.shared.config import Precision

if TYPE_CHECKING:
    ConfigFlags = PSAConfig
else:
    ConfigFlags = grouped_flags(PSAConfig, PRESETS)


@dataclass(frozen=True, kw_only=True)
class DrawingFlags:
    """Changes to the run's own settings."""

    num_slots: int | None = None
    """Use more or fewer slots than in training."""
    seed: int | None = None
    """Sets the slots' noise."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""


@dataclass(frozen=True, kw_only=True)
class MaskFlags(DrawingFlags):
    """Changes to the run's own settings."""

    masks: Literal["attention", "decoder"] | None = None
    """Where masks come from."""
    prune: float | None = None
    """Drop slots whose π is at most this."""
    merge: float | None = None
    """Pool slots whose Gaussians lie within this many deviations, and prune the emptied ones."""


@dataclass(frozen=True, kw_only=True)
class ModelFlags(MaskFlags):
    """Changes to the run's own settings."""

    backbone: str | None = None
    """Another place that holds the run's backbone."""
    precision: Precision | None = None
    """Of the frozen backbone. By default the quickest, or fp32 if the run had that."""
    merge_cost: float | None = None
    """For a run whose masks are outlined. More gives fewer objects."""
