"""Everyday formats such as JPEG and PNG, through Pillow."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from unbraid.shared.data.images._raw import RawImage
from unbraid.shared.errors import InputError, Limits, check_size

HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})

# Pillow goes by content, and would hand PostScript to Ghostscript to run.
_FORMATS = frozenset(
    {"JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "DIB", "GIF", "JPEG2000", "PPM"}
    | {"TGA"}
)
_STRIP_PIXELS = 1 << 19  # Pillow would hold two copies of a large photo that is converted at once
_LARGE_SIDE = 1024  # pixels; a smaller JPEG is decoded whole about as fast as in part

_limit_lock = threading.RLock()


def read_picture(path: Path, limits: Limits, frame: int = 0) -> RawImage:
    """One frame, upright, with any transparency laid over white."""
    with _opened(path, limits) as image:
        deep_grey = image.mode in {"I", "F"} or image.mode.startswith("I;16")
        deep_colour = image.mode == "RGB" and ";16" in str(image.tile[:1])
        _load(image, frame)
    if deep_grey:
        return RawImage.of(np.array(image)[None])
    if deep_colour:  # Pillow keeps only the top 8 bits
        bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if bgr is not None:
            return RawImage.of(bgr[..., ::-1].transpose(2, 0, 1).copy(), colour=True)
    values = _to_rgb(image).transpose(2, 0, 1)
    if image.mode in {"1", "L", "LA"}:
        return RawImage.of(values[:1])
    return RawImage.of(values, colour=True)


def is_deep(path: Path, limits: Limits) -> bool:
    """Whether a file has more than 8 bits a channel, from its header alone."""
    with _opened(path, limits) as image:
        return image.mode in {"I", "F"} or ";16" in f"{image.mode}{image.tile[:1]}"


def _to_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """`(H, W, 3)`, with any transparency laid over white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        with _without_pillows_limit():
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(strip)
    return pixels


def small_jpeg(path: Path, limits: Limits) -> NDArray[np.uint8] | None:
    """A large JPEG at an eighth of its size, which reads all of its data; None for other files."""
    with _opened(path, limits) as image:
        if image.format not in {"JPEG", "MPO"} or min(image.size) < _LARGE_SIDE:
            return None
        image.draft("RGB", (image.width // 8, image.height // 8))
        return np.array(image.convert("RGB"))


def count_frames(path: Path, limits: Limits) -> int:
    """Those of a GIF or a TIFF. Further frames in other formats are previews or depth maps."""
    with _opened(path, limits) as image:
        return getattr(image, "n_frames", 1) if image.format in {"TIFF", "GIF"} else 1


def decode(path: Path, limits: Limits) -> Image.Image:
    """The first frame, upright, in the file's own mode."""
    with _opened(path, limits) as image:
        _load(image, 0)
    return image


def _load(image: ImageFile.ImageFile, frame: int) -> None:
    large = image.width * image.height > (Image.MAX_IMAGE_PIXELS or 0)
    with _without_pillows_limit() if large else nullcontext():
        if frame:
            image.seek(frame)
        ImageOps.exif_transpose(image, in_place=True)
        image.load()


@functools.cache
def _enable_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's global limit on pixels for a moment. `Limits` stands in for it."""
    with _limit_lock:
        saved = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = saved


@contextmanager
def _opened(path: Path, limits: Limits) -> Iterator[ImageFile.ImageFile]:
    """Read the header. Within the block, whatever is wrong with the file is an `InputError`."""
    has_heic = _enable_heic()
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty (0 bytes). Copy it again or remove it.")
        with _without_pillows_limit():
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
        if path.suffix.lower() in HEIC_SUFFIXES and not has_heic:
            raise InputError(
                f"{path} is HEIC, which needs a decoder: pip install pillow-heif."
            ) from error
        raise InputError(f"{path} is not an image, or is damaged. Replace or remove it.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Copy it again or remove it.") from error
