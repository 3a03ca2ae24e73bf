"""Sharing a run."""

from pathlib import Path

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.inputs import Preprocessing
from unbraid.sepclr.data.patches import BANK
from unbraid.sepclr.evaluation import exposure
from unbraid.sepclr.subtyping import Reference
from unbraid.shared.packing import Packer
from unbraid.shared.training import Run, read_tensors, write_tensors


def _add_pooled(run: Run, folder: Path) -> None:
    """The scaling, the subtypes' centres and any frozen common code, with no row of the cohort."""
    Preprocessing.load(run).save(folder)
    if (reference := Reference.load(run.path, run.step)) is not None:
        reference.pooled(run.settings(SepCLRConfig).seed).save(folder, run.step)
    if (common := run.path / "common.safetensors").exists():
        axes, facts = read_tensors(common)
        kept = {name: facts[name] for name in ("step", "fingerprint", "commit") if name in facts}
        write_tensors(folder / common.name, axes, kept)


_USE = "sepclr subtypes {} DATA --out subtypes.csv"
pack = Packer("sepclr", _USE, exposure, [BANK], ["own_encoder"], finish=_add_pooled).pack
