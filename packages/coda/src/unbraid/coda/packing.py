"""Sharing a run."""

import os
from pathlib import Path

from unbraid.coda.pretrained.weights import KEPT_PIPELINE
from unbraid.shared.packing import pack_run
from unbraid.shared.training import Run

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
    return pack_run(
        Run.open(run, "coda"),
        out,
        push=push,
        public=public,
        public_data=public_data,
        overwrite=overwrite,
        use="coda retouch {} photo.jpg --remove 320,240 --out edited.png",
        files=[KEPT_PIPELINE],
        entries=["registers"],
    )
