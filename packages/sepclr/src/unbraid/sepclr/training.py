"""Training a run, from a user's cohort to its report."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet, supervision
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.inputs import Inputs, Preprocessing, input_metadata
from unbraid.sepclr.data.patches import BANK, PatchBank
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
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.recipes.base import load_pretrained, new_model
from unbraid.sepclr.recipes.frozen_common import FrozenCommon, recorded_backbone
from unbraid.sepclr.tools.counterfactuals._decoder import decoder_of
from unbraid.sepclr.tools.heat_maps import write_heat_maps
from unbraid.shared.config import recipe_of
from unbraid.shared.data import evenly_spaced, kept_brightness
from unbraid.shared.errors import InputError, caught_warnings, warn
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import Checker, Report, Summary
from unbraid.shared.training import Plan, Run, output_folder

_FROZEN_ROWS = 6000  # far more than a backbone has features, which is all that the axes need
_TINY = 64  # pixels a side, which are fewer than five of a backbone's patches
_FOR_NETWORKS = {"encoder", "image_size", "view_size", "strides", "grid", "frozen_common"}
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
    config, cohort, training, preprocessing, summary = _prepare(data, plan, module is not None)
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
            fresh, prepared = prepared, Preprocessing.load(before)
            if changed := fresh.other_adjusters(prepared):
                raise InputError(
                    f"{path} was trained on other data: the column {changed[0]} of --adjust "
                    "changed. Put that back to resume it, or choose another --out."
                )
        inputs = Inputs(
            config.replace(backbone=plan.backbone(config.backbone)), prepared, plan.device
        )
        inputs.cache.match_precision(
            plan.begun.record if plan.begun else None, plan.feature_precision
        )
        if config.encoder == "patches":
            kept = before is not None and before.has(BANK)
            inputs.bank = (
                PatchBank.load(before)
                if before and kept
                else PatchBank.fit(inputs.tokens(cohort), cohort, rows)
            )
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
    if trained.inputs.bank is not None and score and fresh:
        on_main(write_heat_maps)(trained, cohort, plan.path / "heatmaps")
    keep_reference(trained, cohort, training, p_value, anew=fresh)
    return trained


def _plan(
    out: str | os.PathLike[str], preset: str | SepCLRConfig | None, settings: dict[str, Any]
) -> Plan[SepCLRConfig]:
    if settings.get("pretrained") is not None:
        settings.setdefault("encoder", "resnet18")
    plan = Plan("sepclr", PRESETS, out, preset, settings)
    if (
        _names_backbone(settings)
        and plan.config.encoder != "patches"
        and (preset is not None or plan.begun)
    ):
        return Plan("sepclr", PRESETS, out, preset, {"encoder": "frozen"} | settings)
    return plan


def _names_backbone(settings: Mapping[str, Any]) -> bool:
    named = {"backbone", "backbone_size"} & settings.keys()
    return bool(named) and not settings.get("frozen_common")


class _Prepared(NamedTuple):
    config: SepCLRConfig
    cohort: Cohort
    training: Rows
    preprocessing: Preprocessing
    summary: Summary

    def add_samples(self, page: Report) -> None:
        add_samples(page, self.cohort, self.preprocessing, self.config)


def _prepare(data: Any, plan: Plan[SepCLRConfig], own_encoder: bool = False) -> _Prepared:
    """The settings that suit the data; the data; its training rows; and what those teach."""
    columns, begun = plan.config, plan.begun
    with caught_warnings() as notes:
        cohort = read_cohort(
            data,
            columns,
            brightness=kept_brightness(begun.record) if begun else None,
            skip_bad=columns.skip_bad,
            limits=columns.limits(),
        )
        config = _settle(cohort, plan, own_encoder)
        training = training_rows(cohort, config.hold_out, config.split_seed)
        preprocessing = Preprocessing.fit(cohort, training, config.transform, not own_encoder)
        for doubt in preprocessing.arrays.doubts(cohort) if preprocessing.arrays else ():
            cohort.notes.append(doubt)
            warn(f"{cohort.origin}: {doubt}")
    facts = summarise(cohort, training, preprocessing)
    facts += [note for note in cohort.notes if not any(note in said for said in notes)]
    return _Prepared(config, cohort, training, preprocessing, Summary(facts, notes))


check = Checker(_plan, _prepare).check


def _settle(cohort: Cohort, plan: Plan[SepCLRConfig], own_encoder: bool) -> SepCLRConfig:
    settings = plan.settings
    needs_mlp = own_encoder or plan.config.attributes or plan.config.objective != "sepclr"
    tables = "table" if needs_mlp or settings.get("encoder") == "mlp" else "cohort"
    family = {"images": "photos" if cohort.schema.colour else "medical", "volumes": "volumes"}

    def suited() -> str:
        if cohort.kind == "table":
            return tables
        asked = {name for name, value in settings.items() if value != "patches"} & _FOR_NETWORKS
        if cohort.kind == "images" and not (needs_mlp or asked):
            wanted = {"encoder", "backbone", "backbone_size"} & settings.keys()
            sides = [min(cohort.samples.pixels(i).shape[1:]) for i in evenly_spaced(len(cohort), 9)]
            if wanted or np.median(sides) > _TINY:
                return "patches"
        return f"{family[cohort.kind]}-cpu"

    config = plan.resolve_config(suited)
    if _names_backbone(settings) and config.encoder == "conv" and "encoder" not in settings:
        config = config.replace(encoder="frozen")
    if config.view_size and "image_size" in settings and "view_size" not in settings:
        usual = plan.base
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
    data = {
        "origin": cohort.origin,
        "rows": len(cohort),
        "fingerprint": fingerprint(cohort, training),
        "depends": dependencies(cohort),
        "skipped": cohort.skipped,
    }
    metadata = {**metadata, "data": data, **input_metadata(inputs, encoder)}
    with Run.start(path, "sepclr", config, metadata, row_hashes(cohort), results=_TABLES) as run:
        if finished := run.finished(config):
            run.load_model(model)
        elif not on_main(lambda: run.progressed)():
            save_split(path / "split.csv", cohort, training)
            inputs.preprocessing.save(path)
            if inputs.bank is not None:
                inputs.bank.save(path)
        samples = functools.cache(lambda: inputs(cohort))
        rows = (cohort.is_target, training, attributes, categorical)
        given = TrainingSet(cohort.kind, samples, *rows, finished)
        recipe_of(config).fit(model, config, run, given)
    return TrainedSepCLR(run, config, model.to(device), inputs, encoder)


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
