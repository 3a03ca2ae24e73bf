"""Images held as arrays, in a file, in memory or in a torch data set."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data.images._brightness import Brightness, to_unit, unit_range
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_IMAGE_KEYS, _MASK_KEYS = ("images", "image"), ("masks", "mask")
_ROUNDING = 1e-3


class ArrayImages(ImageSet):
    """A stack or list of images, channels first or last, with optional masks.

    Args:
        images: uint8, deeper integers, or floats in 0..1.
        masks: Per image, labels `(H, W)` or binary masks `(K, H, W)`. If those cover the image
            they are read as labels 0..K-1, and otherwise all are objects. A trailing axis of 1 is
            dropped.
        background_labels: How many of the first labels are background.
    """

    def __init__(self, images: Any, masks: Any | None = None, background_labels: int = 1) -> None:
        # Loader workers cannot touch a GPU.
        self.images = images.cpu() if isinstance(images, Tensor) else images
        self.masks = masks.cpu() if isinstance(masks, Tensor) else masks
        self.background_labels = background_labels
        self.has_truth = masks is not None
        self._factors: Any = None
        self._factor_names: list[str] = []
        if masks is not None and count_of(masks) != len(self):
            raise InputError(f"There are {len(self)} images but {count_of(masks)} masks.")

    @classmethod
    def from_file(
        cls, path: Path, background_labels: int = 1, limits: Limits = USUAL_LIMITS
    ) -> "ArrayImages":
        """From an .npz or HDF5 file with `images` (or `image`) and maybe `masks` (or `mask`)."""
        file = ArrayFile(path)
        file.check_pixels(_IMAGE_KEYS, limits)
        images = file.find(_IMAGE_KEYS)
        if images is None:
            held = ", ".join(file.names) or "nothing"
            raise InputError(f"{path} has no array called images or image; it holds {held}.")
        check_stack(tuple(images.shape), f"The images of {path}")
        found = cls(images, file.find(_MASK_KEYS), background_labels)
        found.origin = str(path)
        factors, names = file.find(("factors",)), file.find(("factor_names",))
        if factors is not None and len(factors.shape) == 3 and count_of(factors) == len(found):
            columns = range(factors.shape[2])
            labels = np.arange(len(columns)) if names is None else np.array(names[:])
            if labels.shape != (len(columns),):
                raise InputError(f"{path} needs one of factor_names for each column of factors.")
            found._factors, found._factor_names = factors, labels.astype(str).tolist()
        return found

    def __len__(self) -> int:
        return count_of(self.images)

    def pixels(self, index: int) -> Tensor:
        return as_pixels(self.images[index], f"Image {index} of {self.origin}", self.brightness)

    def _deep(self, index: int) -> NDArray[Any] | None:
        array = as_array(self.images[index])
        if array.dtype.kind not in "iu" or array.dtype == np.uint8 or array.ndim not in (2, 3):
            return None
        return np.moveaxis(_channels_first(array), 0, -1)

    def truth(self, index: int) -> GroundTruthMasks:
        if self.masks is None:
            return super().truth(index)
        return _as_truth(self.masks[index], self.background_labels, self.origin)

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        if self._factors is None:
            return {}
        return dict(zip(self._factor_names, as_array(self._factors[index]).T, strict=True))


class DatasetImages(ImageSet):
    """A torch data set whose items are images, `(image, mask or anything)` pairs, or mappings."""

    repeatable = False

    def __init__(self, dataset: Any, background_labels: int = 1) -> None:
        self.dataset, self.background_labels = dataset, background_labels
        self.origin = f"the {type(dataset).__name__} given"
        self.has_truth = len(dataset) > 0 and self._item(0)[1] is not None

    def _item(self, index: int) -> tuple[Any, Any | None]:
        item = self.dataset[index]
        if isinstance(item, Mapping):
            image, mask = (
                next((item[key] for key in keys if key in item), None)
                for keys in (_IMAGE_KEYS, _MASK_KEYS)
            )
            if image is None:
                raise InputError(f"Items of {self.origin} need an `image`, but have {list(item)}.")
            return image, mask
        if isinstance(item, tuple | list):
            is_mask = len(item) > 1 and (
                isinstance(item[1], Image.Image) or len(getattr(item[1], "shape", ())) >= 2
            )
            return item[0], item[1] if is_mask else None
        return item, None

    def __len__(self) -> int:
        return len(self.dataset)

    def pixels(self, index: int) -> Tensor:
        return as_pixels(self._item(index)[0], f"Image {index} of {self.origin}")

    def truth(self, index: int) -> GroundTruthMasks:
        if not self.has_truth:
            return super().truth(index)
        return _as_truth(self._item(index)[1], self.background_labels, self.origin)


def check_stack(shape: tuple[int, ...], what: str) -> None:
    """Refuse an array that is one image, and not a stack of them."""
    if len(shape) not in {3, 4} or (len(shape) == 3 and 3 in (shape[0], shape[-1])):
        raise InputError(f"{what} are {shape}. They need a batch axis: (N,H,W,C) or (N,C,H,W).")


def count_of(stack: Any) -> int:
    """The length of a list or an array, even one that has only a shape."""
    return int(stack.shape[0]) if hasattr(stack, "shape") else len(stack)


def as_array(item: Any) -> NDArray[Any]:
    """A NumPy copy of an array, a picture, or a tensor on any device."""
    if isinstance(item, Tensor):
        item = (item.float() if item.is_floating_point() else item).detach().cpu().numpy()
    return np.array(item)


def _channels_first(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 3 and array.shape[-1] in {1, 3, 4} and array.shape[0] not in {1, 3}:
        return array.transpose(2, 0, 1)
    return array[None] if array.ndim == 2 else array


def as_pixels(
    item: Any, what: str, brightness: Callable[[], Brightness | None] = lambda: "each"
) -> Tensor:
    """uint8 or float `(3, H, W)`, from an image in any usual form. `what` names it in errors."""
    if isinstance(item, Image.Image) and item.mode in {"P", "CMYK", "LA"}:
        item = item.convert("RGBA")
    array = _channels_first(as_array(item))
    if array.ndim != 3 or len(array) not in {1, 3, 4} or array.dtype.kind not in "buif":
        raise InputError(
            f"{what} is {array.dtype} of shape {array.shape}, not a grey or RGB image."
        )
    if array.dtype.kind == "f":
        if not -_ROUNDING <= array.min() <= array.max() <= 1 + _ROUNDING:
            raise InputError(
                f"{what} has values from {array.min():g} to {array.max():g}. "
                "Give floats in 0..1, without normalising them, or uint8."
            )
        array = array.astype(np.float32).clip(0, 1)
    elif array.dtype != np.uint8:
        bounds = brightness()
        array = to_unit(array, bounds) if isinstance(bounds, tuple) else unit_range(array)
    if len(array) == 4:
        array = unit_range(array)
        array = array[:3] * array[3] + (1 - array[3])
    return torch.from_numpy(array).expand(3, -1, -1)


def _as_truth(item: Any, background_labels: int, origin: str) -> GroundTruthMasks:
    mask = as_array(item)
    if mask.ndim > 2 and mask.shape[-1] == 1:
        mask = mask[..., 0]
    if mask.ndim == 3 and len(mask) > 1 and not (covered := mask.any(0)).all():
        return GroundTruthMasks(
            torch.from_numpy((mask.argmax(0) + 1) * covered)
        )  # no mask is the background's
    if mask.ndim == 3:
        mask = mask[0] if len(mask) == 1 else mask.argmax(0)
    if mask.ndim != 2 or (mask.dtype.kind == "f" and (mask != mask.round()).any()):
        raise InputError(f"Masks of {origin} must be integer labels (H,W) or binary (K,H,W).")
    labels = torch.from_numpy(mask.astype(np.int64))
    return GroundTruthMasks((labels - background_labels + 1).clamp_min(0), ignore=labels < 0)
