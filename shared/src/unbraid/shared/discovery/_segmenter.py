"""What every trained model that finds objects can do."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from unbraid.shared.data import (
    Brightness,
    CheckedImages,
    ImageSet,
    Resize,
    check_images,
    kept_brightness,
    open_images,
)
from unbraid.shared.discovery._finder import Objects
from unbraid.shared.discovery.exports._segment import segment_outputs, segment_to_folder
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.scoring._stability import JUDGED
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.outputs import Outputs
from unbraid.shared.storage import digest_of


class Segmentation(NamedTuple):
    """The objects of one image.

    Attributes:
        name: The image's relative path, or its number.
        objects: Those that `objects/` would list, each with its `box`, the `mask` within that,
            its `score` and its `category`. This is not one of the tuple's three fields.
    """

    name: str
    labels: Tensor
    """The slot of each pixel, `(H, W)`, at the image's own size."""
    slots: Tensor
    """`(K, D)`."""


class _WithObjects(Segmentation):
    objects: list[Instance]


class Segmenter(ABC):
    """A `Finder` that takes a user's data."""

    num_slots: int
    view: Resize
    cache: FeatureCache
    model: nn.Module
    min_score = 0.0
    """The least score of an object that is exported."""
    classes: Sequence[str] = ()
    """The names of the categories that it tells apart, if any."""
    keeps_features = True
    """Whether an export leaves its images' features in the cache."""

    @property
    def brightness(self) -> Brightness:
        """How images that are deeper than 8 bits are scaled: as in training, if it had any."""
        run = getattr(self, "run", None)
        return "fit" if run is None else kept_brightness(run.record)

    @abstractmethod
    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""

    def reseeded(self) -> Self:
        """The same model with the next seed, for its slots' noise."""
        return self

    def record(self, beside: Path) -> dict[str, Any]:
        """What an export in `beside` says of this model, so that it can be made again."""
        return {}

    def segment(
        self, data: Any, *, split: str | None = None, fps: float | None = None, **limits: Any
    ) -> list[Segmentation]:
        """Segment images, and keep the results in memory.

        Args:
            data: A path in a known layout, an array or tensor of images, or a torch data set.
            split: A part of the data, by name.
            fps: Of a video file, take this many frames a second. By default 1.
            **limits: `max_pixels` and `max_annotation_mb`.

        Returns:
            The labels `(H, W)` and slots `(K, D)` of each image, and its `objects`.
        """
        images, results = self._open(data, split, fps, Limits(**limits)), list[Segmentation]()
        for index in self.cache.ahead(images, range(len(images)), [self.view]):
            pixels = images.pixels(index)
            parse = Parse(self, self.cache.get(images, index, self.view, pixels), pixels)
            results.append(
                found := _WithObjects(images.name(index), parse.labels.long(), parse.found.slots)
            )
            found.objects = parse.objects
        return results

    def export(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        split: str | None = None,
        fps: float | None = None,
        polygons: bool = False,
        judge: int = JUDGED,
        min_score: float | None = None,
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
            polygons: Give the objects in `objects/coco.json` polygons, and not run lengths.
            judge: How many photos the report judges, by segmenting them twice more.
            min_score: Export the objects that score at least this. Less gives a longer list.
            skip_bad: Go on without files that cannot be read.
            max_pixels: Refuse an image with more pixels than this.
            max_annotation_mb: Refuse a file of annotations of more megabytes than this.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            That folder.
        """
        limits = Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb)
        images = self._open(data, split, fps, limits)
        outputs = segment_outputs(out, overwrite)
        checked = check_images(images, skip_bad=skip_bad)
        return self.at_score(min_score).write(checked, outputs, polygons, judge, skip_bad)

    def at_score(self, least: float | None) -> Self:
        """The same model with any other `min_score`."""
        if least is not None and not 0 <= least <= 1:
            raise InputError(f"--min-score cannot be {least}: it should be from 0 to 1.")
        other = copy.copy(self)
        other.min_score = self.min_score if least is None else least
        return other

    def _open(self, data: Any, split: str | None, fps: float | None, limits: Limits) -> ImageSet:
        return open_images(data, split=split, fps=fps, limits=limits, brightness=self.brightness)

    def write(
        self,
        checked: CheckedImages,
        outputs: Outputs,
        polygons: bool,
        judge: int,
        skip_bad: bool = False,
        own_masks: bool = False,
    ) -> Path:
        """`export`, of images that have been checked."""
        if judge < 0:
            raise InputError(f"--judge cannot be {judge}: it is a count of photos.")
        facts = repr((type(self), getattr(self, "config", None), self.min_score, self.cache.maker))
        weights = self.model.state_dict().values()
        segment_to_folder(
            self,
            checked.images,
            outputs,
            skipped=checked.skipped,
            skip_bad=skip_bad,
            polygons=polygons,
            reseeded=self.reseeded(),
            judged=judge,
            record=self.record(outputs.folder / "objects"),
            keep_features=self.keeps_features,
            identity=digest_of(facts, *(t.cpu().numpy().tobytes() for t in weights)),
            classes=self.classes,
            own_masks=own_masks,
        )
        return outputs.folder


class TrainedSegmenter(Segmenter):
    """One that was trained, and can be set beside what it was before."""

    @abstractmethod
    def untrained(self) -> Self:
        """The same model with random weights, which have seen no data."""

    @abstractmethod
    def initialised(self) -> Self | None:
        """The same model after any closed-form start and before its first step, if that is kept."""

    def before_training(self) -> dict[str, Self]:
        """The rows `initialised` and `untrained`. They are one object if they have one state."""
        start, untrained = self.initialised(), self.untrained()
        if start is None:
            return {"untrained": untrained}
        pairs = zip(*(m.model.state_dict().values() for m in (start, untrained)), strict=True)
        same = all(torch.equal(*pair) for pair in pairs)
        return {"initialised": untrained if same else start, "untrained": untrained}
