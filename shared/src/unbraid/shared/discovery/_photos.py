"""Getting a user's images ready for training or scoring."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unbraid.shared.config import DiscoveryConfig
from unbraid.shared.data import (
    CheckedImages,
    ImageSet,
    Resize,
    check_images,
    evenly_spaced,
    existing,
    open_images,
    with_label_folder,
)
from unbraid.shared.encoders import IMAGENET_MEAN, IMAGENET_STD, Backbone
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import log
from unbraid.shared.training import Run

_SMALL_IMAGE = 128  # pixels a side; up to here a pretrained backbone has too little to look at
_MOST_HELD_OUT = 256
_FINGERPRINTS = ("fingerprint", "unlabelled")


def wants_backbone(images: ImageSet, settings: Mapping[str, Any]) -> bool:
    """Whether `settings` name a backbone, or else the images are large enough for one."""
    if "backbone" in settings:
        return settings["backbone"] is not None
    sides = []
    for index in evenly_spaced(len(images), 9):
        try:
            sides.append(max(images.pixels(index).shape[1:]))
        except InputError:  # the check of all files reports it
            continue
    return bool(sides) and float(np.median(sides)) > _SMALL_IMAGE


def open_for_training(data: Any, config: DiscoveryConfig) -> ImageSet:
    """The training part of `data`. Nothing is decoded yet."""
    return open_images(data, "train", split=config.split, limits=config.limits())


def hold_out(images: ImageSet, config: DiscoveryConfig) -> tuple[ImageSet, ImageSet]:
    """The images to train on, and those to validate on: the same ones for every seed."""
    order = np.random.default_rng(0).permutation(len(images))[: config.max_images].tolist()
    if len(order) < len(images):
        log.info(f"Using a random {len(order)} of them; --max-images changes that.")
    count = min(int(config.hold_out * len(order)), _MOST_HELD_OUT)
    return images.subset(sorted(order[count:])), images.subset(sorted(order[:count]))


def input_metadata(
    checked: CheckedImages, view: Resize, backbone: Backbone | None
) -> dict[str, Any]:
    """What a run's `config.json` says of its data, its preprocessing and its backbone."""
    steps: dict[str, Any] = {
        "frame": "centre" if view.crop else "whole",
        "resize": "bicubic",
        "size": [view.height, view.width],
    }
    backbones = {}
    if backbone is not None:
        steps |= {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
        backbones["features"] = backbone.metadata()
    data = {
        "origin": checked.images.origin,
        "images": len(checked.images),
        "fingerprint": checked.fingerprint,
        "skipped": checked.skipped,
    }
    return {"data": data, "preprocessing": steps, "backbones": backbones}


def open_for_scoring(
    data: Any,
    run: Run | None,
    config: DiscoveryConfig,
    *,
    skip_bad: bool,
    background_labels: int | None,
    split: str | None,
    limits: Limits,
    label_folder: str | os.PathLike[str] | None = None,
    select: Callable[[ImageSet], ImageSet] = lambda images: images,
) -> tuple[CheckedImages, list[str]]:
    """The validation part of `data`, checked, with what a reader of its scores should know."""
    labels = config.background_labels if background_labels is None else background_labels
    images = open_images(data, "eval", split=split, background_labels=labels, limits=limits)
    if label_folder is not None:
        images = with_label_folder(images, existing(label_folder), limits)
    images, notes = select(images), []
    checked = check_images(images, skip_bad=skip_bad, masks=images.has_truth)
    if not images.has_truth:
        notes.append(f"{images.origin} has no masks, so there are no segmentation scores.")
    elif run is not None and checked.fingerprint in map(run.record["data"].get, _FINGERPRINTS):
        notes.append("These are the images that the model was trained on.")
    for note in notes:
        warn(note)
    return checked, notes
