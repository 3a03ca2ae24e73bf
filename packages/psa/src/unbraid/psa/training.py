"""Training a run, from a user's data to its report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.psa._report import write_training_report
from unbraid.psa.additive import BlockAutoencoder, BlockObjective
from unbraid.psa.blocks import TrainedBlocks, new_autoencoder
from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.inference import TrainedPSA, feature_cache, new_model
from unbraid.psa.losses import Objective
from unbraid.psa.model import SlotAutoencoder
from unbraid.psa.posterior import has_posterior, save_posterior
from unbraid.shared import discovery
from unbraid.shared.config import choose
from unbraid.shared.data import ImageSet, View, check_images, open_images
from unbraid.shared.encoders import FeatureCache, Features
from unbraid.shared.progress import log, track
from unbraid.shared.training import (
    Epochs,
    Run,
    check_seeds,
    check_setup,
    fit,
    mean_losses,
    output_folder,
    run_seeds,
)

__all__ = ["train", "train_seeds"]

_POSTERIOR_IMAGES = 1024
_ADAPT_ELEMENTS = 1 << 26  # how much of the data the closed-form start may hold at once


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> TrainedPSA | TrainedBlocks:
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
    if config.has_blocks and config.steps <= config.fade_steps:
        log.warning("The run ends before --fade-steps, while its error is still blurred.")

    checked = check_images(images, skip_bad=config.skip_bad)
    images = checked.images
    setup = f"preset {name}, on {device}" if name else f"on {device}"
    log.info(f"{len(images)} images from {images.origin}; {setup}.")
    cache = feature_cache(config, device)
    model = new_autoencoder(config) if config.has_blocks else new_model(config, cache)
    view = View(config.image_size, config.image_size)
    facts = {"preset": name, **discovery.input_facts(checked, view, cache.backbone)}
    used, held_out = discovery.hold_out(images, config)
    with Run.start(path, "psa", config, facts) as run:
        if run.finished(config):
            run.load_model(model)
        else:
            _fit(model, config, run, cache, used, held_out)
        trained: TrainedPSA | TrainedBlocks
        if isinstance(model, BlockAutoencoder):
            trained = TrainedBlocks(run, config, model.to(device))
        else:
            trained = TrainedPSA(run, config, model.to(device), cache)
            if not has_posterior(run):
                count = min(len(used), _POSTERIOR_IMAGES)
                chosen = track(np.linspace(0, len(used) - 1, count), "Posterior", count)
                inputs = (cache.get(used, round(index), view) for index in chosen)
                save_posterior(run, [trained.encode(x).mixture[:3] for x in inputs])
        if run.changed or not (path / "report.html").exists():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


def train_seeds(
    data: Any,
    out: str | os.PathLike[str],
    seeds: Sequence[int],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> list[TrainedPSA | TrainedBlocks]:
    """`train` from each of `seeds`, into `out/seed-S`. They are what `compare` is for."""
    check_seeds(PSAConfig(), seeds, settings)
    return run_seeds(
        output_folder(out, "seeds"),
        seeds,
        lambda seed, place: train(data, place, preset=preset, seed=seed, **settings),
    )


def _suitable_preset(images: ImageSet, device: torch.device, settings: Mapping[str, Any]) -> str:
    if PSAConfig().replace(**settings).has_blocks:
        return "additive"
    photos = discovery.wants_backbone(images, settings)
    return f"{'photos' if photos else 'scenes'}-{'cpu' if device.type == 'cpu' else 'gpu'}"


@dataclass(frozen=True)
class _Batches:
    inputs: Features
    order: Epochs

    def __call__(self, number: int) -> Tensor:
        return self.inputs.batch(self.order(number).tolist())


def _fit(
    model: SlotAutoencoder | BlockAutoencoder,
    config: PSAConfig,
    run: Run,
    cache: FeatureCache,
    used: ImageSet,
    held_out: ImageSet,
) -> None:
    objective: nn.Module
    if isinstance(model, BlockAutoencoder):
        objective = BlockObjective(model, config)
    else:
        objective = Objective(model, config.prune, config.merge)
    views = [View(config.image_size, config.image_size, flip=flip) for flip in (False, True)]
    inputs = cache.fill(used, views if config.flip else views[:1])
    held_inputs = cache.fill(held_out, views[:1])

    def initialise() -> None:
        if cache.backbone is not None or config.has_blocks:
            count = min(max(_ADAPT_ELEMENTS // inputs[0].numel(), 1), len(inputs))
            sample = inputs.batch(Epochs(len(inputs), count, config.seed)(0).tolist())
            model.adapt(sample.to(next(objective.parameters()).device))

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
        model=model,
        validate=validate if len(held_out) else None,
        initialise=initialise,
    )
