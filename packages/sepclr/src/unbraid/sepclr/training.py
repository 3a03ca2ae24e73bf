"""Training a run, from a user's cohort to its report."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.sepclr.data.batches import group_batches, supervision
from unbraid.sepclr.data.cohort import Cohort, read_cohort
from unbraid.sepclr.data.inputs import Inputs, Preprocessing, describe_missing, input_metadata
from unbraid.sepclr.data.split import fingerprint, row_hashes, save_split, training_rows
from unbraid.sepclr.evaluation import evaluate_cohort, write_curves
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.model import load_pretrained, new_model
from unbraid.sepclr.objective import Objective
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.processes import together
from unbraid.shared.progress import log
from unbraid.shared.training import Plan, Run, fit, mean_losses

__all__ = ["train"]

_VALIDATION_BATCHES = 4


@together()
def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | SepCLRConfig | None = None,
    encoder: str | nn.Module | None = None,
    score: bool = True,
    **settings: Any,
) -> TrainedSepCLR:
    """Train on `data`, or resume, and write the run folder `out`.

    Args:
        data: A path or paths in a known layout, a DataFrame, `(samples, labels)`, a mapping like an
            .npz file's, or a torch data set of `(sample, label)`.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data and device.
        encoder: The name of an encoder, or a module of your own from a batch to vectors.
        score: Score the held-out rows for the report, and keep the result as `evaluation`.
        **settings: Fields of `SepCLRConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    module = encoder if isinstance(encoder, nn.Module) else None
    if isinstance(encoder, str):
        settings["encoder"] = encoder
    if "pretrained" in settings and settings["pretrained"] is not None:
        settings.setdefault("encoder", "resnet18")
    if {"backbone", "backbone_size"} & settings.keys():
        settings.setdefault("encoder", "frozen")
    plan = Plan("sepclr", PRESETS, out, preset, settings)
    cohort = read_cohort(
        data, plan.config, skip_bad=plan.config.skip_bad, limits=plan.config.limits()
    )
    config, path = plan.resolve_config(lambda: _suitable_preset(cohort, plan.size)), plan.path
    if config.view_size and "image_size" in settings and "view_size" not in settings:
        usual = preset if isinstance(preset, SepCLRConfig) else PRESETS[str(plan.preset)]
        config = config.replace(view_size=config.view_size * config.image_size // usual.image_size)
    config.check(cohort.kind)
    training = training_rows(cohort, config.hold_out, config.split_seed)
    if config.epochs is not None and "steps" not in settings:
        per_step = config.batch_size * config.accumulate
        steps = math.ceil(config.epochs * training.sum() / per_step)
        config = config.replace(steps=steps, epochs=config.epochs)
    Run.resumable(path, "sepclr", config)

    _describe(cohort, training, str(plan))
    trained = _fit(cohort, training, config, path, plan.device, module, {"preset": plan.preset})
    fresh = trained.run.needs_report()
    if score and not training.all():
        trained.evaluation = evaluate_cohort(trained, cohort, trained.run if fresh else None)
    elif fresh:
        write_curves(trained.run, cohort)
    return trained


def _suitable_preset(cohort: Cohort, size: str) -> str:
    family: str = cohort.kind
    if not isinstance(cohort.samples, ImageSet):
        return "table"
    if family == "images":
        some = (cohort.samples[index] for index in evenly_spaced(len(cohort), 9))
        family = (
            "medical" if all((image - image[0]).abs().mean() < 0.01 for image in some) else "photos"
        )
    return f"{family}-{size}"


def _describe(cohort: Cohort, training: np.typing.NDArray[np.bool_], setup: str) -> None:
    what = f"rows of {len(cohort.features)} features" if cohort.features else cohort.kind
    log.info(f"{len(cohort)} {what} from {cohort.origin}; {setup}.")
    background = ", ".join(sorted(set(cohort.groups[~cohort.is_target])))
    log.info(f"Groups: {cohort.census()}. Background: {background}.")
    held = f"{(~training).sum()} rows"
    if cohort.has_subjects:
        held += f" of {len(set(cohort.subjects[~training]))} subjects"
    log.info(f"Held out: {held}.")
    if note := describe_missing(cohort):
        log.info(note)


def _fit(
    cohort: Cohort,
    training: np.typing.NDArray[np.bool_],
    config: SepCLRConfig,
    path: Path,
    device: torch.device,
    encoder: nn.Module | None,
    metadata: Mapping[str, Any],
) -> TrainedSepCLR:
    inputs = Inputs(config, Preprocessing.fit(cohort, training), device)
    model = new_model(config, inputs.shape, encoder)
    if encoder is None:
        load_pretrained(model, config)
    attributes, categorical = supervision(cohort, training, config)
    objective = Objective(model, config, cohort.kind, categorical)
    data = {
        "origin": cohort.origin,
        "rows": len(cohort),
        "fingerprint": fingerprint(cohort, training),
        "skipped": cohort.skipped,
    }
    metadata = {**metadata, "data": data, **input_metadata(inputs, encoder)}
    with Run.start(path, "sepclr", config, inputs=row_hashes(cohort), metadata=metadata) as run:
        if run.finished(config):
            run.load_model(model)
            return TrainedSepCLR(run, config, model.to(device), inputs, encoder)
        save_split(path / "split.csv", cohort, training)
        samples = inputs(cohort)

        def validate() -> dict[str, float]:
            held_out = group_batches(samples, attributes, cohort.is_target, ~training, config)
            return mean_losses(objective, map(held_out, range(_VALIDATION_BATCHES)))

        batches = group_batches(samples, attributes, cohort.is_target, training, config)
        fit(
            objective,
            batches,
            config,
            run,
            model=model,
            validate=None if training.all() else validate,
        )
    return TrainedSepCLR(run, config, model, inputs, encoder)
