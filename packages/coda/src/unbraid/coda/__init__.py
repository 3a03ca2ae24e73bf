"""Slots that condition a frozen diffusion model: find and edit the objects in photos."""

from typing import TYPE_CHECKING

from unbraid.coda.config import PRESETS, CODAConfig
from unbraid.shared.lazy import lazy_attributes

if TYPE_CHECKING:
    from unbraid.coda import experiments
    from unbraid.coda.evaluation import Evaluation, evaluate
    from unbraid.coda.inference import Segmentation, TrainedCODA, load
    from unbraid.coda.model import SlotDiffusion, SlotEncoder, build_model
    from unbraid.coda.objective import Objective
    from unbraid.coda.packing import pack
    from unbraid.coda.retouching import Retouched
    from unbraid.coda.training import check, train

__all__ = [
    "PRESETS",
    "CODAConfig",
    "Evaluation",
    "Objective",
    "Retouched",
    "Segmentation",
    "SlotDiffusion",
    "SlotEncoder",
    "TrainedCODA",
    "build_model",
    "check",
    "evaluate",
    "experiments",
    "load",
    "pack",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Evaluation": "evaluation",
        "Objective": "objective",
        "Retouched": "retouching",
        "Segmentation": "inference",
        "SlotDiffusion": "model",
        "SlotEncoder": "model",
        "TrainedCODA": "inference",
        "build_model": "model",
        "evaluate": "evaluation",
        "experiments": "experiments",
        "load": "inference",
        "check": "training",
        "pack": "packing",
        "train": "training",
    },
)
