"""Sharing a run."""

import torch

from unbraid.psa.config import PSAConfig
from unbraid.psa.inference import load
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.packing import Packer, Weights, scene_exposure
from unbraid.shared.training import Run


def _pooled(weights: Weights) -> Weights:
    """The latents of single images give way to even steps over each latent's range."""
    if (latents := weights.get("examples")) is None:
        return weights
    noise = torch.rand(latents.shape, generator=torch.Generator().manual_seed(0))
    shares = noise.argsort(0) / (len(latents) - 1)
    return weights | {"examples": torch.lerp(*latents.aminmax(dim=0), shares)}


def _exposure(run: Run) -> str | None:
    """A model that draws pixels knows whatever all its images had in common."""
    weights, config = run.weights(), run.settings(PSAConfig)
    if config.detector:
        return None
    if "mean" in weights:
        return scene_exposure([weights["mean"]])
    if config.backbone is not None or not run.has("posterior.safetensors"):
        return None
    model = load(run.path, device="cpu")
    assert isinstance(model, TrainedPSA)
    scenes = run.tensors("posterior.safetensors")["mean"].view(
        -1, config.num_slots, config.slot_width
    )
    return scene_exposure([torch.cat([model.generate(s) for s in scenes[:256].split(8)]).mean(0)])


pack = Packer(
    "psa", "psa segment {} PHOTOS --out objects", _exposure, entries=("classes",), scrub=_pooled
).pack
