"""Reading one image or label file the way its maker meant it."""

import functools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, check_size, warn

_HEIC = frozenset({".heic", ".heif"})
IMAGE_SUFFIXES = _HEIC | {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".ppm", ".pgm"),
}

_pillow_limit = threading.RLock()


def read_image(path: str | os.PathLike[str], *, max_pixels: int = Limits.max_pixels) -> Tensor:
    """Read an image upright.

    Transparent pixels are laid over white. Grey data deeper than 8 bits is divided by the
    smallest of 8, 10, 12, 14 and 16 bits that holds it. Any other data outside 0..1 is stretched
    from its least to its greatest value.

    Args:
        path: The file.
        max_pixels: Refuse an image with more pixels than this.

    Returns:
        Float `(3, H, W)` in 0..1.
    """
    return as_float(read_pixels(Path(path), Limits(max_pixels=max_pixels))).contiguous()


def read_labels(path: str | os.PathLike[str], *, limits: Limits = USUAL_LIMITS) -> Tensor:
    """Read a mask as int64 `(H, W)`: grey values, or the indices of a palette image."""
    labels = np.array(_decode(Path(path), limits))
    if labels.ndim == 3:
        colours = labels[..., :3] if labels.shape[-1] > 2 else labels[..., :1]
        if (colours != colours[..., :1]).any():
            raise InputError(f"{path} holds colours, not labels. Save it as grey or palette PNG.")
        labels = labels[..., 0]
    return torch.from_numpy(labels.astype(np.int64))


def read_instances(path: Path, limits: Limits) -> tuple[Tensor, Tensor | None]:
    """A mask with a value or a colour for each object, and black or 0 for the background.

    Returns:
        The labels `(H, W)`; and any pixels of unknown truth, which a palette marks with 255.
    """
    image = _decode(path, limits)
    values = np.array(image).astype(np.int64)
    if values.ndim == 3:
        values = values[..., :3] @ (1 << 16, 1 << 8, 1) if values.shape[-1] > 2 else values[..., 0]
    unknown = (values == 255) & (image.mode == "P") & ((values > 0) & (values < 255)).any()
    kinds, labels = np.unique(np.where(unknown, 0, values), return_inverse=True)
    labels = labels.reshape(values.shape) + (kinds[0] != 0)
    return torch.from_numpy(labels), torch.from_numpy(unknown) if unknown.any() else None


def as_float(pixels: Tensor) -> Tensor:
    """Pixels in 0..1, from either uint8 or float."""
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


def deep_values(path: Path, limits: Limits) -> NDArray[Any] | None:
    """The stored values of a grey image that is deeper than 8 bits; None for any other."""
    image = _decode(path, limits)
    return np.asarray(image) if _is_deep(image) else None


def _is_deep(image: Image.Image) -> bool:
    return image.mode in {"I", "F"} or image.mode.startswith("I;16")


def value_bounds(arrays: Iterable[NDArray[Any]]) -> tuple[float, float]:
    """The least and greatest of all, so that `unit_range` scales the frames of a video alike."""
    ends = [(float(a.min()), float(a.max())) for a in map(_finite, arrays)]
    return min(low for low, _ in ends), max(high for _, high in ends)


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)


def read_pixels(path: Path, limits: Limits, bounds: tuple[float, float] | None = None) -> Tensor:
    """As `read_image`, but 8-bit files stay uint8, a quarter of the memory."""
    image = _decode(path, limits)
    if _is_deep(image):
        return torch.from_numpy(unit_range(np.asarray(image), bounds)).expand(3, -1, -1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def unit_range(
    values: NDArray[Any], bounds: tuple[float, float] | None = None
) -> NDArray[np.float32]:
    """Bring data that is not 8-bit into 0..1, by the rule of `read_image`."""
    data = _finite(values)
    low, high = bounds or (float(data.min()), float(data.max()))
    if low >= 0 and values.dtype.kind in "iu" and high < 2**16:
        low, high = 0, next(2**bits - 1 for bits in range(8, 17, 2) if high < 2**bits)
    elif low >= 0 and high <= 1:
        return data
    return ((data - low) / (high - low or 1)).astype(np.float32)


@functools.cache
def _enable_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


@contextmanager
def _own_limit() -> Iterator[None]:
    """Lift Pillow's global pixel limit for a moment; `Limits` stands in for it."""
    with _pillow_limit:
        saved, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = saved


def _decode(path: Path, limits: Limits) -> Image.Image:
    has_heic = _enable_heic()
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty (0 bytes). Copy it again or remove it.")
        with _own_limit():
            image = Image.open(path)
        with image:
            pixels = image.width * image.height
            check_size(path, image.size, "pixels", limits)
            if image.format in {"TIFF", "GIF"} and getattr(image, "is_animated", False):
                message = f"{path} holds several frames; only the first is read."
                warn(message)
            with _own_limit() if pixels > (Image.MAX_IMAGE_PIXELS or 0) else nullcontext():
                deep = image.mode in {"RGB", "RGBA"} and ";16" in str(image.tile[:1])
                upright = ImageOps.exif_transpose(image)
            if deep and np.asarray(upright)[..., :3].max() < 64:
                message = (
                    f"{path} is read nearly black: only its top 8 of 16 bits count. Rescale it."
                )
                warn(message)
            return upright
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except UnidentifiedImageError as error:
        if path.suffix.lower() in _HEIC and not has_heic:
            raise InputError(
                f"{path} is HEIC, which needs a decoder: pip install pillow-heif."
            ) from error
        raise InputError(f"{path} is not an image, or is damaged. Replace or remove it.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Copy it again or remove it.") from error
