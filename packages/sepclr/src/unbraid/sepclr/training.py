"""Training a run, from a user's cohort to its report."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet, supervision
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing, trained_reading
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import (
    dependencies,
    fingerprint,
    fold_of,
    row_hashes,
    save_split,
    training_rows,
)
from unbraid.sepclr.data.summary import add_samples, summarise
from unbraid.sepclr.evaluation import EXPOSURE, Scored, finish_run
from unbraid.sepclr.evaluation import score as score_split
from unbraid.sepclr.geometry import Labels, Mask
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.recipes import inputs_of, new_model, recipe_of
from unbraid.sepclr.recipes.base import Parts
from unbraid.sepclr.recipes.contrastive import load_pretrained
from unbraid.sepclr.recipes.frozen_common import COMMON, FrozenCommon, recorded_backbone
from unbraid.sepclr.recipes.inputs import Inputs
from unbraid.sepclr.recipes.patches import BANK
from unbraid.sepclr.subtyping import SUBTYPES, check_outcomes, check_usable
from unbraid.sepclr.tools.counterfactuals import decoder_of
from unbraid.sepclr.tools.heat_maps import add_heat_maps_to_run
from unbraid.shared.data import evenly_spaced
from unbraid.shared.errors import InputError, caught_warnings, reporting_warnings, warn
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import Checker, Report, Summary
from unbraid.shared.training import Plan, Run, fit_recipe, output_folder

_FROZEN_ROWS = 6000  # far more than a backbone has features, which is all that the axes need
_TINY = 64  # pixels a side, which are fewer than five of a backbone's patches
_FOR_NETWORKS = {"image_size", "view_size", "strides", "grid", "frozen_common"}
_FOR_BACKBONES = {"backbone", "backbone_size"}
_TABLES = ("subtypes.csv", "folds.csv")
_LEARNED_FILES = (BANK, COMMON, EXPOSURE, SUBTYPES, "preprocessing.safetensors")


@dataclass(frozen=True)
class Prepared:
    """The settings that suit the data; the data; its training rows; and what those teach."""

    config: SepCLRConfig
    cohort: Cohort
    training: Mask
    preprocessing: Preprocessing
    summary: Summary

    def add_samples(self, page: Report) -> None:
        """Show some samples, as the model will see them."""
        add_samples(page, self.cohort, self.preprocessing, self.config)


@together()
@reporting_warnings()
def train(
    data: object,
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
    plan, prepared, module = _begin(data, out, preset, encoder, settings)
    config = prepared.config
    cohort = prepared.cohort
    folds = fold_of(cohort, config.folds, config.split_seed) if config.folds and score else None
    model = _fit(plan, prepared, module, plan.path)

    anew = model.run.needs_report() or folds is not None
    if anew:
        output_folder(model.run, "eval")
    scored = [] if folds is None else _cross_validate(plan, prepared, module, folds)
    if config.encoder == "patches" and score and anew:
        add_heat_maps_to_run(model, cohort)
    model.evaluation = finish_run(model, cohort, prepared.training, scored, score)
    return model


@together()
def train_model_only(
    data: object,
    out: str | os.PathLike[str],
    *,
    preset: str | SepCLRConfig | None = None,
    encoder: str | nn.Module | None = None,
    **settings: Any,
) -> TrainedSepCLR:
    """As `train`, but with no scores, subtypes or report, for callers that only want the codes."""
    plan, prepared, module = _begin(data, out, preset, encoder, settings)
    return _fit(plan, prepared, module, plan.path)


def _begin(
    data: object,
    out: str | os.PathLike[str],
    preset: str | SepCLRConfig | None,
    encoder: str | nn.Module | None,
    settings: dict[str, Any],
) -> tuple[Plan[SepCLRConfig], Prepared, nn.Module | None]:
    """Read and check everything, and say what is about to be trained."""
    module = encoder if isinstance(encoder, nn.Module) else None
    if isinstance(encoder, str):
        settings["encoder"] = encoder
    plan = _plan(out, preset, settings)
    prepared = _prepare(data, plan, own_encoder=module is not None)
    config = prepared.config
    if config.epochs is not None and "steps" not in settings:
        per_step = config.batch_size * config.accumulate
        steps = math.ceil(config.epochs * prepared.training.sum() / per_step)
        prepared = replace(prepared, config=config.replace(steps=steps, epochs=config.epochs))
    plan.refuse_other_run(prepared.config)
    prepared.summary.announce(plan)
    return plan, prepared, module


def _plan(
    out: str | os.PathLike[str], preset: str | SepCLRConfig | None, settings: dict[str, Any]
) -> Plan[SepCLRConfig]:
    if settings.get("pretrained") is not None:
        settings.setdefault("encoder", "resnet18")
    plan = Plan("sepclr", PRESETS, out, preset, settings)
    is_decided = preset is not None or plan.begun is not None
    if is_decided and _names_backbone(settings) and plan.config.encoder != "patches":
        return Plan("sepclr", PRESETS, out, preset, {"encoder": "frozen"} | settings)
    return plan


def _names_backbone(settings: Mapping[str, object]) -> bool:
    """Whether a backbone is given for the encoders to read."""
    return bool(_FOR_BACKBONES & settings.keys()) and not settings.get("frozen_common")


def _prepare(data: object, plan: Plan[SepCLRConfig], own_encoder: bool = False) -> Prepared:
    with caught_warnings() as notes:
        cohort = read_cohort(
            data,
            plan.config,
            reading=trained_reading(plan.begun) if plan.begun else None,
            skip_bad=plan.config.skip_bad,
            limits=plan.config.limits(),
        )
        config = _settle(cohort, plan, own_encoder)
        check_outcomes(cohort, config.outcome)
        training = training_rows(cohort, config.hold_out, config.split_seed)
        if config.folds:  # these two only check here, so that `check` refuses what `train` would
            fold_of(cohort, config.folds, config.split_seed)
        supervision(cohort, training, config)
        preprocessing = Preprocessing.fit(cohort, training, config.transform, not own_encoder)
        for doubt in preprocessing.doubts(cohort):
            cohort.notes.append(doubt)
            warn(f"{cohort.origin}: {doubt}")
        check_usable(cohort, preprocessing.unusable(cohort))
    facts = summarise(cohort, training, preprocessing)
    facts += [note for note in cohort.notes if not any(note in said for said in notes)]
    return Prepared(config, cohort, training, preprocessing, Summary(facts, notes))


check = Checker(_plan, _prepare).check


def _settle(cohort: Cohort, plan: Plan[SepCLRConfig], own_encoder: bool) -> SepCLRConfig:
    """The final settings, now that the kind of data is known."""
    given = plan.settings
    config = plan.resolve_config(lambda: _preset_for(cohort, plan, own_encoder))
    if _names_backbone(given) and config.encoder == "conv" and "encoder" not in given:
        config = config.replace(encoder="frozen")
    if config.view_size and "image_size" in given and "view_size" not in given:
        usual = plan.base  # the view keeps its share of the image
        view_size = (usual.view_size or usual.image_size) * config.image_size // usual.image_size
        config = config.replace(view_size=view_size)
    config.check(cohort.kind)
    return config


def _preset_for(cohort: Cohort, plan: Plan[SepCLRConfig], own_encoder: bool) -> str:
    """The preset that suits the data, and whatever settings were given."""
    given = plan.settings
    needs_paper_model = (
        own_encoder
        or bool(plan.config.attributes)
        or plan.config.objective != "sepclr"
        or given.get("recipe") == "contrastive"
        or given.get("encoder") not in {None, "residual", "patches"}
    )
    if cohort.kind == "table":
        return "table" if needs_paper_model else "cohort"
    if cohort.kind == "volumes":
        return "volumes-cpu"
    if not (needs_paper_model or _FOR_NETWORKS & given.keys()):
        asks_for_patches = plan.config.encoder == "patches" or bool(_FOR_BACKBONES & given.keys())
        sides = [min(cohort.samples.pixels(i).shape[1:]) for i in evenly_spaced(len(cohort), 9)]
        if asks_for_patches or np.median(sides) > _TINY:
            return "patches"
    return "photos-cpu" if cohort.schema.colour else "medical-cpu"


def _cross_validate(
    plan: Plan[SepCLRConfig], prepared: Prepared, encoder: nn.Module | None, folds: Labels
) -> list[Scored]:
    """Train a run for each fold, and score it on that fold's subjects."""
    config = prepared.config
    cohort = prepared.cohort
    scored = []
    for fold in range(config.folds):
        log.info(f"Fold {fold + 1} of {config.folds}.")
        training = training_rows(replace(cohort, given_split=folds != fold), 0, 0)
        preprocessing = Preprocessing.fit(cohort, training, config.transform, encoder is None)
        of_fold = replace(prepared, training=training, preprocessing=preprocessing)
        path = plan.path / "folds" / f"{fold + 1}-of-{config.folds}"
        scored.append(score_split(_fit(plan, of_fold, encoder, path), cohort))
    return scored


def _fit(
    plan: Plan[SepCLRConfig], prepared: Prepared, encoder: nn.Module | None, path: Path
) -> TrainedSepCLR:
    """Train or resume the run at `path`, and open it."""
    config = prepared.config
    cohort = prepared.cohort
    inputs = _inputs(plan, prepared, path)
    attributes, categorical = supervision(cohort, prepared.training, config)
    training_set = TrainingSet(
        kind=cohort.kind,
        samples=functools.cache(lambda: inputs(cohort)),
        is_target=cohort.is_target,
        training=prepared.training,
        attributes=attributes,
        categorical=categorical,
        shape=inputs.shape,
        encoder=encoder,
    )
    recipe = recipe_of(config)
    parts = Parts(inputs.shape, encoder)
    if encoder is not None or config.pretrained:
        _try_model(config, parts)
    metadata = {
        **plan.metadata,
        "summary": prepared.summary.lines,
        "data": {
            "origin": cohort.origin,
            "rows": len(cohort),
            "fingerprint": fingerprint(cohort, prepared.training),
            "depends": dependencies(cohort),
            "skipped": cohort.skipped,
        },
        **inputs.metadata(encoder),
    }
    with Run.start(path, "sepclr", config, metadata, row_hashes(cohort), results=_TABLES) as run:
        _start_anew_unless_begun(run, prepared, inputs)
        fit_recipe(recipe, run, config, training_set)
        network = recipe.load(run, config, parts)
    model = TrainedSepCLR(run, config, network.to(plan.device), inputs, encoder)
    if config.frozen_common:
        _freeze_common(model, cohort, prepared.training, plan.feature_precision)
    return model


def _try_model(config: SepCLRConfig, parts: Parts) -> None:
    """Refuse an encoder or pretrained weights that do not fit, before a folder is made."""
    network = new_model(config, parts.shape, parts.encoder)
    if parts.encoder is None:
        load_pretrained(network, config)


def _inputs(plan: Plan[SepCLRConfig], prepared: Prepared, path: Path) -> Inputs:
    """What prepares the samples: fitted to the training rows, or as a begun run has it."""
    config = prepared.config
    begun = Run.resumable(path, "sepclr", config)
    preprocessing = prepared.preprocessing
    if begun is not None:
        preprocessing = Preprocessing.load(begun)
        if changed := prepared.preprocessing.other_adjusters(preprocessing):
            raise InputError(
                f"{path} was trained on other data: the column {changed[0]} of --adjust "
                "changed. Put that back to resume it, or choose another --out."
            )
    pinned = config.replace(backbone=plan.backbone(config.backbone))
    inputs = inputs_of(pinned, preprocessing, plan.device)
    inputs.cache.match_precision(plan.begun.record if plan.begun else None, plan.feature_precision)
    if begun is None:
        inputs.fit(prepared.cohort, prepared.training)
    else:
        inputs.load(begun)
    return inputs


@on_main
def _start_anew_unless_begun(run: Run, prepared: Prepared, inputs: Inputs) -> None:
    """Write a new run's split and inputs, in place of whatever a killed run learned of its data."""
    if run.progressed:
        return
    for name in _LEARNED_FILES:
        (run.path / name).unlink(missing_ok=True)
    save_split(run.path / "split.csv", prepared.cohort, prepared.training)
    inputs.save(run.path)


def _freeze_common(model: TrainedSepCLR, cohort: Cohort, training: Mask, precision: str) -> None:
    """Give the model its frozen common code, which is fitted unless the run has it."""
    run = model.run
    config = model.config.replace(backbone=recorded_backbone(run.path, model.config.backbone))
    frozen = FrozenCommon(config, model.model, precision)
    model.frozen = frozen
    if frozen.load(run.path, run.step):
        return
    if frozen.decoder is not None:
        taught = decoder_of(model, cohort.subset(np.flatnonzero(training)), config.removal_steps)
        frozen.decoder.load_state_dict(taught.part.state_dict())

    @on_main
    def fit_axes() -> None:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(training))[:_FROZEN_ROWS]
        some = cohort.subset(np.sort(rows))
        inputs = model.inputs(some)
        frozen.fit(inputs, model.learned_codes(inputs).salient, some.is_target)
        frozen.save(run.path, run.step)

    fit_axes()
    frozen.load(run.path, run.step)
