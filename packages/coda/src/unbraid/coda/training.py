"""Training a run, from a user's data to its report."""

import os
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from unbraid.coda.config import MINIATURE, PAPER_PRESETS, PRESETS, CODAConfig
from unbraid.coda.data import encoder_view, feature_cache
from unbraid.coda.evaluation import write_training_report
from unbraid.coda.pretrained.miniature import CANNOT_DRAW_PHOTOS, is_miniature, miniature
from unbraid.coda.pretrained.pipeline import Decoder, Pipeline
from unbraid.coda.pretrained.weights import (
    KEPT_PIPELINE,
    RunWeights,
    Weights,
    check_unet,
    check_width,
    open_weights,
)
from unbraid.coda.recipes import recipe_of
from unbraid.coda.recipes.diffusion import Parts, TrainedCODA, TrainingData, build_model
from unbraid.shared import discovery, processes
from unbraid.shared.config import flag
from unbraid.shared.data import ImageSet, check_images
from unbraid.shared.encoders import fingerprint
from unbraid.shared.errors import InputError, caught_warnings, note, reporting_warnings
from unbraid.shared.hub import pinned
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import Checker, Summary
from unbraid.shared.training import (
    Plan,
    Run,
    fit_recipe,
)

_NO_CONTRAST = "The run ends before --contrastive-warmup, so it has no contrastive term."

# These give the weights their shapes, so they cannot differ from those of `--init`.
_FIXED_BY_INIT = (
    "encoder_width",
    "slot_width",
    "slot_hidden",
    "registers",
    "blank_tokens",
    "tune_attention",
    "grouping",
    "authors_features",
)
# These are taken from `--init` too, unless they are given.
_TAKEN_FROM_INIT = (
    *_FIXED_BY_INIT,
    "pipeline",
    "output_size",
    "backbone",
    "image_size",
    "num_slots",
    "iterations",
    "slot_eps",
    "restarts",
    "merge_cosine",
    "timestep_power",
    "outline",
)


@together()
@reporting_warnings()
def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | CODAConfig | None = None,
    **settings: Any,
) -> TrainedCODA:
    """Train on `data` without its labels, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        **settings: Fields of `CODAConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    plan = _plan(out, preset, settings)
    photos = _prepare(data, plan)
    config = plan.config
    start = photos.start
    photos.summary.announce(f"pipeline {config.pipeline}, {plan}")
    if config.pipeline == MINIATURE and config.backbone is not None:
        log.warning(CANNOT_DRAW_PHOTOS)  # the report says so too

    # A run that goes on takes its frozen models at the commits that it began with.
    at_commits = config.replace(
        backbone=plan.backbone(config.backbone),
        pipeline=plan.backbone(config.pipeline, "unet"),
        revision=None if plan.begun else config.revision,
    )
    earlier_run = plan.begun or (start.run if start else None)
    cache = feature_cache(at_commits, plan.device, earlier_run, plan.feature_precision)
    cache.on_disk = config.cache
    pipeline = _pipeline(at_commits, plan.path, start)
    registers = _first_registers(config, pipeline, plan, start)
    decoder = Decoder.of(pipeline, config)
    parts = Parts(cache, registers, plan.device, decoder)
    model = build_model(config, parts)

    metadata = {
        **plan.metadata,
        **discovery.input_metadata(photos.checked, photos.view, cache.backbone),
    }
    metadata["backbones"] |= _describe_pipeline(config, pipeline, decoder)
    metadata["registers"] = list(model.registers.shape)
    metadata["summary"] = photos.summary.lines
    if start is not None:
        metadata["init_commit"] = start.commit
        check_width(pipeline, start)
        check_unet(decoder.denoiser, pipeline, start, config)
        start.fill_encoder(model)
        start.fill_denoiser(decoder.denoiser)
    model.denoiser = decoder.denoiser
    decoder.autoencoder.to(plan.device)

    recipe = recipe_of(config)
    used, held_out = discovery.hold_out(photos.checked.images, config)
    with Run.start(plan.path, "coda", config, metadata, photos.checked.by_name()) as run:
        if config.pipeline == MINIATURE:
            _keep_miniature(pipeline, plan.path)
        fit_recipe(recipe, run, config, TrainingData(model, cache, decoder, used, held_out))
        trained = recipe.load(run, config, parts)
        if run.needs_report():
            unseen = len(held_out) > 0
            write_training_report(trained, held_out if unseen else used, unseen)
    return trained


def _describe_pipeline(
    config: CODAConfig, pipeline: Pipeline, decoder: Decoder
) -> dict[str, dict[str, str | None]]:
    """What a run's `config.json` says of its frozen U-Net and VAE."""
    origin = MINIATURE if config.pipeline == MINIATURE else pipeline.name
    unet = fingerprint(decoder.denoiser.unet)
    return {
        "unet": {"id": origin, "commit": pipeline.commit, "fingerprint": unet},
        "vae": {"id": origin, "fingerprint": decoder.autoencoder.fingerprint},
    }


@dataclass(frozen=True)
class _Photos(discovery.Photos):
    start: Weights | None
    """Those of `init`, unless the run resumes."""


def _prepare(data: Any, plan: Plan[CODAConfig]) -> _Photos:
    """Settle `plan.config`, with the sizes of any `init`, and check the images."""
    with caught_warnings() as notes:
        images = discovery.open_for_training(data, plan)
        config = plan.resolve_config(lambda: _suitable_preset(images, plan))
        chosen = set(plan.settings)
        if plan.preset is None:  # of a whole config, what differs from the defaults was chosen too
            usual = asdict(CODAConfig())
            chosen |= {name for name, value in asdict(config).items() if value != usual[name]}
        config, start = _with_init(_for_processes(config, plan), chosen, plan.path)
        config.check()
        plan.refuse_other_run(config)
        if config.contrastive_weight and config.steps <= config.contrastive_warmup:
            note(_NO_CONTRAST)  # for the report
            log.warning(_NO_CONTRAST)
        checked = check_images(images, skip_bad=config.skip_bad)
    plan.config = config
    view = replace(encoder_view(config), crop=config.crop)
    return _Photos(checked, view, Summary(discovery.summarise(checked, config), notes), start)


_plan = partial(Plan, "coda", PRESETS)
check = Checker(_plan, _prepare).check


def _suitable_preset(images: ImageSet, plan: Plan[CODAConfig]) -> str:
    settings = plan.settings
    on_gpu = plan.device.type == "cuda"
    pipeline = settings.get("pipeline")
    if settings.get("init") is not None:
        source = open_weights(pinned(settings["init"], settings.get("revision"))).config
        if not is_miniature(source.pipeline):
            return "finetune"
        return "scenes-cpu" if source.backbone is None else "photos-cpu"
    if not discovery.wants_backbone(images, settings):
        return "scenes-cpu"
    # The authors' weights are the only ones that can draw photos, and tuning them takes a GPU.
    if on_gpu and pipeline is None and "backbone" not in settings:
        return "finetune"
    return "photos-cpu"


def _for_processes(config: CODAConfig, plan: Plan[CODAConfig]) -> CODAConfig:
    """The paper's batch is for each GPU. A resumed run keeps its own."""
    if plan.preset not in PAPER_PRESETS or "batch_size" in plan.settings:
        return config
    kept = plan.begun and plan.begun.settings(CODAConfig).batch_size
    return config.replace(batch_size=kept or config.batch_size * processes.count())


def _with_init(
    config: CODAConfig, settings: Collection[str], path: Path
) -> tuple[CODAConfig, Weights | None]:
    """The settings with the sizes that `init` fixes, and its weights unless the run resumes."""
    if config.init is None:
        return config, None
    start = None
    if (path / "config.json").exists() and any(path.glob("checkpoints/step-*.safetensors")):
        source = Run.open(path, "coda", unfinished=True).settings(CODAConfig)
    else:
        start = open_weights(pinned(config.init, config.revision))
        source = start.config
        if is_miniature(source.pipeline):
            source = source.replace(pipeline=MINIATURE)
        for name in _FIXED_BY_INIT:
            if name in settings and getattr(config, name) != getattr(source, name):
                raise InputError(
                    f"{flag(name)} is {getattr(source, name)} in {config.init}, and --init keeps "
                    "that. Leave the flag out."
                )
        if "backbone" in settings and (config.backbone is None) != (source.backbone is None):
            kind = "pixels" if source.backbone is None else "frozen features"
            raise InputError(f"--backbone: {config.init} was trained on {kind}. Leave it out.")
    taken = {name: getattr(source, name) for name in _TAKEN_FROM_INIT if name not in settings}
    return config.replace(**taken), start


def _first_registers(
    config: CODAConfig, pipeline: Pipeline, plan: Plan[CODAConfig], start: Weights | None
) -> torch.Tensor:
    """The text encoder's, or only room for those that `init` or a checkpoint is about to give."""
    if config.init is None and not (plan.path / "model.safetensors").exists():
        return pipeline.registers()
    source = start or RunWeights(Run.open(plan.path, "coda", unfinished=True))
    return torch.zeros(source.register_count, pipeline.width)


@on_main
def _keep_miniature(pipeline: Pipeline, path: Path) -> None:
    if not (path / KEPT_PIPELINE).exists():
        scratch = shutil.copytree(pipeline.name, path / ".pipeline", dirs_exist_ok=True)
        scratch.rename(path / KEPT_PIPELINE)


def _pipeline(config: CODAConfig, path: Path, start: Weights | None) -> Pipeline:
    if config.pipeline != MINIATURE:
        return Pipeline(pinned(config.pipeline, None if config.init else config.revision))
    if config.revision and not config.init:
        raise InputError("--revision is for a model on the hub, and the miniature is none.")
    if (path / KEPT_PIPELINE).exists():
        return Pipeline(str(path / KEPT_PIPELINE))
    if start is not None and is_miniature(start.config.pipeline):
        if start.run is not None:  # its pipeline is about to be copied
            start.run.refuse_links()
        return Pipeline(start.config.pipeline)
    return Pipeline(str(miniature(config.device)))
