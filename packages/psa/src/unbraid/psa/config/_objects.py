"""Settings and presets of the objects recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from unbraid.psa.config._paste import PASTE_CPU
from unbraid.shared.config import (
    Settings,
)


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The corrected photos that a model learns from."""

    labelled: str | None = None
    """A COCO file of a few corrected photos, to learn from. They may lie among the data."""


@dataclass(frozen=True, kw_only=True)
class ObjectSettings(Settings):
    """How each object is found."""

    detector: bool = False
    """Train a small head that finds each object, as the preset objects does. Needs paste."""
    sharing: Literal["em", "nearest"] = "em"
    """How touching objects share their pixels: by EM from a slot on each seed, or by distance."""


OBJECT_PRESETS: Mapping[str, Mapping[str, object]] = {
    "objects": {
        **PASTE_CPU,
        "recipe": "objects",
        "detector": True,
        "steps": 500,
        "batch_size": 6,
        "learning_rate": 4e-3,
        "max_grad_norm": 1,
        "max_images": 100,
        "hold_out": 0,
    },
}
"""Where each preset differs from the defaults of `PSAConfig`."""
