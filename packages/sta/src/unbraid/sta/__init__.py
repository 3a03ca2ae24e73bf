"""Sparse Transformation Analysis: split the motion in video into a few transformations."""

from typing import TYPE_CHECKING

from unbraid.shared.lazy import lazy_attributes
from unbraid.sta.config import PRESETS, STAConfig

if TYPE_CHECKING:
    from unbraid.sta import experiments
    from unbraid.sta.annotations import AnimalAnnotation
    from unbraid.sta.behaviour.inference import TrainedBehaviour
    from unbraid.sta.comparison import Comparison, compare
    from unbraid.sta.drawing import overlay
    from unbraid.sta.evaluation import Evaluation, evaluate
    from unbraid.sta.inference import Annotation, Bout, TrainedSTA, load
    from unbraid.sta.model import HelmholtzFields, SequenceVAE, build_model
    from unbraid.sta.objective import Objective
    from unbraid.sta.packing import pack
    from unbraid.sta.preparation import check
    from unbraid.sta.training import train

__all__ = [
    "PRESETS",
    "AnimalAnnotation",
    "Annotation",
    "Bout",
    "Comparison",
    "Evaluation",
    "HelmholtzFields",
    "Objective",
    "STAConfig",
    "SequenceVAE",
    "TrainedBehaviour",
    "TrainedSTA",
    "build_model",
    "check",
    "compare",
    "evaluate",
    "experiments",
    "load",
    "overlay",
    "pack",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "AnimalAnnotation": "annotations",
        "Annotation": "annotations",
        "Bout": "annotations",
        "Comparison": "comparison",
        "Evaluation": "evaluation",
        "HelmholtzFields": "model",
        "Objective": "objective",
        "SequenceVAE": "model",
        "TrainedBehaviour": "behaviour.inference",
        "TrainedSTA": "inference",
        "build_model": "model",
        "compare": "comparison",
        "evaluate": "evaluation",
        "experiments": "experiments",
        "load": "inference",
        "overlay": "drawing",
        "check": "preparation",
        "pack": "packing",
        "train": "training",
    },
)
