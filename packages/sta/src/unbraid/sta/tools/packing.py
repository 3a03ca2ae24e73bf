"""Sharing a run."""

import torch

from unbraid.shared.packing import Packer, Weights, scene_exposure
from unbraid.shared.training import Run
from unbraid.sta.following import CROP

# A dim room is as plain to see as a bright one, once its picture has been brightened.
_USUAL_SPREAD, _MOST_GAIN = 0.1, 5.0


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


_USE = "sta annotate {} VIDEOS --out motions.csv"
pack = Packer("sta", _USE, _exposure, files=["speeds.json"], scrub=_pooled).pack
