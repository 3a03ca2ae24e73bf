"""Sharing a run."""

import os
from pathlib import Path

import torch

from unbraid.shared.packing import Weights, pack_run
from unbraid.shared.training import Run

__all__ = ["pack"]


def pack(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    push: str | None = None,
    public: bool = False,
) -> Path:
    """Write what is needed to use a run, with a model card, and nothing of its training rows.

    Args:
        run: Its folder.
        out: A new or empty folder, or one that this wrote before.
        push: Then upload it to this `owner/model` on the Hugging Face hub.
        public: Make a new repository public. By default it is private.

    Returns:
        The folder, which `load` and every verb take.
    """
    return pack_run(
        Run.open(run, "sta"),
        out,
        push=push,
        public=public,
        use="sta annotate {} VIDEOS --out motions.csv",
        files=["speeds.json"],
        scrub=_pooled,
    )


def _pooled(weights: Weights) -> Weights:
    """What `traverse` starts from by default becomes the mean frame, or the mean pose at rest."""
    if "example" in weights:
        return weights | {"example": weights["mean"].clone()}
    histories = torch.zeros_like(weights["examples"])
    histories[:, -1] = 1
    return weights | {"examples": histories}
