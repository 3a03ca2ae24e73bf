"""Applying a trained run to new images."""

import os
from typing import Literal

from unbraid.psa.config import PSAConfig
from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.base import Parts
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.psa.recipes.objects.format_3._inference import TrainedHead
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.config import Precision, flag
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError
from unbraid.shared.training import Run, feature_precision, pick_device

TrainedModel = TrainedPSA | TrainedBlocks | TrainedObjects | TrainedHead
"""What `train` and `load` return, whichever the recipe."""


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
) -> TrainedModel:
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
        A `TrainedPSA` for the recipes slots and paste, a `TrainedBlocks` for additive, and a
        `TrainedObjects` for objects.
    """
    folder = Run.open(run, "psa")
    place = pick_device(device)
    trained = folder.settings(PSAConfig)
    config = trained.override(
        masks=masks,
        prune=prune,
        merge=merge,
        num_slots=num_slots,
        seed=seed,
        backbone=backbone,
        merge_cost=merge_cost,
    )
    _refuse_changes(folder, trained, config)
    config.check()

    applied_in = feature_precision(place, precision, folder)

    def open_cache() -> FeatureCache:
        # A run of objects has no record of the usual backbone, which training does not fetch.
        is_recorded = bool(folder.record["backbones"])
        frozen = folder.backbone() if is_recorded else trained.backbone
        cache = FeatureCache.of(backbone or frozen, place, config.feature_kinds)
        cache.match_precision(folder.record if is_recorded else None, applied_in)
        return cache

    parts = Parts(open_cache, place, precision=applied_in)
    model: TrainedModel = recipe_of(config).load(folder, config, parts)
    return model


def _refuse_changes(run: Run, trained: PSAConfig, wanted: PSAConfig) -> None:
    """Refuse settings that the trained model cannot follow."""
    if wanted.backbone is not None and trained.backbone is None:
        raise InputError(f"--backbone: {run.path} was trained on pixels, and has no backbone.")
    if wanted.decoder == "noa" and wanted.num_slots != trained.num_slots:
        raise InputError(f"--num-slots: this run's noa decoder takes exactly {trained.num_slots}.")
    for name in sorted(trained.unread_fields()):
        if getattr(wanted, name) != getattr(trained, name):
            raise InputError(
                f"{flag(name)} does not apply to {run.path}, a run of the recipe {trained.recipe}."
            )
