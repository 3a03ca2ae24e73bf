"""Probabilistic Slot Attention: find the objects in unlabelled images."""

from typing import TYPE_CHECKING

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.shared.lazy import lazy_attributes

if TYPE_CHECKING:
    from unbraid.psa.evaluation import evaluate
    from unbraid.psa.inference import Segmentation, TrainedPSA, load
    from unbraid.psa.layers import ProbabilisticSlotAttention
    from unbraid.psa.model import SlotAutoencoder, build_model
    from unbraid.psa.training import train

__all__ = [
    "PRESETS",
    "PSAConfig",
    "ProbabilisticSlotAttention",
    "Segmentation",
    "SlotAutoencoder",
    "TrainedPSA",
    "build_model",
    "evaluate",
    "load",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "ProbabilisticSlotAttention": "layers",
        "Segmentation": "inference",
        "SlotAutoencoder": "model",
        "TrainedPSA": "inference",
        "build_model": "model",
        "evaluate": "evaluation",
        "load": "inference",
        "train": "training",
    },
)
