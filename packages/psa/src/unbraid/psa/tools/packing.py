"""Sharing a run."""

import torch

from unbraid.psa.config import PSAConfig
from unbraid.psa.inference import load
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.packing import Packer, Weights, scene_exposure
from unbraid.shared.training import Run

# The mean of this many scenes shows what the training images had in common.
_DRAWN_SCENES = 256


def _pooled(weights: Weights) -> Weights:
    """Replace the latents of single images by evenly spaced values over each latent's range."""
    latents = weights.get("examples")
    if latents is None:
        return weights
    noise = torch.rand(latents.shape, generator=torch.Generator().manual_seed(0))
    shares = noise.argsort(0) / (len(latents) - 1)
    return weights | {"examples": torch.lerp(*latents.aminmax(dim=0), shares)}


def _exposure(run: Run) -> str | None:
    """Say what a model that draws pixels would give away of its training images, if anything."""
    weights = run.weights()
    config = run.settings(PSAConfig)
    if config.recipe in {"objects", "head"}:
        return None
    if "mean" in weights:
        return scene_exposure([weights["mean"]])
    if config.backbone is not None or not run.has("posterior.safetensors"):
        return None
    model = load(run.path, device="cpu")
    assert isinstance(model, TrainedPSA)
    slots = run.tensors("posterior.safetensors")["mean"]
    scenes = slots.view(-1, config.num_slots, config.slot_width)[:_DRAWN_SCENES]
    pictures = torch.cat([model.generate(batch) for batch in scenes.split(8)])
    return scene_exposure([pictures.mean(0)])


pack = Packer(
    "psa",
    "psa segment {} PHOTOS --out objects",
    _exposure,
    entries=("classes", "sharing"),
    scrub=_pooled,
).pack
