"""Single objects, each as a mask within its own box, so that hundreds fit in a large photo."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import CocoImages, ImageSet
from unbraid.shared.errors import require
from unbraid.shared.report import label_colours

_POOLED_SIDE = 96  # a larger mask is thinned to this before it weighs a backbone's coarse grid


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
    def of(cls, mask: NDArray[np.bool_], left: int = 0, top: int = 0, **facts: Any) -> "Instance":
        """From a mask with some pixel on, whose corner lies at `left` and `top`."""
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        return cls(left + x, top + y, mask[y : y + height, x : x + width].copy(), **facts)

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
        return (
            0 <= x - left < width and 0 <= y - top < height and bool(self.mask[y - top, x - left])
        )

    def code(self, height: int, width: int) -> dict[str, Any]:
        """COCO's compressed run lengths, in a photo of that size."""
        columns, rows = np.nonzero(np.diff(self.mask.T, axis=1, prepend=False, append=False))
        places, counts = np.unique(
            (columns + self.left) * height + rows + self.top, return_counts=True
        )
        lengths = np.diff(places[counts == 1], prepend=0, append=height * width)
        plain = {"size": [height, width], "counts": np.trim_zeros(lengths, "b").tolist()}
        code = require("pycocotools.mask", "coco").frPyObjects(plain, height, width)
        return {"size": [height, width], "counts": code["counts"].decode()}

    def shares(self, size: Sequence[int], grid: Sequence[int]) -> NDArray[np.float64]:
        """The share of its pixels in each cell of a `grid` over a photo of `size`, flat."""
        step = math.ceil(max(self.mask.shape) / _POOLED_SIDE)
        step = step if self.mask[::step, ::step].any() else 1
        rows, columns = (step * places for places in np.nonzero(self.mask[::step, ::step]))
        cells = (rows + self.top) * grid[0] // size[0] * grid[1]
        cells += (columns + self.left) * grid[1] // size[1]
        return np.bincount(cells, minlength=grid[0] * grid[1]) / len(cells)


def means_under(objects: Sequence[Instance], size: Sequence[int], maps: Tensor) -> Tensor:
    """The mean of `maps` `(C, h, w)` under each object of a photo of `size`, `(n, C)`."""
    shares = np.reshape(
        [one.shares(size, maps.shape[1:]) for one in objects], (-1, maps[0].numel())
    )
    return torch.from_numpy(shares).float() @ maps.flatten(1).T.float().cpu()


def overlaps(first: Sequence[Instance], second: Sequence[Instance]) -> NDArray[np.float64]:
    """The pixels that each of one list shares with each of another, `(n, m)`."""
    a, b = (np.reshape([one.box for one in some], (-1, 4)) for some in (first, second))
    low = np.maximum(a[:, None, :2], b[:, :2])
    high = np.minimum((a[:, :2] + a[:, 2:])[:, None], b[:, :2] + b[:, 2:])
    shared = np.zeros((len(a), len(b)))
    for i, j in np.argwhere((high > low).all(2)).tolist():
        (x0, y0), (x1, y1) = low[i, j].tolist(), high[i, j].tolist()
        own, other = (
            one.mask[y0 - one.top : y1 - one.top, x0 - one.left : x1 - one.left]
            for one in (first[i], second[j])
        )
        shared[i, j] = np.count_nonzero(own & other)
    return shared


def ious(first: Sequence[Instance], second: Sequence[Instance]) -> NDArray[np.float64]:
    """Their intersections over their unions, `(n, m)`."""
    shared, areas = overlaps(first, second), [[one.area for one in s] for s in (first, second)]
    return np.asarray(shared / (np.add.outer(*areas) - shared))


def matches(found: Sequence[Instance], truth: Sequence[Instance]) -> int:
    """How many pairs of one object from each list have an IoU over 0.5."""
    paired = ious(found, truth) > 0.5
    return int(min(paired.any(0).sum(), paired.any(1).sum()))


def painted(photo: NDArray[np.uint8], objects: Sequence[Instance]) -> NDArray[np.uint8]:
    """The photo `(H, W, 3)` with each object tinted and outlined, and its background left plain."""
    picture, line = photo.copy(), max(round(min(photo.shape[:2]) / 400), 1)
    by_size = sorted(objects, key=lambda one: -one.mask.size)
    for one, colour in zip(by_size, label_colours(len(objects)).tolist(), strict=True):
        part, mask = picture[one.window], one.mask.view(np.uint8)
        tint = cv2.add(cv2.convertScaleAbs(part, alpha=0.6), tuple(0.4 * c for c in (*colour, 0)))
        part[:] = cv2.copyTo(tint, mask, np.ascontiguousarray(part))
        outline = cv2.findContours(
            mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=one.box[:2]
        )[0]
        cv2.drawContours(picture, outline, -1, colour, line)
    return picture


def class_names(images: ImageSet) -> dict[int, str]:
    """The classes that a user's masks show, by label; or none, unless there are several."""
    names = images.class_names() if isinstance(images, CocoImages) else {}
    seen = (images.truth(index).classes for index in range(len(images) if len(names) > 1 else 0))
    labels = {label for some in seen if some is not None for label in some.unique().tolist()}
    used = {label: name for label, name in names.items() if label in labels}
    return used if len(used) > 1 else {}


def true_objects(images: ImageSet, index: int, labels: Sequence[int]) -> list[Instance]:
    """A user's masks of one photo, each with the place of its class among `labels`."""
    classes, objects = images.truth(index).classes if labels else None, []
    for mask in (mask for mask in images.object_masks(index) if mask.any()):
        label = -1 if classes is None else int(classes[mask].mode().values)
        objects.append(
            Instance.of(mask.numpy(), category=labels.index(label) if label in labels else 0)
        )
    return objects
