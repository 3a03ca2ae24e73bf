"""Sharing a run."""

import os
from pathlib import Path

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.inputs import Preprocessing
from unbraid.sepclr.evaluation import exposure
from unbraid.sepclr.subtyping import Reference
from unbraid.shared.packing import pack_run
from unbraid.shared.training import Run, read_tensors, write_tensors

__all__ = ["pack"]


def pack(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    push: str | None = None,
    public: bool = False,
    public_data: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write what is needed to use a run, with a model card, and nothing of its training rows.

    Args:
        run: Its folder.
        out: A new or empty folder, or one that this wrote before.
        push: Then upload it to this `owner/model` on the Hugging Face hub.
        public: Make a new repository public. By default it is private.
        public_data: The training data is public, so the run may give it away.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The folder, which `load` and every verb take.
    """
    opened = Run.open(run, "sepclr")

    def add_pooled(folder: Path) -> None:
        Preprocessing.load(opened).save(folder)
        if (reference := Reference.load(opened.path, opened.step)) is not None:
            reference.pooled(opened.settings(SepCLRConfig).seed).save(folder, opened.step)
        if (common := opened.path / "common.safetensors").exists():
            axes, facts = read_tensors(common)
            write_tensors(
                folder / common.name,
                axes,
                {n: facts[n] for n in ("step", "fingerprint", "commit") if n in facts},
            )

    return pack_run(
        opened,
        out,
        push=push,
        public=public,
        public_data=public_data,
        overwrite=overwrite,
        exposure=exposure,
        use="sepclr subtypes {} DATA --out subtypes.csv",
        entries=["own_encoder"],
        finish=add_pooled,
    )
