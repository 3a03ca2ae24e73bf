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
    use = "psa segment {} PHOTOS --out objects"
    return pack_run(Run.open(run, "psa"), out, push=push, public=public, use=use, scrub=_pooled)


def _pooled(weights: Weights) -> Weights:
    """The latents of single images give way to even steps over each latent's range."""
    if (latents := weights.get("examples")) is None:
        return weights
    noise = torch.rand(latents.shape, generator=torch.Generator().manual_seed(0))
    shares = noise.argsort(0) / (len(latents) - 1)
    return weights | {"examples": torch.lerp(*latents.aminmax(dim=0), shares)}
