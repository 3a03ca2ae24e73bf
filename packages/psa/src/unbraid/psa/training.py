"""Training a run, from a user's data to its report."""

import os
from collections.abc import Sequence
from typing import Any

from torch import nn

from unbraid.psa._report import write_training_report
from unbraid.psa.additive import BlockAutoencoder, BlockObjective
from unbraid.psa.blocks import TrainedBlocks, new_autoencoder
from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.inference import TrainedPSA, new_model
from unbraid.psa.model import SlotAutoencoder
from unbraid.psa.objective import Objective
from unbraid.psa.posterior import has_posterior, save_posterior
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet, View, check_images, evenly_spaced
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log, track
from unbraid.shared.training import (
    Epochs,
    Plan,
    Run,
    Sampled,
    check_seeds,
    each_once,
    fit,
    mean_losses,
    output_folder,
    run_seeds,
)

__all__ = ["train", "train_seeds"]

_POSTERIOR_IMAGES = 1024
_ADAPT_ELEMENTS = 1 << 26  # how much of the data the closed-form start may hold at once


@together()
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
    plan = Plan("psa", PRESETS, out, preset, settings)
    images = discovery.open_for_training(data, plan.config)
    config, path, device = plan.suit(lambda: _suitable_preset(images, plan)), plan.path, plan.device
    config.check()
    Run.resumable(path, "psa", config)
    if config.has_blocks and config.steps <= config.fade_steps:
        log.warning("The run ends before --fade-steps, while its error is still blurred.")

    checked = check_images(images, skip_bad=config.skip_bad)
    images = checked.images
    log.info(f"{len(images)} images from {images.origin}; {plan}.")
    cache = FeatureCache.of(config.backbone, device, config.features)
    model = new_autoencoder(config) if config.has_blocks else new_model(config, cache)
    view = View(config.image_size, config.image_size)
    facts = {"preset": plan.preset, **discovery.input_facts(checked, view, cache.backbone)}
    used, held_out = discovery.hold_out(images, config)
    with Run.start(path, "psa", config, facts, checked.by_name()) as run:
        if run.finished(config):
            run.load_model(model)
        else:
            _fit(model, config, run, cache, used, held_out)
        trained: TrainedPSA | TrainedBlocks
        if isinstance(model, BlockAutoencoder):
            trained = TrainedBlocks(run, config, model.to(device))
        else:
            trained = TrainedPSA(run, config, model.to(device), cache)
            _keep_posterior(trained, used)
        if run.needs_report():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


@together()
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


def _suitable_preset(images: ImageSet, plan: Plan[PSAConfig]) -> str:
    if plan.config.has_blocks:
        return "additive"
    photos = discovery.wants_backbone(images, plan.settings)
    return f"{'photos' if photos else 'scenes'}-{plan.size}"


@on_main
def _keep_posterior(trained: TrainedPSA, images: ImageSet) -> None:
    if not has_posterior(trained.run):
        chosen = evenly_spaced(len(images), _POSTERIOR_IMAGES)
        inputs = (trained.cache.get(images, index, trained.view) for index in chosen)
        mixtures = [trained.encode(x).mixture[:3] for x in track(inputs, "Posterior", len(chosen))]
        save_posterior(trained.run, mixtures)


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
        objective = Objective(model, config)
    views = [View(config.image_size, config.image_size, flip=flip) for flip in (False, True)]
    inputs = cache.fill(used, views if config.flip else views[:1])
    held_inputs = cache.fill(held_out, views[:1])

    def initialise() -> None:
        if cache.backbone is not None or config.has_blocks:
            count = min(max(_ADAPT_ELEMENTS // inputs[0].numel(), 1), len(inputs))
            sample = inputs.batch(Epochs(len(inputs), count, config.seed)(0).tolist())
            model.adapt(sample.to(next(objective.parameters()).device))

    def validate() -> dict[str, float]:
        return mean_losses(
            objective, each_once(held_inputs.batch, len(held_out), config.batch_size)
        )

    fit(
        objective,
        Sampled(inputs.batch, Epochs(len(inputs), config.batch_size, config.seed)),
        config,
        run,
        model=model,
        validate=validate if len(held_out) else None,
        initialise=initialise,
    )
