"""Getting a user's images ready for training or scoring."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from unbraid.shared.config import DiscoveryConfig
from unbraid.shared.data import (
    CheckedImages,
    ImageReading,
    ImageSet,
    Resize,
    check_images,
    draw_labels,
    evenly_spaced,
    kept_reading,
    open_images,
    open_labels,
)
from unbraid.shared.encoders import Backbone
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.report import SAMPLES_SHOWN, Report, Summary, to_picture
from unbraid.shared.training import Plan, Run

Config = TypeVar("Config", bound=DiscoveryConfig)

# Up to this side in pixels, an image has too little for a pretrained backbone to look at.
_SMALL_IMAGE = 128
# This many images are decoded to say how large a set's images are.
_SIZED_IMAGES = 12
# More would make the validation curve slower, and hardly smoother.
_MOST_HELD_OUT = 256


def wants_backbone(images: ImageSet, settings: Mapping[str, object]) -> bool:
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


def open_for_training(data: object, plan: Plan[Config]) -> ImageSet:
    """The training part of `data`. Nothing is decoded yet. A resumed run keeps its reading."""
    config = plan.config
    reading = kept_reading(plan.begun.record) if plan.begun else ImageReading.of(config)
    return open_images(data, "train", split=config.split, limits=config.limits(), reading=reading)


def describe_images(images: ImageSet) -> list[str]:
    """Lines on how many images there are, how large, and how they are read."""
    chosen = evenly_spaced(len(images), _SIZED_IMAGES)
    heights, widths = zip(*(images.pixels(index).shape[1:] for index in chosen), strict=True)
    least = f"{min(widths)}x{min(heights)}"
    most = f"{max(widths)}x{max(heights)}"
    sizes = least if least == most else f"from {least} to {most}"
    return [
        f"{len(images)} images from {images.origin}.",
        f"The size in pixels is {sizes}, in a sample of {len(chosen)}.",
        *images.reading().describe(),
    ]


def summarise(checked: CheckedImages, config: DiscoveryConfig) -> list[str]:
    """Those lines, and how many images are trained on."""
    images = checked.images
    used, held_out = hold_out(images, config)
    counts = f"{len(used)} are trained on, and {len(held_out)} held out"
    if len(used) + len(held_out) < len(images):
        counts += "; --max-images leaves the rest out"
    return [*describe_images(images), f"{counts}."]


@dataclass(frozen=True)
class Photos:
    """Images that have been checked for training, and what a model will see of them."""

    checked: CheckedImages
    view: Resize
    summary: Summary
    labelled: ImageSet | None = field(default=None, kw_only=True)
    """Any corrected photos, with their masks."""
    shows_view: bool = field(default=True, kw_only=True)
    """False for a model that reads photos at their own size, and needs the view only at times."""

    def add_samples(self, page: Report) -> None:
        """Show some images beside the model's view of them, and any labels on their photos."""
        images = self.checked.images
        rows = []
        for index in evenly_spaced(len(images), SAMPLES_SHOWN):
            pixels = images.pixels(index)
            views = [pixels, self.view(pixels)] if self.shows_view else [pixels]
            rows.append((images.name(index), [to_picture(view) for view in views]))
        page.gallery("Samples", ["file", "model's view"] if self.shows_view else ["file"], rows)
        if (labelled := self.labelled) is not None:
            shown = evenly_spaced(len(labelled), SAMPLES_SHOWN)
            rows = [(labelled.name(index), [draw_labels(labelled, index)]) for index in shown]
            note = "False objects are red, and pixels whose truth is unknown are grey."
            page.gallery("Labels", ["as read"], rows, note)


def hold_out(images: ImageSet, config: DiscoveryConfig) -> tuple[ImageSet, ImageSet]:
    """The images to train on, and those to validate on: the same ones for every seed."""
    order = np.random.default_rng(0).permutation(len(images))[: config.max_images].tolist()
    count = min(int(config.hold_out * len(order)), _MOST_HELD_OUT)
    return images.subset(sorted(order[count:])), images.subset(sorted(order[:count]))


def input_metadata(
    checked: CheckedImages, view: Resize, backbone: Backbone | None
) -> dict[str, Any]:
    """What a run's `config.json` says of its data, its preprocessing and its backbone."""
    preprocessing: dict[str, object] = {
        "frame": "centre" if view.crop else "whole",
        "resize": "bicubic",
        "size": [view.height, view.width],
        "reading": checked.images.reading().record(),
    }
    backbones = {}
    if backbone is not None:
        preprocessing["mean"], preprocessing["std"] = backbone.statistics
        backbones["features"] = backbone.metadata()
    data = {
        "origin": checked.images.origin,
        "images": len(checked.images),
        "fingerprint": checked.fingerprint,
        "skipped": checked.skipped,
    }
    return {"data": data, "preprocessing": preprocessing, "backbones": backbones}


def open_for_scoring(
    data: object,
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
    images = open_images(
        data,
        "eval",
        split=split,
        background_labels=config.background_labels
        if background_labels is None
        else background_labels,
        limits=limits,
        reading=ImageReading.of(config) if run is None else kept_reading(run.record),
    )
    if label_folder is not None:
        images = open_labels(label_folder, images, flag="--labels", limits=limits)
    checked = check_images(select(images), skip_bad=skip_bad, masks=images.has_truth)
    notes = []
    if not images.has_truth:
        notes.append(f"{images.origin} has no masks, so there are no segmentation scores.")
    elif run is not None:
        trained_on = [run.record["data"].get(name) for name in ("fingerprint", "unlabelled")]
        if checked.fingerprint in trained_on:
            notes.append("These are the images that the model was trained on.")
    for note in notes:
        warn(note)
    return checked, notes
