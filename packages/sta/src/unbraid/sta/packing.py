"""Sharing a run."""

import os
from pathlib import Path

import torch

from unbraid.shared.packing import Weights, pack_run, scene_exposure
from unbraid.shared.training import Run
from unbraid.sta.following import CROP

__all__ = ["pack"]

# A dim room is as plain to see as a bright one, once its picture has been brightened.
_USUAL_SPREAD, _MOST_GAIN = 0.1, 5.0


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
        Run.open(run, "sta"),
        out,
        push=push,
        public=public,
        public_data=public_data,
        overwrite=overwrite,
        exposure=_exposure,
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


def _exposure(run: Run) -> str | None:
    """A model of whole frames holds their background. One of followed subjects has none."""
    weights = run.weights()
    if "backdrop" in weights:
        gain = (_USUAL_SPREAD / weights["spread"]).clamp(1, _MOST_GAIN)
        return scene_exposure([gain * weights["mean"], gain * weights["backdrop"]])
    whole = run.record["preprocessing"]["view"] == "none"
    return scene_exposure(
        [(weights["mean"] + weights["build"]).view(1, CROP, CROP)] if whole else []
    )
