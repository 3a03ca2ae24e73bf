"""Reading one image or label file the way its maker meant it."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from unbraid.shared.data._files import is_dicom
from unbraid.shared.data.images._brightness import Brightness, to_unit, unit_range
from unbraid.shared.data.images._scientific import (
    dicom_picture,
    dicom_values,
    is_tiff,
    open_dicom,
    open_tiff,
)
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, check_size, warn

# Pillow goes by content, and would hand PostScript to Ghostscript to run.
_FORMATS = frozenset(
    {"JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "DIB", "GIF", "JPEG2000", "PPM"}
    | {"TGA"}
)
_HEIC = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = _HEIC | {
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".ppm", ".pgm"),
    *(".jpe", ".mpo", ".j2k", ".pbm", ".pnm", ".tga", ".btf", ".dcm", ".dicom", ".ima"),
}

_pillow_limit = threading.RLock()
_STRIP, _LARGE_SIDE = 1 << 19, 1024  # pixels


def read_image(path: str | os.PathLike[str], *, max_pixels: int = Limits.max_pixels) -> Tensor:
    """Read an image upright.

    Transparent pixels are laid over white. Data deeper than 8 bits is divided by the smallest of
    8, 10, 12, 14 and 16 bits that holds it. Any other data outside 0..1 is stretched. Hot pixels,
    NaN and marks of no data have no say in that.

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


def stored_values(
    path: Path, limits: Limits, *, quiet: bool = False, in_units: bool = False
) -> NDArray[Any] | None:
    """The values `(H, W, 1 or 3)` of a file that is more than an 8-bit picture; else None."""
    if is_dicom(path):
        with open_dicom(path) as file:
            check_size(path, (file.Columns, file.Rows), "pixels", limits)
            if int(file.get("NumberOfFrames") or 1) > 1 and not quiet:
                warn(f"{path} holds several frames; only the first is read.")
            return dicom_values(file) if in_units else dicom_picture(file)
    if is_tiff(path):
        with open_tiff(path, limits) as tiff:
            if tiff.scientific and tiff.frames > 1 and not quiet:
                warn(f"{path} holds several frames; only the first is read.")
            return tiff.picture() if tiff.scientific else None
    with _opened(path, limits) as image:
        grey = image.mode in {"I", "F"} or image.mode.startswith("I;16")
        colour = image.mode == "RGB" and ";16" in str(image.tile[:1])
    if colour:  # Pillow would keep only the top 8 bits
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        return None if values is None else values[..., ::-1]
    return np.asarray(_decode(path, limits))[..., None] if grey else None


def deep_values(path: Path, limits: Limits) -> NDArray[Any] | None:
    """The same, only of a readable file that is deeper than 8 bits."""
    with suppress(InputError):  # reading it says so
        values = stored_values(path, limits, quiet=True)
        return None if values is None or values.dtype == np.uint8 else values
    return None


def scaled(values: NDArray[Any], brightness: Brightness | None) -> Tensor:
    """uint8 or float `(3, H, W)` from `(H, W, 1 or 3)`. With None, the values set their scale."""
    if values.dtype == np.uint16 and values.shape[-1] == 3 and brightness == "each":
        values = (values >> 8).astype(np.uint8)
    elif values.dtype != np.uint8:
        bounds = brightness if isinstance(brightness, tuple) else None
        values = unit_range(values) if brightness == "each" else to_unit(values, bounds)
    return torch.from_numpy(values.copy()).permute(2, 0, 1).expand(3, -1, -1)


def read_pixels(
    path: Path, limits: Limits, brightness: Callable[[], Brightness | None] = lambda: None
) -> Tensor:
    """As `read_image`, but 8-bit files stay uint8. Only for others is `brightness` asked."""
    if (values := stored_values(path, limits)) is not None:
        levels = None if values.dtype == np.uint8 else brightness()
        if levels not in (None, "fit", (0, 1)) and is_dicom(path):  # a scale in a scanner's units
            values = np.asarray(stored_values(path, limits, quiet=True, in_units=True))
        return scaled(values, levels)
    image = _decode(path, limits)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_STRIP // image.width, 1)  # Pillow would copy the whole of a large photo twice
    for top in range(0, image.height, rows):
        with _own_limit():
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(strip)
    return torch.from_numpy(pixels).permute(2, 0, 1)


def small_jpeg(path: Path, limits: Limits) -> Tensor | None:
    """A large JPEG at an eighth of its size, which reads all of its data; for other files None."""
    if path.suffix.lower() not in {".jpg", ".jpeg"} or is_dicom(path) or is_tiff(path):
        return None
    with _opened(path, limits) as image:
        if image.format not in {"JPEG", "MPO"} or min(image.size) < _LARGE_SIDE:
            return None
        image.draft("RGB", (image.width // 8, image.height // 8))
        return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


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
    with _opened(path, limits) as image:
        if image.format in {"TIFF", "GIF"} and getattr(image, "is_animated", False):
            warn(f"{path} holds several frames; only the first is read.")
        large = image.width * image.height > (Image.MAX_IMAGE_PIXELS or 0)
        with _own_limit() if large else nullcontext():
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
            return image


@contextmanager
def _opened(path: Path, limits: Limits) -> Iterator[ImageFile.ImageFile]:
    """Read the header. Within the block, whatever is wrong with the file is an `InputError`."""
    has_heic = _enable_heic()
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty (0 bytes). Copy it again or remove it.")
        with _own_limit():
            image = Image.open(path)
        with image:
            if image.format not in _FORMATS:
                raise InputError(f"{path} holds {image.format}, which is not read. Convert it.")
            check_size(path, image.size, "pixels", limits)
            yield image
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
