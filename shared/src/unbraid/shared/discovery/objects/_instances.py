"""Single objects, each as a mask within its own box, so that thousands fit in a large photo."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from unbraid.shared.errors import require
from unbraid.shared.report import label_colours

# A larger mask is thinned to this side before it weighs the cells of a backbone's coarse grid.
_POOLED_SIDE = 96
# An overlay's outlines are one pixel wide for each this many pixels of its shorter side,
_SIDE_PER_LINE = 400
# and for each this many pixels across its median object.
_OBJECT_PER_LINE = 25
_TINT = 0.3


class RunLengths(TypedDict):
    """A mask as COCO's compressed run lengths."""

    size: list[int]
    counts: str


class Instance(NamedTuple):
    """One object of a photo.

    Attributes:
        left: Of its box, in the photo's pixels.
        top: Likewise.
        mask: Boolean `(h, w)`, as large as the box.
        score: In 0..1. It ranks objects across photos too.
        category: Its class from 0, for a model that has learned some.
    """

    left: int
    top: int
    mask: NDArray[np.bool_]
    score: float = 1.0
    category: int = 0

    @classmethod
    def of(
        cls,
        mask: NDArray[np.bool_],
        left: int = 0,
        top: int = 0,
        *,
        score: float = 1.0,
        category: int = 0,
    ) -> "Instance":
        """Crop a mask that is not empty, whose corner lies at `left` and `top`, to its box."""
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        return cls(left + x, top + y, mask[y : y + height, x : x + width].copy(), score, category)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Its left, top, width and height."""
        return self.left, self.top, self.mask.shape[1], self.mask.shape[0]

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of its box."""
        left, top, width, height = self.box
        return slice(top, top + height), slice(left, left + width)

    @property
    def area(self) -> int:
        """In pixels."""
        return int(np.count_nonzero(self.mask))

    def holds(self, x: int, y: int) -> bool:
        """Whether a pixel of the photo is on it."""
        left, top, width, height = self.box
        in_box = left <= x < left + width and top <= y < top + height
        return in_box and bool(self.mask[y - top, x - left])

    def touches_edge(self, height: int, width: int) -> bool:
        """Whether it reaches the edge of a photo of that size."""
        rows, columns = self.window
        return self.top == 0 or self.left == 0 or rows.stop == height or columns.stop == width

    def code(self, height: int, width: int) -> RunLengths:
        """COCO's compressed run lengths, in a photo of that size."""
        by_column = cv2.transpose(np.ascontiguousarray(self.mask).view(np.uint8)).view(bool)
        changes = np.diff(by_column, axis=1, prepend=False, append=False)
        columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
        places = (columns + self.left) * height + rows + self.top
        # A run that goes on into the next column ends and starts at the same place.
        places, counts = np.unique(places, return_counts=True)
        lengths = np.diff(places[counts == 1], prepend=0, append=height * width)
        plain = {"size": [height, width], "counts": np.trim_zeros(lengths, "b").tolist()}
        code = require("pycocotools.mask", "coco").frPyObjects(plain, height, width)
        return RunLengths(size=[height, width], counts=code["counts"].decode())

    def shares(self, size: Sequence[int], grid: Sequence[int]) -> NDArray[np.float64]:
        """The share of its pixels in each cell of a `grid` over a photo of `size`, flat."""
        step = math.ceil(max(self.mask.shape) / _POOLED_SIDE)
        if not self.mask[::step, ::step].any():
            step = 1
        rows, columns = np.nonzero(self.mask[::step, ::step])
        cell_rows = (step * rows + self.top) * grid[0] // size[0]
        cell_columns = (step * columns + self.left) * grid[1] // size[1]
        cells = cell_rows * grid[1] + cell_columns
        return np.bincount(cells, minlength=grid[0] * grid[1]) / len(cells)


def by_score(objects: Sequence[Instance]) -> list[Instance]:
    """Sort objects, best first."""
    return sorted(objects, key=lambda instance: -instance.score)


def means_under(objects: Sequence[Instance], size: Sequence[int], maps: Tensor) -> Tensor:
    """The mean of `maps` `(C, h, w)` under each object of a photo of `size`, `(n, C)`."""
    shares = np.zeros((len(objects), maps[0].numel()), np.float32)
    for row, instance in zip(shares, objects, strict=True):
        row[:] = instance.shares(size, maps.shape[1:])
    return torch.from_numpy(shares) @ maps.flatten(1).T.float().cpu()


def label_image(
    objects: Sequence[Instance], size: Sequence[int], dtype: type[np.integer] = np.int32
) -> NDArray[np.integer]:
    """Number the objects' pixels from 1, `(H, W)`. Where objects overlap, the smaller one shows."""
    labels = np.zeros(size, dtype)
    for index in np.argsort([-instance.area for instance in objects], kind="stable"):
        instance = objects[index]
        np.copyto(labels[instance.window], int(index) + 1, where=instance.mask)
    return labels


def instances_of(labels: NDArray[np.integer]) -> list[Instance]:
    """The objects of a label image `(H, W)` whose background is 0, in the order of their labels."""
    return [
        Instance(window[1].start, window[0].start, labels[window] == label)
        for label, window in enumerate(ndimage.find_objects(labels), start=1)
        if window is not None
    ]


def painted(photo: NDArray[np.uint8], objects: Sequence[Instance]) -> NDArray[np.uint8]:
    """The photo `(H, W, 3)` with each object tinted and outlined, and its background left plain."""
    picture = photo.copy()
    if not objects:
        return picture
    usual_side = math.sqrt(np.median([instance.mask.size for instance in objects]))
    line = min(min(photo.shape[:2]) / _SIDE_PER_LINE, usual_side / _OBJECT_PER_LINE)
    by_size = sorted(objects, key=lambda instance: -instance.mask.size)
    for instance, colour in zip(by_size, label_colours(len(objects)).tolist(), strict=True):
        part = picture[instance.window]
        mask = instance.mask.view(np.uint8)
        tint = np.hstack([(1 - _TINT) * np.eye(3), _TINT * np.array(colour)[:, None]])
        part[:] = cv2.copyTo(cv2.transform(part, tint), mask, np.ascontiguousarray(part))
        contours, _ = cv2.findContours(
            mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(instance.left, instance.top)
        )
        cv2.drawContours(picture, contours, -1, colour, max(round(line), 1))
    return picture
