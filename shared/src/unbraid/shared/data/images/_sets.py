"""The interface that every image data set has, and the simplest sets."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from unbraid.shared.data.images._brightness import fit_bounds
from unbraid.shared.data.images._raw import RawImage, Values
from unbraid.shared.data.images._reading import as_float
from unbraid.shared.data.images._resize import centre_square
from unbraid.shared.data.images._settings import AS_STORED, ImageReading
from unbraid.shared.data.images._stored_runs import StoredScale
from unbraid.shared.errors import InputError

_MOST_FITTED = 64  # images that a data set's scale is taken from


def evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` of the indices below `count`, from the first to the last."""
    return [int(index) for index in np.linspace(0, count - 1, min(most, count)).round()]


class GroundTruthMasks(NamedTuple):
    """The true masks of one image, each `(H, W)`. A field is None where the data lacks it."""

    instances: Tensor | None
    """0 is background, and each object has a label of its own."""
    classes: Tensor | None = None
    """0 is background, and objects of one class share a label."""
    ignore: Tensor | None = None
    """Pixels of unknown truth: overlaps and outlines."""
    crowd: Tensor | None = None
    """Regions with too many objects to tell apart."""
    not_objects: Tensor | None = None
    """Pixels that a user has marked as a false object."""


class ImageSet(Dataset[Tensor], ABC):
    """Named images, read one at a time, with or without true masks.

    Indexing gives float `(3, H, W)` in 0..1.
    """

    origin: str = "images in memory"
    """Where the images are from, for messages."""
    folder: Path | None = None
    """Where their files are, if their names are paths from there."""
    has_truth: bool = False
    encoded: bool = False
    """Whether reading an image means decoding a file, so that a resized copy is worth keeping."""
    repeatable: bool = True
    """Whether an index gives the same pixels every time."""
    scales_images: bool = False
    """Whether `pixels` follows `reading`. Generated images are final as they are."""
    _reading = AS_STORED
    _is_fitted = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pixels(self, index: int) -> Tensor:
        """Read an image upright.

        Args:
            index: The number of an image.

        Returns:
            `(3, H, W)`, as uint8 or as float in 0..1.
        """

    def __getitem__(self, index: int) -> Tensor:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return as_float(self.pixels(index))

    def raw(self, index: int) -> RawImage:
        """Read an image upright, in its file's own units, for measuring.

        Args:
            index: The number of an image.

        Returns:
            All its channels with their names, and its pixel size if the file gives one.
        """
        return RawImage.of(self.pixels(index).numpy(), colour=True)

    def unstretched(self, index: int) -> Tensor:
        """`pixels` in the file's own brightness, for a picture that is to be written out again.

        Args:
            index: The number of an image.

        Returns:
            `(3, H, W)`. An 8-bit file keeps every value.
        """
        reading = self.reading()
        if isinstance(reading.brightness, StoredScale):
            return self.pixels(index)
        return replace(reading, brightness="stored").render(self.raw(index), self.name(index))

    def name(self, index: int) -> str:
        """A relative path or number that no other image of the set has.

        Args:
            index: The number of an image.

        Returns:
            The name.
        """
        return f"{index:06d}"

    def preview(self, index: int) -> Tensor:
        """A quick way to see that an image can be read.

        Args:
            index: Its number.

        Returns:
            `pixels`, or a smaller copy that fails to decode if they do.
        """
        return self.pixels(index)

    def truth(self, index: int) -> GroundTruthMasks:
        """The true masks, at the image's size.

        Args:
            index: The number of an image.

        Returns:
            Each of them `(H, W)` or None.
        """
        raise InputError(f"{self.origin} has no masks.")

    def object_masks(self, index: int) -> list[Tensor]:
        """Each true object whole, even where another lies over it.

        Args:
            index: The number of an image.

        Returns:
            Boolean masks, `(H, W)`.
        """
        labels = self.truth(index).instances
        return [] if labels is None else [labels == label for label in labels.unique() if label]

    def class_names(self) -> dict[int, str]:
        """The name of each class that is known, by its label in `truth`."""
        return {}

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        """What else is known of the objects, by name. Row i belongs to the true label i + 1.

        Args:
            index: The number of an image.

        Returns:
            Arrays with a row per object.
        """
        return {}

    def group(self, index: int) -> str:
        """What images must share to stay on one side of a split: their video, if they have one.

        Args:
            index: The number of an image.

        Returns:
            The video's name, or else the image's.
        """
        return self.name(index)

    def digest(self, index: int) -> bytes:
        """A hash of the image's content.

        Args:
            index: The number of an image.

        Returns:
            32 bytes.
        """
        pixels = np.ascontiguousarray(self.pixels(index).numpy())
        return hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()).digest()

    def set_reading(self, reading: ImageReading) -> None:
        """Say which channels and planes are read, and how they are scaled.

        Args:
            reading: The settings.
        """
        self._reading = reading
        self._is_fitted = False

    def reading(self) -> ImageReading:
        """Those settings. A scale that the images share is fitted to up to 64 of them first."""
        if not self._is_fitted:
            self._reading = self._fitted(self._reading)
            self._is_fitted = True
        return self._reading

    def _fitted(self, reading: ImageReading) -> ImageReading:
        some = evenly_spaced(len(self), _MOST_FITTED)
        if reading.brightness in ("shared", "checked"):
            return reading.fitted(self._scalable(some))
        if reading.brightness == StoredScale("fit"):
            deep = (values for values in map(self._deep, some) if values is not None)
            return replace(reading, brightness=StoredScale(fit_bounds(deep)))
        return reading

    def _scalable(self, indices: Sequence[int]) -> Iterator[RawImage]:
        """Those of these images that can be read, if this set scales its images at all."""
        for index in indices if self.scales_images else ():
            with suppress(InputError):  # the check of all files reports it
                yield self.raw(index)

    def _deep(self, index: int) -> Values | None:
        """The values `(H, W, C)` of an image that a run before format 4 would have scaled."""
        return None

    def geometry(self, index: int) -> dict[str, Sequence[float]]:
        """What resizing hides of a sample.

        Args:
            index: The number of an image.

        Returns:
            Sizes, by what to call them.
        """
        return {"size in pixels": self.pixels(index).shape[:0:-1]}

    def subset(self, indices: Sequence[int]) -> "ImageSet":
        """These images only, under their own names.

        Args:
            indices: Their numbers, in the order wanted.

        Returns:
            A set that reads from this one.
        """
        return Subset(self, indices)

    def centre_crop(self, share: float) -> "ImageSet":
        """Each image's centre square. Images that are square already stay whole.

        Args:
            share: Its side, as a share of the image's shorter one.

        Returns:
            A set whose masks are cut alike.
        """
        return _Cropped(self, share)


class Subset(ImageSet):
    """Some images of another set, which reads them."""

    def __init__(self, whole: ImageSet, indices: Sequence[int]) -> None:
        self.whole = whole
        self.indices = indices
        self.origin = whole.origin
        self.has_truth = whole.has_truth
        self.encoded = whole.encoded
        self.repeatable = whole.repeatable
        self.folder = whole.folder

    def __len__(self) -> int:
        return len(self.indices)

    def pixels(self, index: int) -> Tensor:
        return self.whole.pixels(self.indices[index])

    def raw(self, index: int) -> RawImage:
        return self.whole.raw(self.indices[index])

    def class_names(self) -> dict[int, str]:
        return self.whole.class_names()

    def name(self, index: int) -> str:
        return self.whole.name(self.indices[index])

    def truth(self, index: int) -> GroundTruthMasks:
        return self.whole.truth(self.indices[index])

    def object_masks(self, index: int) -> list[Tensor]:
        return self.whole.object_masks(self.indices[index])

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        return self.whole.properties(self.indices[index])

    def group(self, index: int) -> str:
        return self.whole.group(self.indices[index])

    def geometry(self, index: int) -> dict[str, Sequence[float]]:
        return self.whole.geometry(self.indices[index])

    def set_reading(self, reading: ImageReading) -> None:
        self.whole.set_reading(reading)

    def reading(self) -> ImageReading:
        return self.whole.reading()

    def digest(self, index: int) -> bytes:
        return self.whole.digest(self.indices[index])


class _Cropped(Subset):
    def __init__(self, whole: ImageSet, share: float) -> None:
        super().__init__(whole, range(len(whole)))
        self.share = share
        self.folder = None

    def _cut(self, image: Tensor) -> Tensor:
        return image if image.shape[-1] == image.shape[-2] else centre_square(image, self.share)

    def pixels(self, index: int) -> Tensor:
        return self._cut(self.whole.pixels(index))

    def raw(self, index: int) -> RawImage:
        return ImageSet.raw(self, index)

    def truth(self, index: int) -> GroundTruthMasks:
        masks = super().truth(index)
        return GroundTruthMasks(*(mask if mask is None else self._cut(mask) for mask in masks))

    def object_masks(self, index: int) -> list[Tensor]:
        masks = map(self._cut, super().object_masks(index))
        return [mask for mask in masks if mask.any()]

    def digest(self, index: int) -> bytes:
        return hashlib.sha256(super().digest(index) + str(self.share).encode()).digest()
