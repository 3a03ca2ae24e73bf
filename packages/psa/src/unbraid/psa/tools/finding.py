"""Finding the objects in photos with no run, and searching them."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from unbraid.psa.config import PRESETS, PSAConfig, uses_usual_backbone
from unbraid.psa.data import ImageData
from unbraid.psa.finding import Finder, ObjectNet, lazy_slots
from unbraid.psa.finding.slots import prior_for
from unbraid.psa.inference import load
from unbraid.shared import discovery
from unbraid.shared.config import FileSettings, Precision
from unbraid.shared.data import ImageReading, ImageSet, check_images, open_labels
from unbraid.shared.discovery import (
    Collection,
    Detection,
    Detector,
    ExportSettings,
    Match,
    Photo,
    Query,
    Segmentation,
)
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError, Limits, reporting_warnings
from unbraid.shared.places import locations
from unbraid.shared.training import pick_device, pick_precision


@reporting_warnings()
def find(
    data: ImageData,
    out: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    fps: float | None = None,
    channel: Sequence[str] = (),
    plane: int | Literal["auto", "max", "each"] | None = None,
    pixel_size: float | None = None,
    min_score: float | None = None,
    min_area: float | str | None = None,
    max_area: float | str | None = None,
    polygons: bool = False,
    slots: bool = False,
    judge: int | None = None,
    masks: str | os.PathLike[str] | None = None,
    num_slots: int | None = None,
    merge_cost: float | None = None,
    image_size: int | None = None,
    backbone: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
    overwrite: bool = False,
) -> Path | list[Segmentation]:
    """Find the objects in photos, with no run and no training.

    Args:
        data: A photo, a folder of them, a video, any known layout, an array or a torch data set.
        out: A new or empty folder, or one that this wrote before.
        split: A part of the data, by name.
        fps: Of a video file, take this many frames a second. By default 1.
        channel: The channels to find objects in, by name or by number from 1. By default all.
        plane: Which plane of a stack to read. By default, a z-stack is projected by its maximum.
        pixel_size: The side of a pixel in micrometres. By default it is read from each file.
        min_score: Keep the objects that score at least this. By default 0.5.
        min_area: Leave out smaller objects. Give pixels, or a text such as `"12.5um2"`.
        max_area: Leave out larger objects.
        polygons: Give the objects in `objects/coco.json` polygons, and not run lengths.
        slots: Also give each photo's slots, and write their files.
        judge: Check this many photos against their mirror images. By default none.
        masks: Your own objects, in any form that `--labelled` takes. They take the place of those
            that would be found, and get the measurements, vectors and groups.
        num_slots: The most segments that slots may give a photo. By default 12.
        merge_cost: More merges the slots into fewer segments. By default 0.125.
        image_size: The side of the square that the backbone sees. By default 336.
        backbone: Another DINO or DINOv2. Its features are then centred on 32 of these photos.
        seed: Sets where the slots start.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: Of the networks. `auto` takes 16 bits where the hardware has them.
        skip_bad: Go on without files that cannot be read.
        max_pixels: Refuse an image with more pixels than this.
        max_annotation_mb: Refuse a file of annotations of more megabytes than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The folder `out`. Without one, each photo's `objects` and `labels` `(H, W)`.
    """
    if masks is not None and out is None:
        raise InputError("`masks` needs `out`, since it only adds to the tables that are written.")
    config = PRESETS["objects"].override(
        num_slots=num_slots,
        merge_cost=merge_cost,
        image_size=image_size,
        backbone=backbone,
        seed=seed,
        device=device,
        precision=precision,
    )
    settings = ExportSettings().replace(
        split=split,
        fps=fps,
        channel=channel,
        plane=plane,
        pixel_size=pixel_size,
        min_score=min_score,
        min_area=min_area,
        max_area=max_area,
        polygons=polygons,
        slots=slots,
        judge=judge,
        skip_bad=skip_bad,
        max_pixels=max_pixels,
        max_annotation_mb=max_annotation_mb,
        overwrite=overwrite,
    )
    images = discovery.open_photos(data, settings, ImageReading())
    outputs = None if out is None else discovery.segment_outputs(out, settings)
    if masks is not None:
        images = open_labels(masks, images, flag="--masks", limits=settings.limits())
    checked = check_images(images, skip_bad=skip_bad, masks=masks is not None)
    finder = _new_finder(Finder if masks is None else _GivenObjects, config, checked.images)
    if outputs is None:
        return finder.segment_images(checked.images, settings)
    discovery.export_folder(finder, checked, outputs, settings)
    return outputs.folder


class _GivenObjects(Finder):
    """Gives a user's own masks in place of the objects that would be found."""

    min_score = 0.0
    _labels: Sequence[int] = ()

    def for_photos(self, images: ImageSet) -> "_GivenObjects":
        other = super().for_photos(images)
        names = discovery.class_names(images)
        other._labels = list(names)
        other.classes = list(names.values())
        return other

    def detect(self, photo: Photo) -> Detection:
        if not photo.images.has_truth:
            raise InputError(
                "--judge checks objects that were found, so it cannot go with --masks."
            )
        return Detection(discovery.true_objects(photo.images, photo.index, self._labels), trust=1.0)

    def identity(self) -> None:
        """The masks may change while the photos stay the same, so nothing is kept between calls."""

    def method(self) -> str:
        return "The objects' masks were given by the user."


def _new_finder(kind: type[Finder], config: PSAConfig, images: ImageSet) -> Finder:
    """The pretrained finder. For another backbone than the usual, components are fitted at once."""
    device = pick_device(config.device)
    precision = pick_precision(config.precision, device)

    @functools.cache
    def open_cache() -> FeatureCache:
        cache = FeatureCache.of(config.backbone, device, config.feature_kinds)
        cache.match_precision(None, precision)
        return cache

    prior = None if uses_usual_backbone(config) else prior_for(config, open_cache(), images)
    slots = lazy_slots(config, open_cache, prior)
    return kind(ObjectNet.pretrained().to(device), config, slots, precision)


@reporting_warnings()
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
    objects = Collection(folder)
    files = FileSettings(max_pixels=max_pixels, overwrite=overwrite)
    reopen = functools.partial(_reopen, objects, device)
    return discovery.search(objects, Query(Path(photo), at, count), out, files, reopen)


def _reopen(objects: Collection, device: str, images: ImageSet) -> Detector:
    """The model that found a collection's objects, set to give vectors like theirs."""
    record = objects.model
    model: Detector
    if "run" in record:
        model = load(_model_place(record["run"], objects), device=device, **record["load"])
    elif "find" in record:
        backbone = _model_place(record["find"]["backbone"], objects)
        config = PRESETS["objects"].replace(
            **record["find"] | {"backbone": backbone, "device": device}
        )
        model = _new_finder(Finder, config, images)
    else:
        raise InputError(
            f"That pixel is on none of the objects in {objects.folder}, and psa did not find "
            "those. Choose a pixel of one that objects/table.csv lists."
        )
    if isinstance(model, Finder):
        model.vector_kind = record.get("vectors", "backbone")  # version 0.3 had no others
    return model


def _model_place(recorded: str | list[str], objects: Collection) -> str:
    """A hub id as it is, or the folder that some references stand for."""
    if isinstance(recorded, str):
        return recorded
    found = locations(recorded, objects.folder)
    if not found:
        raise InputError(
            f"The model that found the objects in {objects.folder} is no longer where it was, or "
            "on this machine. Choose a pixel of an object that table.csv lists."
        )
    return str(found[0])
