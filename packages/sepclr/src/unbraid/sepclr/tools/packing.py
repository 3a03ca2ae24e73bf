"""Sharing a run."""

import shutil
from dataclasses import replace
from pathlib import Path

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.evaluation import exposure
from unbraid.sepclr.recipes.frozen_common import COMMON
from unbraid.sepclr.recipes.patches import BANK
from unbraid.sepclr.subtyping import SUBTYPES, load_definition, save_definition
from unbraid.shared.packing import Packer
from unbraid.shared.training import Run, read_tensors, write_tensors

_COMMON_FACTS = ("step", "fingerprint", "commit", "mean", "std")  # and not the backbone's path


def _add_statistics(run: Run, folder: Path) -> None:
    """Add what the run's settings need beside its weights. Only a bank is made of single rows."""
    config = run.settings(SepCLRConfig)
    Preprocessing.load(run).save(folder)
    if config.encoder == "patches":
        shutil.copy(run.path / BANK, folder)
    if run.packed and run.has(SUBTYPES):
        shutil.copy(run.path / SUBTYPES, folder)
    elif (definition := load_definition(run)) is not None:
        save_definition(replace(definition, cuts=definition.cuts.shareable()), folder, run.step)
    if config.frozen_common and run.has(COMMON):
        axes, facts = read_tensors(run.path / COMMON)
        write_tensors(folder / COMMON, axes, {k: facts[k] for k in _COMMON_FACTS if k in facts})


pack = Packer(
    "sepclr",
    use="sepclr subtypes {} DATA --out subtypes.csv",
    exposure=exposure,
    entries=["own_encoder"],
    finish=_add_statistics,
).pack
