"""What every model that finds objects can do with a user's photos."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor

from unbraid.shared.data import ImageReading, ImageSet, check_images, open_images
from unbraid.shared.discovery._settings import ExportSettings
from unbraid.shared.discovery.exports._export import export_folder, segment_outputs
from unbraid.shared.discovery.exports._measures import within_size
from unbraid.shared.discovery.objects._instances import Instance, label_image
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.objects._photo import Detection, Photo
from unbraid.shared.errors import Limits, reporting_warnings
from unbraid.shared.progress import track
from unbraid.shared.training import keeping_memory


@dataclass(frozen=True)
class Segmentation:
    """The objects of one image."""

    name: str
    """The image's relative path, or its number."""
    labels: Tensor
    """`(H, W)`, at the image's own size. With `slots`, it is the slot of each pixel. Without, it is
    0 on the background and i + 1 on `objects[i]`."""
    slots: Tensor | None
    """`(K, D)`. `find` and runs of the objects recipe give them only when asked."""
    objects: list[Instance]
    """Those that `objects/` would list, each with a `box`, a `mask` within that, a `score` and a
    `category`."""
    trust: float
    """An estimate of the objects' F1, in 0..1."""
    reason: str
    """Why there are no objects, or why they are doubtful."""


class Detector(ABC):
    """A model that finds the objects in photos."""

    min_score = 0.0
    """The least score of an object that is exported."""
    classes: Sequence[str] = ()
    """The names of the categories that it tells apart, if any."""
    made_of_slots = False
    """Whether slots are what it learns, so that results always include them."""

    @property
    def reading(self) -> ImageReading:
        """How it reads images."""
        return ImageReading()

    @abstractmethod
    def detect(self, photo: Photo) -> Detection:
        """Find the objects of one photo that reach `min_score`, the same way every time."""

    @abstractmethod
    def vectors(self, photo: Photo, objects: Sequence[Instance]) -> Tensor:
        """The unit vectors `(n, C)` by which these objects are grouped and searched."""

    @abstractmethod
    def parse(self, photo: Photo) -> Parse:
        """The photo's slots."""

    @abstractmethod
    def identity(self) -> str | None:
        """A text that changes whenever its answers would. With None, no answer is ever reused."""

    def reseeded(self) -> Self:
        """The same model with the next seed, for its slots' noise."""
        return self

    def record(self, beside: Path) -> Mapping[str, object]:
        """What an export in the folder `beside` says of this model, so that it can be reopened."""
        return {}

    def method(self) -> str:
        """How it finds objects, as a paper would say it."""
        return "Objects are the connected segments of a model's slots that are not background."

    def for_photos(self, images: ImageSet) -> Self:
        """The same model, ready to give these photos' objects vectors of one kind."""
        return self

    def photos(self, images: ImageSet) -> Iterator[Photo]:
        """Each of `images` in order. A model may have worked on some of them already."""
        return (Photo(images, index) for index in range(len(images)))

    def at_score(self, least: float | None) -> Self:
        """The same model with another `min_score`, if one is given."""
        other = copy.copy(self)
        if least is not None:
            other.min_score = least
        return other

    def segment(
        self,
        data: object,
        *,
        split: str | None = None,
        fps: float | None = None,
        channel: Sequence[str] = (),
        plane: int | Literal["auto", "max", "each"] | None = None,
        slots: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_annotation_mb: int = Limits.max_annotation_mb,
    ) -> list[Segmentation]:
        """Find the objects in images, and keep the results in memory.

        Args:
            data: A path in a known layout, an array or tensor of images, or a torch data set.
            split: A part of the data, by name.
            fps: Of a video file, take this many frames a second. By default 1.
            channel: The channels to use, by name or by number from 1. By default the run's.
            plane: Which plane of a stack to read. By default as in the run.
            slots: Also give the slots. A model that finds its objects by slots alone always does.
            max_pixels: Refuse an image with more pixels than this.
            max_annotation_mb: Refuse a file of annotations of more megabytes than this.

        Returns:
            The objects and the labels `(H, W)` of each image.
        """
        settings = ExportSettings().replace(
            split=split,
            fps=fps,
            channel=channel,
            plane=plane,
            slots=slots,
            max_pixels=max_pixels,
            max_annotation_mb=max_annotation_mb,
        )
        return self.segment_images(open_photos(data, settings, self.reading), settings)

    @keeping_memory()
    def segment_images(self, images: ImageSet, settings: ExportSettings) -> list[Segmentation]:
        """`segment`, for images that are open."""
        model = self.at_score(settings.min_score)
        results = []
        for photo in track(model.photos(images), "Finding objects", len(images)):
            found = within_size(model.detect(photo), photo, settings)
            if settings.slots or model.made_of_slots:
                parse = model.parse(photo)
                labels = parse.labels
                slots = parse.found.slots
            else:
                labels = torch.from_numpy(label_image(found.objects, photo.size))
                slots = None
            results.append(
                Segmentation(
                    photo.name, labels.long(), slots, found.objects, found.trust, found.reason
                )
            )
            photo.forget()
        return results

    @reporting_warnings()
    def export(
        self,
        data: object,
        out: str | os.PathLike[str],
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
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_annotation_mb: int = Limits.max_annotation_mb,
        overwrite: bool = False,
    ) -> Path:
        """Do what the `segment` command does.

        Args:
            data: A path in a known layout, an array or tensor of images, or a torch data set.
            out: A new or empty folder, or one that this wrote before.
            split: A part of the data, by name.
            fps: Of a video file, take this many frames a second. By default 1.
            channel: The channels to use, by name or by number from 1. By default the run's.
            plane: Which plane of a stack to read. By default as in the run.
            pixel_size: The side of a pixel in micrometres. By default it is read from each file.
            min_score: Export the objects that score at least this. Less gives a longer list.
            min_area: Leave out smaller objects. Give pixels, or a text such as `"12.5um2"`.
            max_area: Leave out larger objects.
            polygons: Give the objects in `objects/coco.json` polygons, and not run lengths.
            slots: Also write the slots' files. A model that finds its objects by slots alone
                always does.
            judge: How many photos to check against their mirror images and another seed. By
                default 24 for a model of slots, and otherwise none.
            skip_bad: Go on without files that cannot be read.
            max_pixels: Refuse an image with more pixels than this.
            max_annotation_mb: Refuse a file of annotations of more megabytes than this.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            That folder.
        """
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
        images = open_photos(data, settings, self.reading)
        outputs = segment_outputs(out, settings)
        export_folder(self, check_images(images, skip_bad=skip_bad), outputs, settings)
        return outputs.folder


def open_photos(data: object, settings: ExportSettings, reading: ImageReading) -> ImageSet:
    """Open a user's photos as a model's `reading` says, except where the settings differ."""
    return open_images(
        data,
        split=settings.split,
        fps=settings.fps,
        limits=settings.limits(),
        reading=reading.override(channel=settings.channel, plane=settings.plane),
    )
