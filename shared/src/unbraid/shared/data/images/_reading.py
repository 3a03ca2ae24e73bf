"""Reading one image file of any format."""

import os
from pathlib import Path

import torch
from torch import Tensor

from unbraid.shared.data._files import is_dicom
from unbraid.shared.data.images._raw import Plane, RawImage
from unbraid.shared.data.images._settings import AS_STORED
from unbraid.shared.data.images.formats import _dicom, _pillow
from unbraid.shared.data.images.formats._tiff import is_tiff, open_tiff
from unbraid.shared.errors import InputError, Limits, note, warn

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf"})
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".webp", ".avif", ".tga"}
    | {".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", ".dcm", ".dicom", ".ima"}
    | TIFF_SUFFIXES
    | _pillow.HEIC_SUFFIXES
)


def read_image(path: str | os.PathLike[str], *, max_pixels: int = Limits.max_pixels) -> Tensor:
    """Read an image upright.

    Transparent pixels are laid over white, and a z-stack gives its maximum. Data deeper than 8 bits
    is divided by the smallest of 8, 10, 12, 14 and 16 bits that holds it. Any other data outside
    0..1 is stretched. Hot pixels, NaN and marks of no data have no say in that.

    Args:
        path: The file.
        max_pixels: Refuse an image with more pixels than this.

    Returns:
        Float `(3, H, W)` in 0..1.
    """
    file = Path(path)
    limits = Limits(max_pixels=max_pixels)
    if count_images(file, "auto", limits) > 1:
        warn(f"{file} holds several frames; only the first is read.")
    return as_float(AS_STORED.render(read_raw(file, "auto", limits, 0), file)).contiguous()


def as_float(pixels: Tensor) -> Tensor:
    """Pixels in 0..1, from either uint8 or float."""
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


def count_images(path: Path, plane: Plane, limits: Limits) -> int:
    """How many images begin in a file. A TIFF that only continues a sibling's has none."""
    if is_dicom(path):
        with _dicom.open_dicom(path, pixels=False) as file:
            return len(_page_groups(path, _dicom.count_frames(file), plane))
    if is_tiff(path):
        with open_tiff(path, limits) as tiff:
            if tiff.has_plain_values:
                return len(tiff.stills(plane))
    return len(_page_groups(path, _pillow.count_frames(path, limits), plane))


def read_raw(path: Path, plane: Plane, limits: Limits, number: int | None = None) -> RawImage:
    """One image of a file, in the file's own units.

    Args:
        path: The file.
        plane: What becomes of a stack.
        limits: The largest image that is read.
        number: Which of the file's images, from 0. With None it must hold exactly one.

    Returns:
        The image, with all its channels.
    """
    if is_dicom(path):
        with _dicom.open_dicom(path) as file:
            groups = _page_groups(path, _dicom.count_frames(file), plane)
            pages = groups[_only(path, len(groups), number)]
            return RawImage.maximum(_dicom.read_frame(path, file, page, limits) for page in pages)
    if is_tiff(path):
        with open_tiff(path, limits, keep_open=bool(number)) as tiff:
            if tiff.has_plain_values:
                frames = tiff.stills(plane)
                if not frames:
                    raise InputError(
                        f"{path} continues an image that begins in {tiff.first_file(plane).name}. "
                        "Give that file, which brings this one with it."
                    )
                frame = frames[_only(path, len(frames), number)]
                if len(frame) > 1:
                    note("Each z-stack is read as the maximum of its planes. --plane changes that.")
                return tiff.read(frame)
    paged = is_tiff(path) or path.suffix.lower() == ".gif"
    groups = _page_groups(path, _pillow.count_frames(path, limits) if paged else 1, plane)
    pages = groups[_only(path, len(groups), number)]
    return RawImage.maximum(_pillow.read_picture(path, limits, page) for page in pages)


def _page_groups(path: Path, count: int, plane: Plane) -> list[range]:
    """The pages of each image, in a file that does not say what its pages are."""
    if isinstance(plane, int) and count > 1:
        if plane > count:
            raise InputError(f"--plane: {path} has {count} planes, and no plane {plane}.")
        return [range(plane - 1, plane)]
    if plane == "max":
        return [range(count)]
    return [range(page, page + 1) for page in range(count)]


def _only(path: Path, count: int, number: int | None) -> int:
    if number is None and count > 1:
        raise InputError(
            f"{path} holds {count} times, positions or pages, where one image is needed. Choose "
            "with --plane max or --plane N, or save each in a file of its own."
        )
    if number is not None and number >= count:
        raise InputError(f"{path} holds {count} image(s), and no image {number + 1}.")
    return number or 0
