"""Applying a trained run to new images."""

import os
from typing import Literal

from unbraid.psa.config import PSAConfig
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.base import new_model
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.config import Precision, recipe_of, refuse_broken, unread
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.training import Run, feature_precision, pick_device


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    masks: Literal["attention", "decoder"] | None = None,
    prune: float | None = None,
    merge: float | None = None,
    num_slots: int | None = None,
    seed: int | None = None,
    backbone: str | None = None,
    merge_cost: float | None = None,
    precision: Precision | None = None,
) -> TrainedPSA | TrainedBlocks | TrainedObjects:
    """Open a run. An argument that is given replaces the run's own setting.

    Args:
        run: Its folder, or its hub id.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        masks: Where masks come from.
        prune: Drop slots whose π is at most this.
        merge: Pool slots whose Gaussians lie within this many deviations.
        num_slots: More or fewer than in training.
        seed: Sets the slots' noise.
        backbone: Another place that holds the same frozen weights.
        merge_cost: For a run whose masks are outlined. More gives fewer objects.
        precision: Of the frozen backbone: `auto`, `fp32`, `bf16` or `fp16`. By default the run's.

    Returns:
        A `TrainedPSA`; or a `TrainedBlocks` for the additive or the joint decoder.
    """
    folder, place = Run.open(run, "psa"), pick_device(device)
    trained = folder.settings(PSAConfig)
    config = trained.override(
        masks=masks, prune=prune, merge=merge, num_slots=num_slots, seed=seed, backbone=backbone
    ).override(merge_cost=merge_cost)
    config.check()
    fixed = (config.masks, config.num_slots) != (trained.masks, trained.num_slots)
    rules = {
        "This run has blocks, so --masks and --num-slots do not apply.": (
            fixed and "num_slots" in unread(config, config.recipe)
        ),
        f"--num-slots: this run's noa decoder takes exactly {trained.num_slots}.": (
            config.decoder == "noa" and config.num_slots != trained.num_slots
        ),
        f"--backbone: {folder.path} was trained on pixels, and has no backbone.": (
            backbone is not None and trained.backbone is None
        ),
    }
    refuse_broken(rules)
    frozen = folder.backbone() if trained.backbone else None
    cache = FeatureCache.of(backbone or frozen, place, config.feature_kinds)
    cache.match_precision(folder.record, feature_precision(place, precision, folder))
    model = new_model(config, cache)
    folder.load_model(model)
    kind = recipe_of(config).Trained
    loaded: TrainedPSA | TrainedBlocks | TrainedObjects = kind(
        folder, config, model.to(place), cache
    )
    return loaded
