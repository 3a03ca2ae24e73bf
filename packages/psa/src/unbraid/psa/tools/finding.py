"""Finding the objects in photos with no run, and searching them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unbraid.psa.config import PRESETS
from unbraid.psa.data import open_masks
from unbraid.psa.inference import load
from unbraid.psa.recipes.objects._inference import Finder
from unbraid.shared import discovery
from unbraid.shared.config import Precision
from unbraid.shared.data import ImageSet, check_images, open_images
from unbraid.shared.discovery import JUDGED, Match, Segmentation
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.places import locations
from unbraid.shared.training import pick_device, pick_precision


def find(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    num_slots: int | None = None,
    merge_cost: float | None = None,
    image_size: int | None = None,
    backbone: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    split: str | None = None,
    fps: float | None = None,
    polygons: bool = False,
    judge: int = JUDGED,
    min_score: float | None = None,
    masks: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
    overwrite: bool = False,
) -> Path | list[Segmentation]:
    """Find the objects in photos, with no run and no training.

    Args:
        data: A photo, a folder of them, a video, any known layout, an array or a torch data set.
        out: A new or empty folder, or one that this wrote before.
        num_slots: The most segments that a photo may have. By default 12.
        merge_cost: More gives fewer objects. By default that of `photos-paste-cpu`.
        image_size: The side of the square that the backbone sees. By default 336.
        backbone: Another DINO or DINOv2. Its features are then centred on 32 of these photos.
        seed: Sets where the slots start.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: Of the backbone. `auto` takes 16 bits where the hardware has them.
        split: A part of the data, by name.
        fps: Of a video file, take this many frames a second. By default 1.
        polygons: Give the objects in `objects/coco.json` polygons, and not run lengths.
        judge: How many photos the report judges, by segmenting them twice more.
        min_score: Export the objects that score at least this. By default 0.5.
        masks: Your own objects, as a COCO file or a folder of label PNGs. They take the place of
            those that would be found, and get the vectors, groups and tables.
        skip_bad: Go on without files that cannot be read.
        max_pixels: Refuse an image with more pixels than this.
        max_annotation_mb: Refuse a file of annotations of more megabytes than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The folder `out`. Without one, the labels `(H, W)` and slots `(K, D)` of each photo, and
        its `objects`.
    """
    if masks is not None and out is None:
        raise InputError("`masks` needs `out`, since it only adds to the tables that are written.")
    settings = {"num_slots": num_slots, "merge_cost": merge_cost, "image_size": image_size}
    config = PRESETS["photos-paste-cpu"].override(**settings, backbone=backbone, seed=seed)
    limits = Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb)
    place, images = pick_device(device), open_images(data, split=split, fps=fps, limits=limits)
    outputs = None if out is None else discovery.segment_outputs(out, overwrite)
    if masks is None:
        checked = check_images(images, skip_bad=skip_bad)
    else:
        reading = config.replace(skip_bad=skip_bad, max_pixels=max_pixels)
        checked = open_masks("--masks", masks, images, reading)
    cache = FeatureCache.of(config.backbone, place, config.feature_kinds)
    cache.match_precision(None, pick_precision(precision, place))
    finder = Finder(config, cache, checked.images).at_score(min_score)
    if outputs is None:
        return finder.segment(checked.images)
    return finder.write(checked, outputs, polygons, judge, skip_bad, own_masks=masks is not None)


def similar(
    folder: str | os.PathLike[str],
    photo: str | os.PathLike[str],
    at: tuple[int, int] | str,
    *,
    count: int = 11,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    max_pixels: int = Limits.max_pixels,
    overwrite: bool = False,
) -> list[Match]:
    """Search the objects that `find` or `segment` has written for those most like one.

    Args:
        folder: What they wrote.
        photo: One of its photos, by path or by name; or any other photo.
        at: A pixel `(x, y)` of the object, from the top left.
        count: How many objects to give.
        out: A picture for their contact sheet. Their table goes beside it, as CSV.
        device: For a photo that has to be segmented first.
        max_pixels: Refuse an image with more pixels than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The nearest objects, nearest first.
    """
    limits = Limits(max_pixels=max_pixels)

    def reopen(record: Mapping[str, Any], beside: Path, images: ImageSet) -> discovery.Segmenter:
        if "run" in record:
            return load(_model(record["run"], beside), device=device, **record["load"])
        if "find" not in record:
            raise InputError(
                f"That pixel is on none of the objects in {folder}, and psa did not find those. "
                "Choose a pixel of one that objects/table.csv lists."
            )
        config = PRESETS["photos-paste-cpu"].replace(
            **record["find"] | {"backbone": _model(record["find"]["backbone"], beside)}
        )
        cache = FeatureCache.of(config.backbone, pick_device(device), config.feature_kinds)
        return Finder(config, cache, images)

    return discovery.search(
        folder, photo, at, count=count, out=out, limits=limits, overwrite=overwrite, reopen=reopen
    )


def _model(recorded: str | list[str], beside: Path) -> str:
    """A hub id as it is, or the folder that some references stand for."""
    if isinstance(recorded, str):
        return recorded
    if not (found := locations(recorded, beside)):
        raise InputError(
            f"The model that found the objects in {beside} is no longer where it was, or on this "
            "machine. Choose a pixel of an object that table.csv lists."
        )
    return str(found[0])
