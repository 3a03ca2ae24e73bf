"""SepCLR: separate what is specific to patients from what they share with controls."""

from typing import TYPE_CHECKING

from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.shared.lazy import lazy_attributes

if TYPE_CHECKING:
    from unbraid.sepclr import experiments
    from unbraid.sepclr.counterfactuals import Counterfactuals, counterfactual
    from unbraid.sepclr.estimator import SepCLR
    from unbraid.sepclr.evaluation import Evaluation, evaluate
    from unbraid.sepclr.inference import Embedding, TrainedSepCLR, load
    from unbraid.sepclr.model import TwoSpaces, build_model
    from unbraid.sepclr.objective import Criterion, Objective
    from unbraid.sepclr.packing import pack
    from unbraid.sepclr.subtyping import Subtyping, subtypes
    from unbraid.sepclr.training import check, train

__all__ = [
    "PRESETS",
    "Counterfactuals",
    "Criterion",
    "Embedding",
    "Evaluation",
    "Objective",
    "SepCLR",
    "SepCLRConfig",
    "Subtyping",
    "TrainedSepCLR",
    "TwoSpaces",
    "build_model",
    "check",
    "counterfactual",
    "evaluate",
    "experiments",
    "load",
    "pack",
    "subtypes",
    "train",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Criterion": "objective",
        "Embedding": "inference",
        "Evaluation": "evaluation",
        "Objective": "objective",
        "SepCLR": "estimator",
        "TrainedSepCLR": "inference",
        "TwoSpaces": "model",
        "build_model": "model",
        "evaluate": "evaluation",
        "experiments": "experiments",
        "load": "inference",
        "subtypes": "subtyping",
        "Subtyping": "subtyping",
        "check": "training",
        "Counterfactuals": "counterfactuals",
        "counterfactual": "counterfactuals",
        "pack": "packing",
        "train": "training",
    },
)
