"""Getting a user's images ready for training or scoring."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    kept_brightness,
    open_images,
    with_label_folder,
)
from unbraid.shared.encoders import Backbone
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.report import SAMPLES_SHOWN, Report, Summary, to_picture
from unbraid.shared.training import Plan, Run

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


def open_for_training(data: Any, plan: Plan[Any]) -> ImageSet:
    """The training part of `data`. Nothing is decoded yet. A resumed run keeps its brightness."""
    config, kept = plan.config, plan.begun and kept_brightness(plan.begun.record)
    options: dict[str, Any] = {"split": config.split, "brightness": kept or "fit"}
    return open_images(data, "train", limits=config.limits(), **options)


def summarise(checked: CheckedImages, config: DiscoveryConfig) -> list[str]:
    """What was read for training, a line each."""
    images, brightness = checked.images, checked.images.brightness()
    sides = np.array([images.pixels(i).shape[:0:-1] for i in evenly_spaced(len(images), 20)])
    least, most = ("x".join(map(str, ends)) for ends in (sides.min(0), sides.max(0)))
    used = min(len(images), config.max_images or len(images))
    held = min(int(config.hold_out * used), _MOST_HELD_OUT)
    rest = "; --max-images leaves the rest out" * (used < len(images))
    lines = [
        f"{len(images)} images from {images.origin}.",
        f"Sizes, of some: {least if least == most else f'from {least} to {most}'} pixels.",
        f"{used - held} are trained on, and {held} held out{rest}.",
    ]
    if isinstance(brightness, tuple):
        lines.append(f"Brightness: {brightness[0]:g} is black and {brightness[1]:g} white in all.")
    return lines


@dataclass(frozen=True)
class Photos:
    """Images that have been checked for training, and what a model will see of them."""

    checked: CheckedImages
    view: Resize
    summary: Summary

    def add_samples(self, page: Report) -> None:
        """Show some of the images beside that view of them."""
        images, rows = self.checked.images, []
        for index in evenly_spaced(len(images), SAMPLES_SHOWN):
            pixels = images.pixels(index)
            rows.append((images.name(index), [to_picture(pixels), to_picture(self.view(pixels))]))
        page.gallery("Samples", ["file", "model's view"], rows)


def hold_out(images: ImageSet, config: DiscoveryConfig) -> tuple[ImageSet, ImageSet]:
    """The images to train on, and those to validate on: the same ones for every seed."""
    order = np.random.default_rng(0).permutation(len(images))[: config.max_images].tolist()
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
        "brightness": checked.images.brightness(),
    }
    backbones = {}
    if backbone is not None:
        steps |= dict(zip(("mean", "std"), backbone.statistics, strict=True))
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
    options: dict[str, Any] = {"split": split, "background_labels": labels, "limits": limits}
    images = open_images(data, "eval", **options)
    if label_folder is not None:
        images = with_label_folder(images, existing(label_folder), limits)
    if run is not None and (kept := kept_brightness(run.record)) != "fit":
        images.set_brightness(kept)
    images, notes = select(images), []
    checked = check_images(images, skip_bad=skip_bad, masks=images.has_truth)
    if not images.has_truth:
        notes.append(f"{images.origin} has no masks, so there are no segmentation scores.")
    elif run is not None and checked.fingerprint in map(run.record["data"].get, _FINGERPRINTS):
        notes.append("These are the images that the model was trained on.")
    for note in notes:
        warn(note)
    return checked, notes
