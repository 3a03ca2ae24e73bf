"""Sharing a run."""

import os
from pathlib import Path

import torch

from unbraid.psa.config import PSAConfig
from unbraid.psa.inference import TrainedPSA, load
from unbraid.shared.packing import Weights, pack_run, scene_exposure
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
    use = "psa segment {} PHOTOS --out objects"
    return pack_run(
        Run.open(run, "psa"),
        out,
        push=push,
        public=public,
        public_data=public_data,
        overwrite=overwrite,
        exposure=_exposure,
        use=use,
        scrub=_pooled,
    )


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
