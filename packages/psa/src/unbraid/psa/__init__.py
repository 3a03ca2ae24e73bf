"""Probabilistic Slot Attention: find the objects in unlabelled images."""

from typing import TYPE_CHECKING

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.shared.lazy import lazy_attributes

if TYPE_CHECKING:
    from unbraid.psa import experiments
    from unbraid.psa.blocks import AdditiveDecoder, BlockAutoencoder, JointDecoder, TrainedBlocks
    from unbraid.psa.evaluation import Comparison, Evaluation, compare, evaluate
    from unbraid.psa.finding import Match, find, similar
    from unbraid.psa.inference import Segmentation, TrainedPSA, load
    from unbraid.psa.layers import ProbabilisticSlotAttention
    from unbraid.psa.model import SlotAutoencoder, build_model
    from unbraid.psa.objective import Objective
    from unbraid.psa.packing import pack
    from unbraid.psa.slots import aggregate_posterior
    from unbraid.psa.training import check, train, train_seeds

__all__ = [
    "PRESETS",
    "AdditiveDecoder",
    "BlockAutoencoder",
    "Comparison",
    "Evaluation",
    "JointDecoder",
    "Match",
    "Objective",
    "PSAConfig",
    "ProbabilisticSlotAttention",
    "Segmentation",
    "SlotAutoencoder",
    "TrainedBlocks",
    "TrainedPSA",
    "aggregate_posterior",
    "build_model",
    "check",
    "compare",
    "evaluate",
    "experiments",
    "find",
    "load",
    "pack",
    "similar",
    "train",
    "train_seeds",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "AdditiveDecoder": "blocks",
        "BlockAutoencoder": "blocks",
        "Comparison": "evaluation",
        "Evaluation": "evaluation",
        "JointDecoder": "blocks",
        "Match": "finding",
        "Objective": "objective",
        "ProbabilisticSlotAttention": "layers",
        "Segmentation": "inference",
        "SlotAutoencoder": "model",
        "TrainedBlocks": "blocks",
        "TrainedPSA": "inference",
        "aggregate_posterior": "slots",
        "build_model": "model",
        "compare": "evaluation",
        "evaluate": "evaluation",
        "experiments": "experiments",
        "find": "finding",
        "load": "inference",
        "similar": "finding",
        "check": "training",
        "pack": "packing",
        "train": "training",
        "train_seeds": "training",
    },
)
