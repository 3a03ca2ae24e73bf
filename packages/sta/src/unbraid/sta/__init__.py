"""Sparse Transformation Analysis: split the motion in video into a few transformations."""

from typing import TYPE_CHECKING

from unbraid.shared.lazy import lazy_attributes
from unbraid.sta.config import PRESETS, STAConfig

if TYPE_CHECKING:
    from unbraid.sta import experiments
    from unbraid.sta.evaluation import Evaluation, evaluate
    from unbraid.sta.inference import Annotation, Bout, TrainedSTA, load
    from unbraid.sta.model import HelmholtzFields, SequenceVAE, build_model
    from unbraid.sta.objective import Objective
    from unbraid.sta.training import train

__all__ = [
    "PRESETS",
    "Annotation",
    "Bout",
    "Evaluation",
    "HelmholtzFields",
    "Objective",
    "STAConfig",
    "SequenceVAE",
    "TrainedSTA",
    "build_model",
    "evaluate",
    "experiments",
    "load",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Annotation": "inference",
        "Bout": "inference",
        "Evaluation": "evaluation",
        "HelmholtzFields": "model",
        "Objective": "objective",
        "SequenceVAE": "model",
        "TrainedSTA": "inference",
        "build_model": "model",
        "evaluate": "evaluation",
        "experiments": "experiments",
        "load": "inference",
        "train": "training",
    },
)
