"""The interface that every image data set has, and the simplest sets."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from unbraid.shared.data.images._brightness import Brightness, fit_bounds
from unbraid.shared.data.images._reading import as_float, deep_values, read_pixels, small_jpeg
from unbraid.shared.data.images._resize import centre_square
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_MOST_FITTED = 64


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
    _brightness: Brightness | None = "fit"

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
            `instances`, `classes`, `ignore` and `crowd`, each `(H, W)` or None.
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

    def set_brightness(self, brightness: Brightness) -> None:
        """Say how samples that are deeper than 8 bits are scaled.

        Args:
            brightness: The values that become black and white, `fit` or `each`.
        """
        self._brightness = brightness

    def brightness(self) -> Brightness | None:
        """How they are scaled. `fit` looks at up to 64 of them, and gives None if none is deep."""
        if self._brightness == "fit":
            stored = map(self._deep, evenly_spaced(len(self), _MOST_FITTED))
            self._brightness = fit_bounds(values for values in stored if values is not None)
        return self._brightness

    def _deep(self, index: int) -> NDArray[Any] | None:
        """The stored values of a sample that has to be scaled."""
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
        return _Subset(self, indices)

    def centre_crop(self, share: float) -> "ImageSet":
        """Each image's centre square. Images that are square already stay whole.

        Args:
            share: Its side, as a share of the image's shorter one.

        Returns:
            A set whose masks are cut alike.
        """
        return _Cropped(self, share)


class _Subset(ImageSet):
    def __init__(self, whole: ImageSet, indices: Sequence[int]) -> None:
        self.whole, self.indices = whole, indices
        self.origin, self.has_truth, self.encoded = whole.origin, whole.has_truth, whole.encoded
        self.repeatable, self.folder = whole.repeatable, whole.folder

    def __len__(self) -> int:
        return len(self.indices)

    def pixels(self, index: int) -> Tensor:
        return self.whole.pixels(self.indices[index])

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

    def set_brightness(self, brightness: Brightness) -> None:
        self.whole.set_brightness(brightness)

    def brightness(self) -> Brightness | None:
        return self.whole.brightness()

    def digest(self, index: int) -> bytes:
        return self.whole.digest(self.indices[index])


class _Cropped(_Subset):
    def __init__(self, whole: ImageSet, share: float) -> None:
        super().__init__(whole, range(len(whole)))
        self.share, self.folder = share, None

    def _cut(self, image: Tensor) -> Tensor:
        return image if image.shape[-1] == image.shape[-2] else centre_square(image, self.share)

    def pixels(self, index: int) -> Tensor:
        return self._cut(self.whole.pixels(index))

    def truth(self, index: int) -> GroundTruthMasks:
        return GroundTruthMasks(*(m if m is None else self._cut(m) for m in super().truth(index)))

    def object_masks(self, index: int) -> list[Tensor]:
        return [cut for mask in super().object_masks(index) if (cut := self._cut(mask)).any()]

    def digest(self, index: int) -> bytes:
        return hashlib.sha256(super().digest(index) + str(self.share).encode()).digest()


class ImageFiles(ImageSet):
    """Image files, named by their paths relative to `root`."""

    encoded = True

    def __init__(self, root: Path, names: Sequence[str], limits: Limits = USUAL_LIMITS) -> None:
        self.root, self.names, self.limits = root, names, limits
        self.origin, self.folder = str(root), root

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> Path:
        """Where the file is."""
        return self.root / self.names[index]

    def pixels(self, index: int) -> Tensor:
        return read_pixels(self.path(index), self.limits, self.brightness)

    def preview(self, index: int) -> Tensor:
        plain = type(self).pixels is ImageFiles.pixels
        small = small_jpeg(self.path(index), self.limits) if plain else None
        return self.pixels(index) if small is None else small

    def _deep(self, index: int) -> NDArray[Any] | None:
        return deep_values(self.path(index), self.limits)

    def name(self, index: int) -> str:
        return self.names[index]

    def digest(self, index: int) -> bytes:
        try:
            with self.path(index).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise InputError(f"{self.path(index)} cannot be read: {error.strerror}.") from error
