"""Training a run, from a user's data to its report."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from unbraid.psa.blocks import TrainedBlocks
from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.data import open_labelled, selected
from unbraid.psa.evaluation import write_training_report
from unbraid.psa.inference import family_of
from unbraid.psa.slots import TrainedPSA
from unbraid.shared import discovery
from unbraid.shared.config import flag
from unbraid.shared.data import CheckedImages, ImageSet, Resize, check_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import heard
from unbraid.shared.processes import together
from unbraid.shared.progress import log
from unbraid.shared.report import Checked, Summary, check_outputs
from unbraid.shared.training import (
    Plan,
    Run,
    check_seeds,
    output_folder,
    run_seeds,
)

__all__ = ["check", "train", "train_seeds"]

_LARGEST_FOR_MLPS = 32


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
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        **settings: Fields of `PSAConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    plan = Plan("psa", PRESETS, out, preset, settings)
    config, checked, summary = _read(data, plan, resuming=True)
    path, device, family = plan.path, plan.device, family_of(config)
    images, inputs = checked.images, checked.by_name()
    corrected = {} if config.labelled is None else _digests(open_labelled(config))
    summary.announce(plan)
    cache = FeatureCache.of(plan.backbone(config.backbone), device, config.feature_kinds)
    cache.on_disk = config.cache
    cache.as_in(plan.begun.record if plan.begun else None, plan.feature_precision)
    model = family.trained.new_model(config, cache)
    view = Resize(config.image_size, config.image_size)
    metadata = {**plan.metadata, **discovery.input_metadata(checked, view, cache.backbone)}
    metadata["summary"] = summary.lines
    if corrected:
        both = checked.fingerprint + "".join(corrected.values())
        metadata["data"] |= {"fingerprint": hashlib.sha256(both.encode()).hexdigest()}
        metadata["data"] |= {"unlabelled": checked.fingerprint}
    used, held_out = discovery.hold_out(images, config)
    with Run.start(path, "psa", config, inputs=inputs | corrected, metadata=metadata) as run:
        if run.finished(config):
            run.load_model(model)
        else:
            family.fit(model, config, run, cache, used, held_out)
        trained: TrainedPSA | TrainedBlocks = family.trained(run, config, model.to(device), cache)
        family.finish(trained, used)
        if run.needs_report():
            write_training_report(trained, held_out if len(held_out) else used, len(held_out) > 0)
    return trained


def check(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | PSAConfig | None = None,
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
    plan = Plan("psa", PRESETS, out, preset, settings)
    outputs = check_outputs(out, plan.config.overwrite)
    config, checked, summary = _read(data, plan)
    view = Resize(config.image_size, config.image_size)
    return discovery.write_check(outputs, checked.images, view, summary.planned(plan))


def _read(
    data: Any, plan: Plan[PSAConfig], resuming: bool = False
) -> tuple[PSAConfig, CheckedImages, Summary]:
    with heard() as notes:
        images = discovery.open_for_training(data, plan)
        config = _with_scaled_warmup(
            plan.resolve_config(lambda: _suitable_preset(images, plan)), plan
        )
        config.check()
        if resuming:
            Run.resumable(plan.path, "psa", config)
        family = family_of(config)
        if ignored := [flag(name) for name in plan.settings if name in family.ignores]:
            log.warning(f"This model has {family.name}, so it ignores {', '.join(ignored)}.")
        checked = check_images(selected(images, config), skip_bad=config.skip_bad)
    return config, checked, Summary(discovery.summarise(checked, config), notes)


@together()
def train_seeds(
    data: Any,
    out: str | os.PathLike[str],
    seeds: Sequence[int],
    *,
    preset: str | PSAConfig | None = None,
    **settings: Any,
) -> list[TrainedPSA | TrainedBlocks]:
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
    if plan.config.has_blocks:
        large = "image_size" in plan.settings and plan.config.image_size > _LARGEST_FOR_MLPS
        return "additive-conv" if large else "additive"
    photos = discovery.wants_backbone(images, plan.settings)
    if photos and not plan.settings.keys() & {"features", "feature_encoder"}:
        return "photos-paste-cpu"
    return "photos-cpu" if photos else "scenes-cpu"


def _with_scaled_warmup(config: PSAConfig, plan: Plan[PSAConfig]) -> PSAConfig:
    """Under `--steps`, a preset's warm-up takes at most a tenth. A resumed run keeps its own."""
    if "warmup_steps" in plan.settings or plan.preset is None:
        return config
    if (plan.path / "config.json").exists() and (run := Run.open(plan.path, "psa")).step:
        return config.replace(warmup_steps=run.settings(PSAConfig).warmup_steps)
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
