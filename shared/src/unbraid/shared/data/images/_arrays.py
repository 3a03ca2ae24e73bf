"""Images held as arrays, in a file, in memory or in a torch data set."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data.images._brightness import Brightness, to_unit
from unbraid.shared.data.images._raw import RawImage, Values
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.data.images._settings import composite
from unbraid.shared.data.images._stored_runs import StoredScale, unit_range
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_IMAGE_KEYS = ("images", "image")
_MASK_KEYS = ("masks", "mask")
_ROUNDING = 1e-3  # how far resizing may have pushed a float outside 0..1


@runtime_checkable
class Indexable(Protocol):
    """A list, an array, a tensor, an HDF5 data set or a torch data set."""

    def __getitem__(self, index: int, /) -> Any: ...


class _ImagesInMemory(ImageSet):
    """Until `set_reading` says otherwise, uint8 and floats in 0..1 keep their values."""

    scales_images = True

    @abstractmethod
    def _image(self, index: int) -> object:
        """As the user gave it."""

    def _what(self, index: int) -> str:
        return f"Image {index} of {self.origin}"

    def raw(self, index: int) -> RawImage:
        values = _grey_or_colour(self._image(index), self._what(index))
        if len(values) == 4:
            values = _over_white(values)
        raw = RawImage.of(values, colour=len(values) == 3)
        raw = replace(raw, in_unit_range=values.dtype.kind == "f")
        return raw.choose(self._reading.channel, self._what(index))

    def pixels(self, index: int) -> Tensor:
        reading = self.reading()
        scale = reading.brightness
        if isinstance(scale, StoredScale):
            return as_pixels(self._image(index), self._what(index), lambda: scale.levels)
        raw = self.raw(index)
        if raw.in_unit_range and (raw.in_colour or scale == "stored"):
            _check_unit_range(raw.values, self._what(index))
            unit = raw.values.astype(np.float32).clip(0, 1)
            return torch.from_numpy(composite(unit[list(raw.chosen)])).expand(3, -1, -1)
        return reading.render(raw, self._what(index))


class ArrayImages(_ImagesInMemory):
    """A stack or list of images, channels first or last, with optional masks.

    Args:
        images: uint8, deeper integers, or floats. Colour floats must be in 0..1.
        masks: Per image, labels `(H, W)` or binary masks `(K, H, W)`. If those cover the image
            they are read as labels 0..K-1, and otherwise all are objects. A trailing axis of 1 is
            dropped.
        background_labels: How many of the first labels are background.
    """

    def __init__(
        self, images: Indexable, masks: Indexable | None = None, background_labels: int = 1
    ) -> None:
        # Loader workers cannot touch a GPU.
        self.images = images.cpu() if isinstance(images, Tensor) else images
        self.masks = masks.cpu() if isinstance(masks, Tensor) else masks
        self.background_labels = background_labels
        self.has_truth = masks is not None
        self._factors: Indexable | None = None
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
        found._read_factors(file)
        return found

    def _read_factors(self, file: ArrayFile) -> None:
        factors = file.find(["factors"])
        if factors is None or len(factors.shape) != 3 or count_of(factors) != len(self):
            return
        count = factors.shape[2]
        stored = file.find(["factor_names"])
        names = np.arange(count) if stored is None else np.array(stored[:])
        if names.shape != (count,):
            raise InputError(f"{file.path} needs one of factor_names for each column of factors.")
        self._factors = factors
        self._factor_names = names.astype(str).tolist()

    def __len__(self) -> int:
        return count_of(self.images)

    def _image(self, index: int) -> object:
        return self.images[index]

    def _deep(self, index: int) -> Values | None:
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


class DatasetImages(_ImagesInMemory):
    """A torch data set whose items are images, `(image, mask or anything)` pairs, or mappings."""

    repeatable = False

    def __init__(self, dataset: Indexable, background_labels: int = 1) -> None:
        self.dataset = dataset
        self.background_labels = background_labels
        self.origin = f"the {type(dataset).__name__} given"
        self.has_truth = len(self) > 0 and self._item(0)[1] is not None

    def _item(self, index: int) -> tuple[object, object | None]:
        """The image, and any mask."""
        item = self.dataset[index]
        if isinstance(item, Mapping):
            image = next((item[key] for key in _IMAGE_KEYS if key in item), None)
            if image is None:
                raise InputError(f"Items of {self.origin} need an `image`, but have {list(item)}.")
            return image, next((item[key] for key in _MASK_KEYS if key in item), None)
        if not isinstance(item, tuple | list):
            return item, None
        second = item[1] if len(item) > 1 else None
        is_mask = isinstance(second, Image.Image) or len(getattr(second, "shape", ())) >= 2
        return item[0], second if is_mask else None

    def __len__(self) -> int:
        return count_of(self.dataset)

    def _image(self, index: int) -> object:
        return self._item(index)[0]

    def truth(self, index: int) -> GroundTruthMasks:
        if not self.has_truth:
            return super().truth(index)
        return _as_truth(self._item(index)[1], self.background_labels, self.origin)


def check_stack(shape: tuple[int, ...], what: str) -> None:
    """Refuse an array that is one image, and not a stack of them."""
    one_colour_image = len(shape) == 3 and 3 in (shape[0], shape[-1])
    if len(shape) not in {3, 4} or one_colour_image:
        raise InputError(f"{what} are {shape}. They need a batch axis: (N,H,W,C) or (N,C,H,W).")


def count_of(stack: Any) -> int:
    """The length of a list or an array, even one that has only a shape."""
    return int(stack.shape[0]) if hasattr(stack, "shape") else len(stack)


def as_array(item: object) -> Values:
    """A NumPy copy of an array, a picture, or a tensor on any device."""
    if isinstance(item, Tensor):
        item = (item.float() if item.is_floating_point() else item).detach().cpu().numpy()
    return np.array(item)


def as_pixels(
    item: object, what: str, brightness: Callable[[], Brightness | None] = lambda: "each"
) -> Tensor:
    """uint8 or float `(3, H, W)`, from an image in any usual form. `what` names it in errors."""
    array = _grey_or_colour(item, what)
    if array.dtype.kind == "f":
        _check_unit_range(array, what)
        array = array.astype(np.float32).clip(0, 1)
    elif array.dtype != np.uint8:
        bounds = brightness()
        array = to_unit(array, bounds) if isinstance(bounds, tuple) else unit_range(array)
    if len(array) == 4:
        array = _over_white(array)
    return torch.from_numpy(array).expand(3, -1, -1)


def _check_unit_range(array: Values, what: str) -> None:
    if not (array.min() >= -_ROUNDING and array.max() <= 1 + _ROUNDING):
        raise InputError(
            f"{what} has values from {array.min():g} to {array.max():g}. "
            "Give floats in 0..1, without normalising them, or uint8."
        )


def _grey_or_colour(item: object, what: str) -> Values:
    """`(1, 3 or 4, H, W)`."""
    if isinstance(item, Image.Image) and item.mode in {"P", "CMYK", "LA"}:
        item = item.convert("RGBA")
    array = _channels_first(as_array(item))
    if array.ndim != 3 or len(array) not in {1, 3, 4} or array.dtype.kind not in "buif":
        raise InputError(
            f"{what} is {array.dtype} of shape {array.shape}, not a grey or RGB image."
        )
    return array.astype(np.float32) if array.dtype == np.bool_ else array


def _channels_first(array: Values) -> Values:
    if array.ndim == 3 and array.shape[-1] in {1, 3, 4} and array.shape[0] not in {1, 3}:
        return array.transpose(2, 0, 1)
    return array[None] if array.ndim == 2 else array


def _over_white(rgba: Values) -> NDArray[np.float32]:
    unit = unit_range(rgba)
    return np.asarray(unit[:3] * unit[3] + (1 - unit[3]))


def _as_truth(item: object, background_labels: int, origin: str) -> GroundTruthMasks:
    mask = as_array(item)
    if mask.ndim > 2 and mask.shape[-1] == 1:
        mask = mask[..., 0]
    if mask.ndim == 3 and len(mask) > 1:
        covered = mask.any(0)
        if not covered.all():  # so none of the binary masks is the background's
            return GroundTruthMasks(torch.from_numpy(np.where(covered, mask.argmax(0) + 1, 0)))
        mask = mask.argmax(0)
    elif mask.ndim == 3:
        mask = mask[0]
    if mask.ndim != 2 or (mask.dtype.kind == "f" and (mask != mask.round()).any()):
        raise InputError(f"Masks of {origin} must be integer labels (H,W) or binary (K,H,W).")
    labels = torch.from_numpy(mask.astype(np.int64))
    return GroundTruthMasks((labels - background_labels + 1).clamp_min(0), ignore=labels < 0)
