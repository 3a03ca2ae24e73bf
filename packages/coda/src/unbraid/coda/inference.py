"""Opening trained weights."""

import os

import torch

from unbraid.coda.data import feature_cache
from unbraid.coda.pretrained.weights import open_weights
from unbraid.coda.recipes.diffusion import Parts, TrainedCODA, from_weights
from unbraid.shared.config import Precision
from unbraid.shared.errors import InputError
from unbraid.shared.hub import pinned
from unbraid.shared.training import feature_precision, pick_device


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    num_slots: int | None = None,
    seed: int | None = None,
    backbone: str | None = None,
    pipeline: str | None = None,
    guidance: float | None = None,
    sampling_steps: int | None = None,
    restarts: int | None = None,
    merge_cosine: float | None = None,
    revision: str | None = None,
    precision: Precision | None = None,
) -> TrainedCODA:
    """Open trained weights. An argument that is given replaces their own setting.

    Args:
        run: A run's folder, or a checkpoint in the authors' layout: a folder, or
            `owner/model/folder`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        num_slots: More or fewer than in training.
        seed: Sets the slots' noise.
        backbone: Another place that holds the same frozen weights.
        pipeline: Another place that holds the same pipeline.
        guidance: Classifier-free guidance. 1 is none.
        sampling_steps: DDIM steps.
        restarts: Run slot attention from this many noises, and take the most decided.
        merge_cosine: Slots whose attention has a cosine above this are one object.
        revision: The branch, tag or commit of a checkpoint on the hub.
        precision: Of the frozen backbone: `auto`, `fp32`, `bf16` or `fp16`. By default the run's.

    Returns:
        The model. Its pipeline is loaded when it first draws.
    """
    place = pick_device(device)
    weights = open_weights(pinned(os.fspath(run), revision))
    config = weights.config.override(
        num_slots=num_slots,
        seed=seed,
        backbone=backbone,
        pipeline=pipeline,
        guidance=guidance,
        restarts=restarts,
        merge_cosine=merge_cosine,
        sampling_steps=sampling_steps,
    )
    if backbone is not None and weights.config.backbone is None:
        raise InputError(f"--backbone: {weights.name} was trained on pixels, and has no backbone.")
    cache = feature_cache(
        config, place, weights.run, feature_precision(place, precision, weights.run)
    )
    registers = torch.zeros(weights.register_count, weights.width)  # room for the stored ones
    return from_weights(weights, config, Parts(cache, registers, place))
