"""Tensors as pictures."""

import colorsys
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.storage import atomic

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")

_LEAST_SIDE = 128  # pixels to which the small pictures of a sheet are enlarged
_LEAST_OUTLINED = 96  # on a picture with a shorter side, outlines would hide it
_PIXELS_PER_LINE_WIDTH = 400
# Okabe and Ito's colours come first, since they stay apart under colour blindness.
_FIRST = "0072b2 e69f00 009e73 d55e00 cc79a7 56b4e9 f0e442 8c564b 7b3fbf 999999"
_COLOURS = np.array(
    [list(bytes.fromhex(code)) for code in _FIRST.split()]
    + [[255 * c for c in colorsys.hsv_to_rgb(i * 0.618 % 1, 0.7, 0.9)] for i in range(246)]
).astype(np.uint8)


def to_picture(pixels: Tensor) -> Image.Image:
    """From uint8, or float in 0..1, `(3, H, W)`."""
    if pixels.is_floating_point():
        pixels = (pixels.detach().float().clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).contiguous().cpu().numpy())


def write_sheet(path: Path, pictures: Tensor) -> None:
    """Write `(N, 3, H, W)` in 0..1 as one picture of about √N rows, enlarged if they are small."""
    from torchvision.utils import make_grid  # it takes a second to import

    sheet = to_picture(make_grid(pictures, math.ceil(len(pictures) ** 0.5), 1, pad_value=1))
    times = max(_LEAST_SIDE // max(pictures.shape[2:]), 1)
    with atomic(path) as scratch:
        size = times * sheet.width, times * sheet.height
        sheet.resize(size, Image.Resampling.NEAREST).save(scratch, quality=95)


def paint_labels(
    labels: Tensor, over: Image.Image | None = None, *, blank: Tensor | None = None
) -> Image.Image:
    """Give each label of `(H, W)` a colour, and the pixels in `blank` black.

    With `over`, tint that picture instead, and outline the segments.
    """
    index = labels.byte().cpu().numpy()
    dark = None if blank is None else blank.cpu().numpy()
    if over is None:
        return Image.fromarray(_coloured(index, dark))
    return Image.fromarray(tinted(index, np.asarray(over), dark))


def _coloured(labels: NDArray[np.uint8], blank: NDArray[np.bool_] | None) -> NDArray[Any]:
    colours = cv2.applyColorMap(np.ascontiguousarray(labels), _COLOURS[:, None])
    if blank is not None:
        colours[blank] = 0
    return colours


def tinted(
    labels: NDArray[np.uint8], photo: NDArray[np.uint8], blank: NDArray[np.bool_] | None = None
) -> NDArray[np.uint8]:
    """What `paint_labels` makes of a `photo` `(H, W, 3)`."""
    result = _coloured(labels, blank)
    cv2.addWeighted(result, 0.5, photo, 0.5, 0, result)
    if min(labels.shape) >= _LEAST_OUTLINED:
        width = max(min(labels.shape) // _PIXELS_PER_LINE_WIDTH, 1)
        edges = np.zeros(labels.shape, bool)
        np.not_equal(labels[width:], labels[:-width], out=edges[width:])
        edges[:, width:] |= labels[:, width:] != labels[:, :-width]
        result.reshape(-1, 3)[np.flatnonzero(edges)] = 255
    return result


def write_jpeg(path: Path, pixels: NDArray[np.uint8], quality: int) -> None:
    """Write `(H, W, 3)`, straight from the array."""
    from imagecodecs import jpeg8_encode

    path.write_bytes(jpeg8_encode(np.ascontiguousarray(pixels), quality, optimize=False))


def label_colours(count: int) -> np.typing.NDArray[np.uint8]:
    """The colours that `paint_labels` gives to the first labels, `(count, 3)`."""
    return _COLOURS[np.arange(count) % len(_COLOURS)]
