"""The one training loop, and the run folders that it fills. It knows no method."""

from unbraid.shared.training._allocator import keeping_memory
from unbraid.shared.training._batches import (
    Batches,
    BatchShard,
    Losses,
    Sampled,
    eval_batches,
    mean_losses,
)
from unbraid.shared.training._devices import check_setup, pick_device, pick_precision
from unbraid.shared.training._loop import fit
from unbraid.shared.training._optimiser import ParameterGroup, learning_rate
from unbraid.shared.training._random import Epochs, seeded
from unbraid.shared.training.runs._checkpoints import load_weights, read_tensors, write_tensors
from unbraid.shared.training.runs._experiments import check_seeds, run_rows, run_seeds
from unbraid.shared.training.runs._fetching import workspace
from unbraid.shared.training.runs._outputs import output_folder
from unbraid.shared.training.runs._plan import Plan, feature_precision
from unbraid.shared.training.runs._run import RESULTS, Run
from unbraid.shared.training.runs.migrations import FORMAT_VERSION

__all__ = [
    "FORMAT_VERSION",
    "RESULTS",
    "BatchShard",
    "Batches",
    "Epochs",
    "Losses",
    "ParameterGroup",
    "Plan",
    "Run",
    "Sampled",
    "check_seeds",
    "check_setup",
    "eval_batches",
    "feature_precision",
    "fit",
    "keeping_memory",
    "learning_rate",
    "load_weights",
    "mean_losses",
    "output_folder",
    "pick_device",
    "pick_precision",
    "read_tensors",
    "run_rows",
    "run_seeds",
    "seeded",
    "workspace",
    "write_tensors",
]
