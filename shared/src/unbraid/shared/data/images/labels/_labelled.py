"""Photos with the label files that were paired with them."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet, Subset
from unbraid.shared.data.images.labels._images import read_instances, read_marks
from unbraid.shared.data.images.labels._outline_files import (
    OUTLINE_SUFFIXES,
    categories_in,
    read_shapes,
)
from unbraid.shared.data.images.labels._pairing import PhotoLabels
from unbraid.shared.data.images.labels._shapes import (
    Shape,
    Size,
    paint,
    role_of,
    whole_objects,
    without_whole_frames,
)
from unbraid.shared.errors import InputError, Limits


class LabelledImages(Subset):
    """Those of `photos` that have `labels`, which are given by the photos' indices."""

    def __init__(self, photos: ImageSet, labels: Mapping[int, PhotoLabels], limits: Limits) -> None:
        super().__init__(photos, list(labels))
        self.has_truth = True
        self._labels = list(labels.values())
        self._limits = limits

    def truth(self, index: int) -> GroundTruthMasks:
        labels = self._labels[index]
        if self._is_label_image(index):
            truth = read_instances(labels.objects[0], self._limits)
        else:
            truth = paint(*self._shapes(index), self._class_ids)
        if labels.not_objects is None:
            return truth
        return _with_false_objects(truth, read_marks(labels.not_objects, self._limits))

    def object_masks(self, index: int) -> list[Tensor]:
        if self._is_label_image(index) or self._labels[index].not_objects is not None:
            return ImageSet.object_masks(self, index)
        return whole_objects(*self._shapes(index))

    def class_names(self) -> dict[int, str]:
        return {number: name for name, number in self._class_ids.items()}

    @cached_property
    def _class_ids(self) -> dict[str, int]:
        files = (file for labels in self._labels for file in labels.objects)
        names = {name for file in files for name in categories_in(file)}
        objects = sorted(name for name in names if role_of(name) == "object")
        return {name: number for number, name in enumerate(objects, 1)}

    def _is_label_image(self, index: int) -> bool:
        files = self._labels[index].objects
        return len(files) == 1 and files[0].suffix.lower() not in OUTLINE_SUFFIXES

    def _shapes(self, index: int) -> tuple[list[Shape], Size]:
        _, height, width = self.raw(index).values.shape
        size = height, width
        shapes: list[Shape] = []
        for file in self._labels[index].objects:
            if file.suffix.lower() in OUTLINE_SUFFIXES:
                found = read_shapes(file, size, self._limits)
            else:  # a mask for each object
                instances = read_instances(file, self._limits).instances
                if instances is None or instances.shape != size:
                    raise InputError(f"{file} is not the size of its photo, {width}x{height}.")
                found = [Shape(instances.numpy() > 0)]
            shapes += without_whole_frames(found, size, file.parent)
        return shapes, size


def _with_false_objects(truth: GroundTruthMasks, marks: Tensor) -> GroundTruthMasks:
    """An object that lies mostly under the marks is false, even if it was not erased."""
    instances = truth.instances
    if instances is None or instances.shape != marks.shape:  # the check of all files reports that
        return truth._replace(not_objects=marks)
    areas = instances.flatten().bincount()
    is_false = 2 * instances[marks].bincount(minlength=len(areas)) > areas
    is_false[0] = False
    numbers = torch.where(is_false, 0, (~is_false).cumsum(0) - 1)
    false_pixels = is_false[instances]
    return truth._replace(
        instances=numbers[instances],
        classes=None if truth.classes is None else truth.classes.masked_fill(false_pixels, 0),
        not_objects=marks | false_pixels,
    )
