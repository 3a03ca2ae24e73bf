"""Training a run, from a user's data to its report."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unbraid.psa._report import write_training_report
from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.inference import TrainedPSA, feature_cache, new_model
from unbraid.psa.losses import Objective
from unbraid.shared.config import choose
from unbraid.shared.data import ImageSet, View, check_images, open_images
from unbraid.shared.encoders import IMAGENET_MEAN, IMAGENET_STD, FeatureCache, Features
from unbraid.shared.errors import InputError
from unbraid.shared.progress import log
from unbraid.shared.training import Epochs, Run, check_setup, fit, mean_losses

__all__ = ["train"]

_SMALL_IMAGE = 128  # pixels a side; up to here a pretrained backbone has too little to look at
_MOST_HELD_OUT = 256
_ADAPT_ELEMENTS = 1 << 26  # how much of the data the closed-form start may hold at once


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> TrainedPSA:
    """Train on `data` without its labels, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data and device.
        **settings: Fields of `PSAConfig` that replace the preset's.
    """
    path, early = Path(out).expanduser(), PSAConfig().replace(**settings)
    if isinstance(preset, PSAConfig):
        early = preset.replace(**settings)
    device = check_setup(early)
    images = open_images(data, "train", split=early.split, max_pixels=early.max_pixels)
    if isinstance(preset, PSAConfig):
        name, config = None, early
    else:
        name = preset or Run.preset_at(path, "psa") or _suitable_preset(images, device, settings)
        config = choose("--preset", name, PRESETS).replace(**settings)
    config.check()
    Run.resumable(path, "psa", config)

    checked = check_images(images, skip_bad=config.skip_bad)
    images = checked.images
    setup = f"preset {name}, on {device}" if name else f"on {device}"
    log.info(f"{len(images)} images from {images.origin}; {setup}.")
    cache = feature_cache(config, device)
    model = new_model(config, cache)
    facts = {
        "preset": name,
        "data": {
            "origin": images.origin,
            "images": len(images),
            "fingerprint": checked.fingerprint,
            "skipped": checked.skipped,
        },
        **_input_facts(config, cache),
    }
    used, held_out = _hold_out(images, config)
    with Run.start(path, "psa", config, facts) as run:
        if run.finished(config):
            run.load_model(model)
        else:
            _fit(Objective(model, config.prune), config, run, cache, used, held_out)
        trained = TrainedPSA(run, config, model.to(device), cache)
        if run.changed or not (path / "report.html").exists():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


def _suitable_preset(images: ImageSet, device: torch.device, settings: Mapping[str, Any]) -> str:
    if "backbone" in settings:
        photos = settings["backbone"] is not None
    else:
        sides = []
        for index in np.linspace(0, len(images) - 1, min(len(images), 9)).astype(int):
            try:
                sides.append(max(images.pixels(int(index)).shape[1:]))
            except InputError:  # the check of all files reports it
                continue
        photos = bool(sides) and float(np.median(sides)) > _SMALL_IMAGE
    return f"{'photos' if photos else 'scenes'}-{'cpu' if device.type == 'cpu' else 'gpu'}"


def _input_facts(config: PSAConfig, cache: FeatureCache) -> dict[str, Any]:
    steps: dict[str, Any] = {"frame": "whole", "resize": "bicubic", "size": [config.image_size] * 2}
    if cache.backbone is None:
        return {"preprocessing": steps, "backbones": {}}
    return {
        "preprocessing": steps | {"mean": IMAGENET_MEAN, "std": IMAGENET_STD},
        "backbones": {
            "features": {"id": cache.backbone.name, "fingerprint": cache.backbone.fingerprint}
        },
    }


def _hold_out(images: ImageSet, config: PSAConfig) -> tuple[ImageSet, ImageSet]:
    """The images to train on, and those to validate on: the same ones for every seed."""
    order = np.random.default_rng(0).permutation(len(images))[: config.max_images].tolist()
    if len(order) < len(images):
        log.info(f"Using a random {len(order)} of them; --max-images changes that.")
    count = min(int(config.hold_out * len(order)), _MOST_HELD_OUT)
    return images.subset(sorted(order[count:])), images.subset(sorted(order[:count]))


@dataclass(frozen=True)
class _Batches:
    inputs: Features
    order: Epochs

    def __call__(self, number: int) -> Tensor:
        return self.inputs.batch(self.order(number).tolist())


def _fit(
    objective: Objective,
    config: PSAConfig,
    run: Run,
    cache: FeatureCache,
    used: ImageSet,
    held_out: ImageSet,
) -> None:
    views = [View(config.image_size, config.image_size, flip=flip) for flip in (False, True)]
    inputs = cache.fill(used, views if config.flip else views[:1])
    held_inputs = cache.fill(held_out, views[:1])

    def initialise() -> None:
        if cache.backbone is not None:
            count = min(max(_ADAPT_ELEMENTS // inputs[0].numel(), 1), len(inputs))
            sample = inputs.batch(Epochs(len(inputs), count, config.seed)(0).tolist())
            objective.model.adapt(sample.to(next(objective.parameters()).device))

    def validate() -> dict[str, float]:
        parts = torch.arange(len(held_inputs)).tensor_split(
            -(-len(held_inputs) // config.batch_size)
        )
        return mean_losses(objective, (held_inputs.batch(part.tolist()) for part in parts))

    fit(
        objective,
        _Batches(inputs, Epochs(len(inputs), config.batch_size, config.seed)),
        config,
        run,
        model=objective.model,
        validate=validate if len(held_out) else None,
        initialise=initialise,
    )
