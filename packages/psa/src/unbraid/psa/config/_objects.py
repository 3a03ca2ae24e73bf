"""Settings and presets of the objects recipe."""

from collections.abc import Mapping
from dataclasses import dataclass

from unbraid.psa.config._common import BackboneSettings
from unbraid.psa.config._paste import PASTE_CPU, USUAL_BACKBONE
from unbraid.shared.config import Settings

OBJECT_FEATURES = ("queries", "keys", "tokens", "attention")
"""What the slots of `find` take from the backbone."""


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The corrected photos that a model learns from."""

    labelled: str | None = None
    """Corrected photos to learn from: the objects/labels folder of find, another folder of label
    images, or a COCO, LabelMe or YOLO export."""


@dataclass(frozen=True, kw_only=True)
class TeachingSettings(Settings):
    """How corrected photos are understood."""

    complete: tuple[str, ...] | None = None
    """The corrected photos in which every object is outlined: their names, all, or none. By
    default, those that outline most of what find is sure of."""


def uses_usual_backbone(settings: BackboneSettings) -> bool:
    """Whether the slots' components ship for this backbone, so that it can wait until needed."""
    return settings.backbone == USUAL_BACKBONE


OBJECT_PRESETS: Mapping[str, Mapping[str, object]] = {
    "objects": {
        "recipe": "objects",
        **{name: PASTE_CPU[name] for name in ("backbone", "image_size", "num_slots")},
        "steps": 400,
        "batch_size": 8,
        "learning_rate": 2e-3,
        "warmup_steps": 10,
        "max_grad_norm": 1,
        "flip": True,
        "hold_out": 0.25,
    },
}
"""Where each preset differs from the defaults of `PSAConfig`."""
