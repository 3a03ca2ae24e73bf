"""One photo, and what a model finds in it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import ArrayImages, ImageSet, RawImage, Resize
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.encoders import FeatureCache

T = TypeVar("T")

DOUBTFUL_TRUST = 0.5
"""A photo with less trust is flagged: about half of its objects are wrong or missing."""

# At this side in pixels, a texture has lost most of its gradient and an outline has not.
_EDGE_SIDE = 160


@dataclass(frozen=True)
class Detection:
    """The objects that a model finds in one photo."""

    objects: list[Instance]
    """Best first."""
    trust: float
    """An estimate of their F1 against the true objects, in 0..1."""
    reason: str = ""
    """Why there are no objects, or why they are doubtful."""


class Photo:
    """One image of a set. Each form of it is read when it is first needed, and then kept."""

    def __init__(self, images: ImageSet, index: int) -> None:
        self.images = images
        self.index = index
        self.name = images.name(index)
        self._results: dict[object, object] = {}

    @classmethod
    def of(cls, pixels: Tensor) -> "Photo":
        """From `(3, H, W)`, as uint8 or as float in 0..1."""
        photo = cls(ArrayImages([pixels]), 0)
        photo.pixels = pixels
        return photo

    @functools.cached_property
    def raw(self) -> RawImage:
        """All channels, in the file's own units."""
        if not self.images.repeatable:  # a second read would give another image
            return RawImage.of(self.pixels.numpy(), colour=True)
        raw = self.images.raw(self.index)
        if "pixels" not in vars(self) and raw.is_photo and raw.values.dtype == np.uint8:
            self.pixels = torch.from_numpy(raw.visible)  # it is shown as it is, so decode it once
        return raw

    @functools.cached_property
    def pixels(self) -> Tensor:
        """What a backbone sees, `(3, H, W)`, as uint8 or as float in 0..1."""
        return self.images.pixels(self.index)

    @functools.cached_property
    def picture(self) -> NDArray[np.uint8]:
        """What a person is shown, `(H, W, 3)`."""
        return as_photo(self.pixels)

    def read(self) -> None:
        """Read the file now, so that any fault in it is raised here."""
        _ = self.raw, self.pixels

    @property
    def size(self) -> tuple[int, int]:
        """Its height and width."""
        return self.pixels.shape[1], self.pixels.shape[2]

    def features(self, cache: FeatureCache, view: Resize, *, keep: bool = True) -> Tensor:
        """A model's input `(C, h, w)`. With `keep`, it also stays in the cache on the disk."""
        return self.once(
            (cache, view), lambda: cache.get(self.images, self.index, view, self.pixels, keep=keep)
        )

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Compute something of this photo, unless it has been computed under the same key."""
        if key not in self._results:
            self._results[key] = compute()
        return cast("T", self._results[key])

    def forget(self) -> None:
        """Drop what `once` has kept. It may refer to this photo, and would keep it in memory."""
        self._results.clear()

    def reduced(self, side: int) -> "Photo":
        """The same photo, shrunk by a whole factor to no fewer than `side` squared pixels."""
        factor = int(math.sqrt(math.prod(self.size)) / side)
        if factor <= 1:
            return self
        height, width = (math.ceil(length / factor) for length in self.size)
        smaller = cv2.resize(self.picture, (width, height), interpolation=cv2.INTER_AREA)
        return Photo.of(torch.from_numpy(smaller).permute(2, 0, 1))


def as_photo(pixels: Tensor) -> NDArray[np.uint8]:
    """From `(3, H, W)`, as uint8 or as float in 0..1, to uint8 `(H, W, 3)`."""
    if pixels.stride(0) == 0:  # a grey image, whose one channel need only be converted once
        pixels = pixels[:1]
    if pixels.is_floating_point():
        pixels = pixels.clamp(0, 1).mul_(255).round_().byte()
    picture = np.ascontiguousarray(pixels.permute(1, 2, 0).cpu().numpy())
    if len(pixels) == 1:
        return np.asarray(cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB), np.uint8)
    return picture


def explained_edges(picture: NDArray[np.uint8], objects: Sequence[Instance]) -> float:
    """The share of a picture's squared gradients that lies on these objects or just beside them."""
    size = (_EDGE_SIDE, _EDGE_SIDE)
    covered = np.zeros(picture.shape[:2], np.uint8)
    for instance in objects:
        covered[instance.window] |= instance.mask
    touched = cv2.resize(255 * covered, size, interpolation=cv2.INTER_AREA) > 0
    near = cv2.dilate(touched.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    energy = np.square(np.gradient(cv2.GaussianBlur(lab, (0, 0), 1), axis=(0, 1))).sum((0, 3))
    return float(energy[near].sum() / max(energy.sum(), 1e-9))
