"""Settings and presets of the paste recipe."""

from collections.abc import Mapping
from dataclasses import dataclass

from unbraid.shared.config import (
    Count,
    NonNegative,
    Settings,
)

USUAL_BACKBONE = "facebook/dinov2-with-registers-small"
"""The backbone whose components ship with the package."""

PASTE_FEATURES = ("queries", "keys", "tokens", "values", "middle", "late", "attention")
"""What the paste encoder takes from the backbone."""


@dataclass(frozen=True, kw_only=True)
class OutlineSettings(Settings):
    """How slots are merged into segments."""

    merge_cost: NonNegative = 0.125
    """Outlined regions are merged until the cheapest pair costs this. More gives fewer objects."""


@dataclass(frozen=True, kw_only=True)
class PasteSettings(Settings):
    """How the paste encoder makes its training pictures and its masks."""

    outline: bool = False
    """Make masks follow the photo's edges, with one connected region in each."""
    composites: Count = 300
    """How many pictures the paste encoder makes, by pasting the objects it finds into photos."""


PASTE_CPU: Mapping[str, object] = {
    "backbone": USUAL_BACKBONE,
    "features": ("queries", "keys", "tokens"),
    "recipe": "paste",
    "image_size": 336,
    "outline": True,
    "num_slots": 12,
    "slot_width": 70,
    "start": "tokens",
    "var_floor": 0.5,
    "sample_slots": False,
    "decoder_width": 64,
    "steps": 300,
    "batch_size": 4,
    "learning_rate": 2e-3,
    "weight_decay": 0.05,
    "warmup_steps": 20,
    "max_grad_norm": None,
    "validate_every": 100,
    "max_images": 200,
    "flip": True,
}

PASTE_PRESETS: Mapping[str, Mapping[str, object]] = {
    "photos-paste-cpu": PASTE_CPU,
    "photos-paste-gpu": {
        **PASTE_CPU,
        "steps": 1000,
        "batch_size": 8,
        "composites": 2000,
        "max_images": 2000,
        "validate_every": 250,
        "workers": 4,
    },
}
"""Where each preset differs from the defaults of `PSAConfig`."""
