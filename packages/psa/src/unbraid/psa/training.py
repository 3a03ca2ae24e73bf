"""Training a run, from a user's data to its report."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.data import open_masks, selected
from unbraid.psa.evaluation import write_training_report
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.base import new_model
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared import discovery
from unbraid.shared.config import recipe_of
from unbraid.shared.data import ImageSet, Resize, check_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import caught_warnings
from unbraid.shared.processes import together
from unbraid.shared.report import Checker, Summary
from unbraid.shared.training import (
    Plan,
    Run,
    check_seeds,
    output_folder,
    run_seeds,
    seeded,
)

_LARGEST_FOR_MLPS = 32  # pixels a side; an MLP of more has millions of weights

_plan = partial(Plan, "psa", PRESETS)


@together()
def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> TrainedPSA | TrainedBlocks | TrainedObjects:
    """Train on `data` without its labels, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        **settings: Fields of `PSAConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    photos = _prepare(data, plan := _plan(out, preset, settings))
    config, checked, summary = plan.config, photos.checked, photos.summary
    recipe = recipe_of(config)
    images, inputs = checked.images, checked.by_name()
    labelled = config.labelled and open_masks("--labelled", config.labelled, images, config).images
    corrected = _digests(labelled) if labelled else {}
    summary.announce(plan)
    cache = FeatureCache.of(plan.backbone(config.backbone), plan.device, config.feature_kinds)
    cache.on_disk = config.cache
    cache.match_precision(plan.begun.record if plan.begun else None, plan.feature_precision)
    model = new_model(config, cache)
    metadata = {**plan.metadata, **discovery.input_metadata(checked, photos.view, cache.backbone)}
    metadata["summary"] = summary.lines
    if corrected:
        both = checked.fingerprint + "".join(corrected.values())
        metadata["data"] |= {"fingerprint": hashlib.sha256(both.encode()).hexdigest()}
        metadata["data"] |= {"unlabelled": checked.fingerprint}
    if labelled and config.detector:
        metadata["classes"] = classes = list(discovery.class_names(labelled).values())
        with seeded(config.seed):
            model.with_classes(len(classes))
    used, held_out = discovery.hold_out(images, config)
    with Run.start(plan.path, "psa", config, metadata, inputs | corrected) as run:
        if run.finished(config):
            run.load_model(model)
        else:
            recipe.fit(model, config, run, cache, used, held_out)
        model.to(plan.device)
        trained: TrainedPSA | TrainedBlocks | TrainedObjects = recipe.Trained(
            run, config, model, cache
        )
        trained.keep_statistics(used)
        if run.needs_report():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


def _prepare(data: Any, plan: Plan[PSAConfig]) -> discovery.Photos:
    """Settle `plan.config`, and check the images."""
    with caught_warnings() as notes:
        images = discovery.open_for_training(data, plan)
        config = plan.resolve_config(lambda: _suitable_preset(images, plan))
        plan.config = config = _with_scaled_warmup(config, plan)
        if config.labelled and config.detector and "max_images" not in plan.settings:
            plan.config = config = config.replace(max_images=None)  # any may be a corrected one
        config.check()
        plan.refuse_other_run(config)
        checked = check_images(selected(images, config), skip_bad=config.skip_bad)
    view = Resize(config.image_size, config.image_size)
    return discovery.Photos(checked, view, Summary(discovery.summarise(checked, config), notes))


check = Checker(_plan, _prepare).check


@together()
def train_seeds(
    data: Any,
    out: str | os.PathLike[str],
    seeds: Sequence[int],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> list[TrainedPSA | TrainedBlocks | TrainedObjects]:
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
    if plan.config.recipe == "additive":
        large = "image_size" in plan.settings and plan.config.image_size > _LARGEST_FOR_MLPS
        return "additive-conv" if large else "additive"
    photos = discovery.wants_backbone(images, plan.settings)
    if (photos or "labelled" in plan.settings) and not plan.settings.keys() & {
        "features",
        "feature_encoder",
    }:
        return "objects" if _finds_objects(plan) else "photos-paste-cpu"
    return "photos-cpu" if photos else "scenes-cpu"


def _finds_objects(plan: Plan[PSAConfig]) -> bool:
    """Whether no flag asks for the model of slots, by naming a part that only that has."""
    slots_alone = {"decoder", "decoder_width", "decoder_depth", "composites", "prune", "merge"}
    return not plan.settings.keys() & slots_alone and bool(plan.settings.get("detector", True))


def _with_scaled_warmup(config: PSAConfig, plan: Plan[PSAConfig]) -> PSAConfig:
    """Under `--steps`, a preset's warm-up takes at most a tenth. A resumed run keeps its own."""
    if "warmup_steps" in plan.settings or plan.preset is None:
        return config
    if plan.begun is not None:
        return config.replace(warmup_steps=plan.begun.settings(PSAConfig).warmup_steps)
    if "steps" not in plan.settings:
        return config
    return config.replace(warmup_steps=min(config.warmup_steps, config.steps // 10))


def _digests(labelled: ImageSet) -> dict[str, str]:
    """A hash of each corrected photo with its masks, so that a change to either is noticed."""
    digests = {}
    for index in range(len(labelled)):
        content = hashlib.sha256(labelled.digest(index))
        for mask in labelled.object_masks(index):
            content.update(mask.numpy().tobytes())
        digests[f"--labelled {labelled.name(index)}"] = content.hexdigest()[:16]
    return digests
