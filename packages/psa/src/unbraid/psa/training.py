"""Training a run, from a user's data to its report."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from unbraid.psa.config import BLOCK_DECODERS, PRESETS, PSAConfig, uses_usual_backbone
from unbraid.psa.data import ImageData, open_labelled, selected
from unbraid.psa.evaluation import write_training_report
from unbraid.psa.inference import TrainedModel
from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.base import Parts, TrainingData
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet, Resize, check_images, describe_labels
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError, caught_warnings, reporting_warnings
from unbraid.shared.processes import together
from unbraid.shared.report import Checker, Summary
from unbraid.shared.training import (
    Plan,
    Run,
    check_seeds,
    fit_recipe,
    output_folder,
    run_seeds,
    seeded,
)

_LARGEST_FOR_MLPS = 32  # pixels a side; an MLP of more has millions of weights

_plan = partial(Plan, "psa", PRESETS)


@together()
@reporting_warnings()
def train(
    data: ImageData,
    out: str | os.PathLike[str],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> TrainedModel:
    """Train on `data`, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        **settings: Fields of `PSAConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    plan = _plan(out, preset, settings)
    photos = _prepare(data, plan)
    config = plan.config
    recipe = recipe_of(config)
    images = photos.checked.images
    labelled = photos.labelled
    photos.summary.announce(plan)

    parts = Parts(partial(_feature_cache, plan), plan.device, precision=plan.feature_precision)
    with seeded(config.seed):
        recipe.build_model(config, parts)  # refuses sizes that do not fit, before a run is begun
    backbone_can_wait = config.recipe == "objects" and uses_usual_backbone(config)
    backbone = None if backbone_can_wait else parts.cache.backbone
    metadata = {
        **plan.metadata,
        **discovery.input_metadata(photos.checked, photos.view, backbone),
        "summary": photos.summary.lines,
    }
    digests = photos.checked.by_name()
    if labelled is not None:
        digests |= _record_labels(metadata, labelled, config)

    if config.recipe == "objects":  # it holds out labels, and not photos
        used = images
        held_out = images.subset([])
    else:
        used, held_out = discovery.hold_out(images, config)
    with Run.start(plan.path, "psa", config, metadata, digests) as run:
        fit_recipe(recipe, run, config, TrainingData(parts, used, held_out, labelled))
        trained: TrainedModel = recipe.load(run, config, parts)
        trained.keep_statistics(used)  # a finished run may have lost them
        if run.needs_report():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


def _prepare(data: ImageData, plan: Plan[PSAConfig]) -> discovery.Photos:
    """Settle `plan.config`, and check the images."""
    with caught_warnings() as notes:
        images = discovery.open_for_training(data, plan)
        config = plan.resolve_config(lambda: _suitable_preset(images, plan))
        config = _with_scaled_warmup(config, plan)
        if config.recipe == "head" and plan.begun is None:
            raise InputError("The recipe head is only for runs of 0.3. Use --recipe objects.")
        config.check()
        plan.config = config
        plan.refuse_other_run(config)
        checked = check_images(selected(images, config), skip_bad=config.skip_bad)
        labelled = open_labelled(checked.images, config)
    resizes = config.recipe != "objects"
    facts = (
        discovery.summarise(checked, config)
        if resizes
        else discovery.describe_images(checked.images)
    )
    if labelled is not None:
        facts += describe_labels(labelled)
    view = Resize(config.image_size, config.image_size)
    return discovery.Photos(
        checked, view, Summary(facts, notes), labelled=labelled, shows_view=resizes
    )


check = Checker(_plan, _prepare).check


@together()
def train_seeds(
    data: ImageData,
    out: str | os.PathLike[str],
    seeds: Sequence[int],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> list[TrainedModel]:
    """`train` from each of `seeds`, into `out/seed-S`. They are what `compare` is for.

    Args:
        data: As for `train`.
        out: The folder that holds the runs.
        seeds: One run is trained from each.
        preset: As for `train`.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The trained models, in the order of `seeds`.
    """
    check_seeds(PSAConfig(), seeds, settings)
    return run_seeds(
        output_folder(out, "seeds", settings.get("overwrite", False)).folder,
        seeds,
        lambda seed, place: train(data, place, preset=preset, seed=seed, **settings),
    )


def _suitable_preset(images: ImageSet, plan: Plan[PSAConfig]) -> str:
    """The preset for these images, among those that read every setting that was given."""
    asked = plan.config
    recipe = asked.recipe if "recipe" in plan.settings else None
    if recipe == "additive" or (recipe is None and asked.decoder in BLOCK_DECODERS):
        is_large = "image_size" in plan.settings and asked.image_size > _LARGEST_FOR_MLPS
        return "additive-conv" if is_large else "additive"

    are_photos = discovery.wants_backbone(images, plan.settings)
    if are_photos or "labelled" in plan.settings or recipe in {"objects", "paste"}:
        candidates = ["objects", "photos-paste-cpu", "photos-cpu"]
    else:
        candidates = ["scenes-cpu"]
    candidates = [name for name in candidates if recipe in {None, PRESETS[name].recipe}]
    for name in candidates:
        if PRESETS[name].unread_fields().isdisjoint(plan.settings):
            return name
    return candidates[0]  # the plan will name the settings that it does not read


def _feature_cache(plan: Plan[PSAConfig]) -> FeatureCache:
    config = plan.config
    cache = FeatureCache.of(plan.backbone(config.backbone), plan.device, config.feature_kinds)
    cache.on_disk = config.cache
    cache.match_precision(plan.begun.record if plan.begun else None, plan.feature_precision)
    return cache


def _with_scaled_warmup(config: PSAConfig, plan: Plan[PSAConfig]) -> PSAConfig:
    """Under `--steps`, a preset's warm-up takes at most a tenth. A resumed run keeps its own."""
    if "warmup_steps" in plan.settings or plan.preset is None:
        return config
    if plan.begun is not None:
        return config.replace(warmup_steps=plan.begun.settings(PSAConfig).warmup_steps)
    if "steps" not in plan.settings:
        return config
    return config.replace(warmup_steps=min(config.warmup_steps, config.steps // 10))


def _record_labels(
    metadata: dict[str, Any], labelled: ImageSet, config: PSAConfig
) -> dict[str, str]:
    """Add the corrected photos to a run's `metadata`, so that a change to them is noticed.

    Returns:
        A hash of each photo with its masks, by the name that a message would use.
    """
    digests = {}
    for index in range(len(labelled)):
        content = hashlib.sha256(labelled.digest(index))
        if config.recipe == "objects":  # a mask for each of thousands of objects would not fit
            masks = [mask for mask in labelled.truth(index) if mask is not None]
        else:
            masks = labelled.object_masks(index)
        for mask in masks:
            content.update(mask.numpy().tobytes())
        digests[f"--labelled {labelled.name(index)}"] = content.hexdigest()[:16]

    unlabelled = metadata["data"]["fingerprint"]
    both = hashlib.sha256((unlabelled + "".join(digests.values())).encode()).hexdigest()
    metadata["data"] |= {"fingerprint": both, "unlabelled": unlabelled}
    if config.recipe in {"objects", "head"}:
        metadata["classes"] = list(discovery.class_names(labelled).values())
    return digests
