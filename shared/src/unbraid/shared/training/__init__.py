"""The one training loop, and the run folders that it fills. It knows no method."""

from unbraid.shared.training._batches import (
    Batches,
    Losses,
    Portion,
    Sampled,
    each_once,
    mean_losses,
)
from unbraid.shared.training._checkpoints import load_weights, read_tensors, write_tensors
from unbraid.shared.training._devices import check_setup, pick_device, pick_precision
from unbraid.shared.training._experiments import check_seeds, run_rows, run_seeds
from unbraid.shared.training._loop import fit
from unbraid.shared.training._outputs import output_folder
from unbraid.shared.training._plan import Plan
from unbraid.shared.training._random import Epochs, seeded
from unbraid.shared.training._run import FORMAT_VERSION, Run
from unbraid.shared.training._schedule import learning_rate

__all__ = [
    "FORMAT_VERSION",
    "Batches",
    "Epochs",
    "Losses",
    "Plan",
    "Portion",
    "Run",
    "Sampled",
    "check_seeds",
    "check_setup",
    "each_once",
    "fit",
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
    "write_tensors",
]
