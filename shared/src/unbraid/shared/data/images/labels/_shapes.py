"""Objects that are saved as outlines or run lengths, and painting them into masks."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unbraid.shared.data.images._sets import GroundTruthMasks
from unbraid.shared.errors import require, warn

Size = tuple[int, int]
"""Height and width."""

Role = Literal["object", "crowd", "ground", "unknown", "not an object"]

_ROLES: dict[str, Role] = {
    "background": "ground",
    "ignore": "unknown",
    "false": "not an object",
    "false positive": "not an object",
    "not an object": "not an object",
}
_WHOLE_FRAME = 0.9  # of a photo's area; an outline around more is one of the background


class Shape(NamedTuple):
    """One annotation, as a mask within a window of its photo."""

    mask: NDArray[np.bool_]
    top: int = 0
    left: int = 0
    category: str = ""
    role: Role = "object"

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns in the photo."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def whole(self, size: Size) -> NDArray[np.bool_]:
        """Its mask at the photo's size."""
        if self.mask.shape == size:
            return self.mask
        mask = np.zeros(size, bool)
        mask[self.window] = self.mask
        return mask


def role_of(category: str) -> Role:
    """What a category such as `cell`, `_background_` or `not an object` marks."""
    return _ROLES.get(re.sub(r"[\W_]+", " ", category).strip().lower(), "object")


def decode_mask(segmentation: Any, height: int, width: int) -> NDArray[np.bool_]:
    """A COCO `segmentation`, of polygons or of run lengths, as a mask `(height, width)`."""
    masks = require("pycocotools.mask", "coco")
    if isinstance(segmentation, list):
        segmentation = masks.merge(masks.frPyObjects(segmentation, height, width))
    elif segmentation["size"] != [height, width]:
        raise ValueError(f"its size is {segmentation['size']}, not {[height, width]}")
    elif isinstance(segmentation["counts"], list):
        segmentation = masks.frPyObjects(segmentation, height, width)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools on NumPy 2
        return np.asarray(masks.decode(segmentation), bool)


def polygon_shape(corners: ArrayLike, size: Size, category: str = "") -> Shape:
    """From corners `(n, 2)` of x and y, filled as COCO fills them."""
    points = np.asarray(corners, float)
    left, top = np.floor(points.min(0)).clip(0).astype(int).tolist()
    right, bottom = np.minimum(np.ceil(points.max(0)) + 1, size[::-1]).astype(int).tolist()
    if right <= left or bottom <= top:
        raise ValueError(f"an outline lies outside the photo, which is {size[1]}x{size[0]}")
    mask = decode_mask([(points - (left, top)).ravel().tolist()], bottom - top, right - left)
    return Shape(mask, top, left, category, role_of(category))


def without_whole_frames(shapes: Iterable[Shape], size: Size, origin: object) -> Iterator[Shape]:
    """Leave out any object that is nearly the whole photo."""
    for shape in shapes:
        if shape.role == "object" and shape.mask.sum() > _WHOLE_FRAME * size[0] * size[1]:
            warn(f"{origin}: an outline around nearly a whole photo is taken for its background.")
        else:
            yield shape


def whole_objects(shapes: Iterable[Shape], size: Size) -> list[Tensor]:
    """The mask `(H, W)` of each object, even where another lies over it."""
    return [torch.from_numpy(shape.whole(size)) for shape in shapes if shape.role == "object"]


def paint(shapes: Iterable[Shape], size: Size, class_ids: Mapping[str, int]) -> GroundTruthMasks:
    """Objects count from 1 in their order. Without `class_ids` there are no classes."""
    instances, classes = np.zeros((2, *size), np.int64)
    ignore, crowd, not_objects = np.zeros((3, *size), bool)
    marks = {"unknown": ignore, "crowd": crowd, "not an object": not_objects}
    count = 0
    for shape in shapes:
        window = shape.window
        if shape.role in marks:
            marks[shape.role][window] |= shape.mask
        elif shape.role == "object":
            count += 1
            ignore[window] |= shape.mask & (instances[window] > 0)
            instances[window][shape.mask] = count
            classes[window][shape.mask] = class_ids.get(shape.category, 0)
    return GroundTruthMasks(
        torch.from_numpy(instances),
        torch.from_numpy(classes) if class_ids else None,
        torch.from_numpy(ignore),
        torch.from_numpy(crowd),
        torch.from_numpy(not_objects) if not_objects.any() else None,
    )
