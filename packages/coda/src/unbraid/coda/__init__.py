"""Slots that condition a frozen diffusion model: find and edit the objects in photos."""

from typing import TYPE_CHECKING

from unbraid.coda.config import PRESETS, CODAConfig
from unbraid.shared.lazy import lazy_attributes

if TYPE_CHECKING:
    from unbraid.coda.evaluation import evaluate
    from unbraid.coda.inference import TrainedCODA, load
    from unbraid.coda.model import SlotDiffusion, SlotEncoder
    from unbraid.coda.training import train

__all__ = [
    "PRESETS",
    "CODAConfig",
    "SlotDiffusion",
    "SlotEncoder",
    "TrainedCODA",
    "evaluate",
    "load",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "SlotDiffusion": "model",
        "SlotEncoder": "model",
        "TrainedCODA": "inference",
        "evaluate": "evaluation",
        "load": "inference",
        "train": "training",
    },
)
