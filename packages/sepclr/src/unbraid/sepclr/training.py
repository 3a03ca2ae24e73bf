"""Training a run, from a user's cohort to its report."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from unbraid.sepclr._start import mix_with_start, start_linear
from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.sepclr.counterfactuals._decoder import decoder_of
from unbraid.sepclr.data.batches import group_batches, supervision
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.inputs import Inputs, Preprocessing, input_metadata
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import (
    Rows,
    dependencies,
    fingerprint,
    fold_of,
    row_hashes,
    save_split,
    training_rows,
)
from unbraid.sepclr.data.summary import add_samples, summarise
from unbraid.sepclr.evaluation import evaluate_cohort, keep_reference, write_curves
from unbraid.sepclr.evaluation import score as score_split
from unbraid.sepclr.frozen import FrozenCommon, recorded_backbone
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.model import ResidualBranch, TwoSpaces, load_pretrained, new_model
from unbraid.sepclr.objective import Objective
from unbraid.sepclr.vae import SepVAE
from unbraid.shared.data import kept_brightness
from unbraid.shared.encoders import Features
from unbraid.shared.errors import heard, warn
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import Checked, Summary, check_outputs, check_page
from unbraid.shared.training import Plan, Run, fit, mean_losses, output_folder, seeded

__all__ = ["check", "train"]

_VALIDATION_BATCHES, _FROZEN_ROWS = 4, 6000
_TABLES = ("subtypes.csv", "folds.csv")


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
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        encoder: The name of an encoder, or a module of your own from a batch to vectors.
        score: Score the held-out rows for the report, and keep the result as `evaluation`.
        **settings: Fields of `SepCLRConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    module = encoder if isinstance(encoder, nn.Module) else None
    if isinstance(encoder, str):
        settings["encoder"] = encoder
    plan = _plan(out, preset, settings)
    config, cohort, training, preprocessing, summary = _read(data, plan, preset, module is not None)
    folds = fold_of(cohort, config.folds, config.split_seed) if config.folds and score else None
    if config.epochs is not None and "steps" not in settings:
        per_step = config.batch_size * config.accumulate
        steps = math.ceil(config.epochs * training.sum() / per_step)
        config = config.replace(steps=steps, epochs=config.epochs)
    Run.resumable(plan.path, "sepclr", config)

    summary.announce(plan)
    metadata = {**plan.metadata, "summary": summary.lines}

    def fitted(rows: Rows, prepared: Preprocessing, path: Path) -> TrainedSepCLR:
        if (before := Run.resumable(path, "sepclr", config)) is not None:
            prepared = Preprocessing.load(before)
        inputs = Inputs(
            config.replace(backbone=plan.backbone(config.backbone)), prepared, plan.device
        )
        inputs.cache.as_in(plan.begun.record if plan.begun else None, plan.feature_precision)
        model = _fit(cohort, rows, config, path, inputs, plan.device, module, metadata)
        if config.frozen_common:
            _freeze_common(model, cohort, rows, plan.feature_precision)
        return model

    trained, scored = fitted(training, preprocessing, plan.path), []
    fresh = trained.run.needs_report() or folds is not None
    if fresh:
        output_folder(trained.run, "eval")
    for fold in range(config.folds) if folds is not None else ():
        log.info(f"Fold {fold + 1} of {config.folds}.")
        rows = training_rows(replace(cohort, given_split=np.asarray(folds) != fold), 0, 0)
        path = plan.path / "folds" / f"{fold + 1}-of-{config.folds}"
        prepared = Preprocessing.fit(cohort, rows, config.transform, module is None)
        scored.append(score_split(fitted(rows, prepared, path), cohort))
    p_value = math.nan
    if score and not training.all():
        # Without --folds, a run that has been cross-validated keeps that report.
        outputs = trained.run.results if fresh or not trained.run.has("folds.csv") else None
        result = evaluate_cohort(trained, cohort, outputs, folds=scored, if_changed=not fresh)
        trained.evaluation, p_value = result, result.finding.p_value
    elif fresh:
        write_curves(trained.run, cohort)
    keep_reference(trained, cohort, training, p_value, anew=fresh)
    return trained


def check(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | SepCLRConfig | None = None,
    **settings: Any,
) -> Checked:
    """Read `data` as `train` would, and show what the model would see. Nothing is trained.

    Args:
        data: As for `train`.
        out: A folder for `report.html`. A run may be trained into it afterwards.
        preset: As for `train`.
        **settings: As for `train`.

    Returns:
        The summary, and the page's path.
    """
    plan = _plan(out, preset, settings)
    outputs = check_outputs(out, plan.config.overwrite)
    config, cohort, _, preprocessing, summary = _read(data, plan, preset, own_encoder=False)
    return check_page(
        outputs,
        summary.planned(plan),
        lambda page: add_samples(page, cohort, preprocessing, config),
    )


def _plan(
    out: str | os.PathLike[str], preset: str | SepCLRConfig | None, settings: dict[str, Any]
) -> Plan[SepCLRConfig]:
    if settings.get("pretrained") is not None:
        settings.setdefault("encoder", "resnet18")
    if {"backbone", "backbone_size"} & settings.keys() and not settings.get("frozen_common"):
        settings.setdefault("encoder", "frozen")
    return Plan("sepclr", PRESETS, out, preset, settings)


def _read(
    data: Any, plan: Plan[SepCLRConfig], preset: str | SepCLRConfig | None, own_encoder: bool
) -> tuple[SepCLRConfig, Cohort, Rows, Preprocessing, Summary]:
    """The settings that suit the data; the data; its training rows; and what those teach."""
    columns, begun = plan.config, plan.begun
    with heard() as notes:
        cohort = read_cohort(
            data,
            columns,
            brightness=kept_brightness(begun.record) if begun else None,
            skip_bad=columns.skip_bad,
            limits=columns.limits(),
        )
        config = _settle(cohort, plan, preset, own_encoder)
        training = training_rows(cohort, config.hold_out, config.split_seed)
        preprocessing = Preprocessing.fit(cohort, training, config.transform, not own_encoder)
        for doubt in preprocessing.arrays.doubts(cohort) if preprocessing.arrays else ():
            cohort.notes.append(doubt)
            warn(f"{cohort.origin}: {doubt}")
    facts = summarise(cohort, training, preprocessing)
    facts += [note for note in cohort.notes if not any(note in said for said in notes)]
    return config, cohort, training, preprocessing, Summary(facts, notes)


def _settle(
    cohort: Cohort, plan: Plan[SepCLRConfig], preset: str | SepCLRConfig | None, own_encoder: bool
) -> SepCLRConfig:
    settings = plan.settings
    needs_mlp = own_encoder or plan.config.attributes or plan.config.objective != "sepclr"
    tables = "table" if needs_mlp or settings.get("encoder") == "mlp" else "cohort"
    family = {"images": "photos" if cohort.schema.colour else "medical", "volumes": "volumes"}
    config = plan.resolve_config(
        lambda: tables if cohort.kind == "table" else f"{family[cohort.kind]}-cpu"
    )
    if config.view_size and "image_size" in settings and "view_size" not in settings:
        usual = preset if isinstance(preset, SepCLRConfig) else PRESETS[str(plan.preset)]
        view_size = (usual.view_size or usual.image_size) * config.image_size // usual.image_size
        config = config.replace(view_size=view_size)
    config.check(cohort.kind)
    return config


def _fit(
    cohort: Cohort,
    training: Rows,
    config: SepCLRConfig,
    path: Path,
    inputs: Inputs,
    device: torch.device,
    encoder: nn.Module | None,
    metadata: Mapping[str, Any],
) -> TrainedSepCLR:
    model = new_model(config, inputs.shape, encoder)
    if encoder is None:
        load_pretrained(model, config)
    attributes, categorical = supervision(cohort, training, config)
    objective: nn.Module = Objective(model, config, cohort.kind, categorical)
    if config.objective == "sepvae":
        with seeded(config.seed):
            objective = SepVAE(model, config, inputs.shape)
    data = {
        "origin": cohort.origin,
        "rows": len(cohort),
        "fingerprint": fingerprint(cohort, training),
        "depends": dependencies(cohort),
        "skipped": cohort.skipped,
    }
    metadata = {**metadata, "data": data, **input_metadata(inputs, encoder)}
    with Run.start(
        path, "sepclr", config, inputs=row_hashes(cohort), metadata=metadata, results=_TABLES
    ) as run:
        if run.finished(config):
            run.load_model(model)
            _mix(model, run, config, lambda: inputs(cohort), cohort.is_target, training)
            return TrainedSepCLR(run, config, model.to(device), inputs, encoder)
        if not on_main(lambda: run.progressed)():
            save_split(path / "split.csv", cohort, training)
            inputs.preprocessing.save(path)
        samples = inputs(cohort)

        def start() -> None:
            start_linear(model, config, samples, cohort.is_target, training)

        def validate() -> dict[str, float]:
            held_out = group_batches(samples, attributes, cohort.is_target, ~training, config)
            return mean_losses(objective, map(held_out, range(_VALIDATION_BATCHES)))

        if config.method != "sepclr":
            start()
            run.save_initial(model)
            run.save_model(model, config.steps)
            return TrainedSepCLR(run, config, model.to(device), inputs, encoder)
        fit(
            objective,
            group_batches(samples, attributes, cohort.is_target, training, config),
            config,
            run,
            model=model,
            validate=None if training.all() else validate,
            initialise=start if isinstance(model.salient, ResidualBranch) else None,
        )
        _mix(model, run, config, lambda: samples, cohort.is_target, training)
    return TrainedSepCLR(run, config, model, inputs, encoder)


def _freeze_common(model: TrainedSepCLR, cohort: Cohort, training: Rows, precision: str) -> None:
    """Give the model its frozen common code, which is fitted unless the run has it."""
    run, config = model.run, model.config
    config = config.replace(backbone=recorded_backbone(run.path, config.backbone))
    model.frozen = frozen = FrozenCommon(config, model.model, precision)
    if frozen.load(run.path, run.step):
        return
    if frozen.decoder is not None:
        taught = decoder_of(
            model, cohort.subset(np.flatnonzero(training)), model.config.removal_steps
        )
        frozen.decoder.load_state_dict(taught.part.state_dict())

    @on_main
    def fit_axes() -> None:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(training))[:_FROZEN_ROWS]
        inputs = model.inputs(some := cohort.subset(np.sort(rows)))
        frozen.fit(inputs, model.learned_codes(inputs).salient, some.is_target)
        frozen.save(run.path, run.step)

    fit_axes()
    frozen.load(run.path, run.step)


def _mix(
    model: TwoSpaces,
    run: Run,
    config: SepCLRConfig,
    samples: Callable[[], Features],
    is_target: Rows,
    training: Rows,
) -> None:
    """The last step of a residual encoder, unless the saved model has had it."""
    branch = model.salient
    if isinstance(branch, ResidualBranch) and not branch.mixing[config.salient_dim :].any():
        mix_with_start(branch, config.trained_share, samples(), is_target, training)
        on_main(lambda: run.save_model(model, run.step))()
