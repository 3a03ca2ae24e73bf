"""Applying a trained run to new images."""

import os
from typing import Any, Literal

from unbraid.psa.blocks import Blocks, TrainedBlocks
from unbraid.psa.config import PSAConfig
from unbraid.psa.family import Family
from unbraid.psa.pasting import Pasting
from unbraid.psa.slots import Slots, TrainedPSA
from unbraid.shared.config import Precision
from unbraid.shared.discovery import Segmentation
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError
from unbraid.shared.training import Run, feature_precision, pick_device

__all__ = ["Segmentation", "TrainedPSA", "family_of", "load"]


def family_of(config: PSAConfig) -> Family[Any]:
    """The kind of model that these settings describe."""
    return Blocks() if config.has_blocks else Pasting() if config.pastes else Slots()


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
) -> TrainedPSA | TrainedBlocks:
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
        The model: a `TrainedBlocks` for the additive or the joint decoder.
    """
    folder, place = Run.open(run, "psa"), pick_device(device)
    trained = folder.settings(PSAConfig)
    config = trained.override(
        masks=masks, prune=prune, merge=merge, num_slots=num_slots, seed=seed, backbone=backbone
    ).override(merge_cost=merge_cost)
    config.check()
    family = family_of(config)
    family.check_changes(trained, config)
    if backbone is not None and trained.backbone is None:
        raise InputError(f"--backbone: {folder.path} was trained on pixels, and has no backbone.")
    frozen = folder.backbone() if trained.backbone else None
    cache = FeatureCache.of(backbone or frozen, place, config.feature_kinds)
    cache.as_in(folder.record, feature_precision(place, precision, folder))
    model = family.trained.new_model(config, cache)
    folder.load_model(model)
    loaded: TrainedPSA | TrainedBlocks = family.trained(folder, config, model.to(place), cache)
    return loaded
