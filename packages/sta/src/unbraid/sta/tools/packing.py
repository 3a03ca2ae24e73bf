"""Sharing a run."""

import torch

from unbraid.shared.packing import Packer, Weights, scene_exposure
from unbraid.shared.training import Run
from unbraid.sta.following import CROP

# A dim room is as plain to see as a bright one, once its picture has been brightened.
_USUAL_SPREAD = 0.1
_MOST_GAIN = 5.0


def _pooled(weights: Weights) -> Weights:
    """What `traverse` starts from by default becomes the mean frame, or the mean pose at rest."""
    if "example" in weights:
        return weights | {"example": weights["mean"].clone()}
    histories = torch.zeros_like(weights["examples"])
    histories[:, -1] = 1
    return weights | {"examples": histories}


def _exposure(run: Run) -> str | None:
    """What a run gives away: trees hold their examples, and whole frames their background."""
    weights = run.weights()
    if "roots" in weights:
        return (
            "the trees of a taught run hold the poses of its labelled frames, three to a leaf. "
            "Whoever has a recording could tell whether it was trained on, and read its labels."
        )
    if "backdrop" in weights:
        gain = (_USUAL_SPREAD / weights["spread"]).clamp(1, _MOST_GAIN)
        return scene_exposure([gain * weights["mean"], gain * weights["backdrop"]])
    if run.record["preprocessing"]["view"] == "none":
        return scene_exposure([(weights["mean"] + weights["build"]).view(1, CROP, CROP)])
    return None


_USE = "sta annotate {} VIDEOS --out motions.csv"
pack = Packer(
    "sta", _USE, _exposure, files=["speeds.json"], entries=["behaviours"], scrub=_pooled
).pack
