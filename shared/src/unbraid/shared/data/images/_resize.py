"""How an image is brought to the size that a model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data.images._reading import as_float

_WIDEST = 2.0  # the ratio of the sides beyond which a view's area stops growing


def centre_square(image: Tensor, share: float = 1.0) -> Tensor:
    """The centred square of `(..., H, W)` whose side is that share of the shorter one."""
    height, width = image.shape[-2:]
    side = max(round(share * min(height, width)), 1)
    top = (height - side) // 2
    left = (width - side) // 2
    return image[..., top : top + side, left : left + side]


def as_bytes(pixels: Tensor) -> Tensor:
    """uint8 pixels, from either uint8 or float in 0..1."""
    return pixels if pixels.dtype == torch.uint8 else (255 * pixels).round().byte()


@dataclass(frozen=True)
class Resize:
    """The whole frame, or its centre square, resized to `height` by `width` and maybe mirrored."""

    height: int
    width: int
    crop: bool = False
    flip: bool = False

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 or float `(C, H, W)` to float `(C, height, width)` in 0..1."""
        if self.crop:
            pixels = centre_square(pixels)
        size = self.height, self.width
        if pixels.shape[1:] != size:
            pixels = functional.interpolate(pixels[None], size, mode="bicubic", antialias=True)[0]
            if pixels.dtype != torch.uint8:
                pixels = pixels.clamp(0, 1)
        return as_float(pixels.flip(-1) if self.flip else pixels)


@dataclass(frozen=True)
class BilinearResize(Resize):
    """The same in two bilinear steps, as CODA's authors do it: Pillow's to `via`, then torch's.

    Attributes:
        via: The shorter side in between.
    """

    via: int = 512

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 or float `(3, H, W)` to float `(3, height, width)` in 0..1."""
        picture = Image.fromarray(as_bytes(pixels).permute(1, 2, 0).contiguous().numpy())
        size = self.height, self.width
        kept_height, kept_width = (self.via * side // min(size) for side in size)
        if self.crop:
            width, height = (int(self.via * side / min(picture.size)) for side in picture.size)
        else:
            width = kept_width
            height = kept_height
        between = np.array(picture.resize((width, height), Image.Resampling.BILINEAR))

        top = round((height - kept_height) / 2)
        left = round((width - kept_width) / 2)
        kept = between[top : top + kept_height, left : left + kept_width]
        values = as_float(torch.from_numpy(kept).permute(2, 0, 1))
        values = functional.interpolate(values[None], size, mode="bilinear", antialias=True)[0]
        return values.flip(-1) if self.flip else values


@dataclass(frozen=True)
class Unsquashed(Resize):
    """The whole frame in its own proportions, for a model that has seen only centre squares.

    The shorter side becomes `height`, as the square's does. Past 2:1 the area stays as it is there.

    Attributes:
        multiple: Both sides are rounded to this.
        bilinear: Resize as `BilinearResize` does.
    """

    multiple: int = 1
    bilinear: bool = False

    def size_for(self, shape: Sequence[int]) -> tuple[int, int]:
        """What a photo of `(H, W)` is resized to."""
        scale = self.height * min(1 / min(shape), math.sqrt(_WIDEST / math.prod(shape)))
        height, width = (max(round(s * scale / self.multiple), 1) * self.multiple for s in shape)
        return height, width

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 or float `(3, H, W)` to float `(3, h, w)` in 0..1."""
        kind = BilinearResize if self.bilinear else Resize
        return kind(*self.size_for(pixels.shape[1:]), flip=self.flip)(pixels)


@dataclass(frozen=True)
class EvaluationCrop(BilinearResize):
    """The centre square as CODA's authors cut it to evaluate, which is by OpenCV's resizing."""

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 or float `(3, H, W)` to float `(3, height, width)` in 0..1."""
        square = self.framed(as_bytes(pixels).permute(1, 2, 0), cv2.INTER_LINEAR)
        return super().__call__(square.permute(2, 0, 1))

    def framed(self, values: Tensor, interpolation: int = cv2.INTER_NEAREST) -> Tensor:
        """That square of a mask `(H, W)`, or of pixels `(H, W, 3)`, at the side `via`."""
        height, width = (round(s * self.via / min(values.shape[:2])) for s in values.shape[:2])
        array = (values.float() if values.ndim == 2 else values).contiguous().numpy()
        resized = torch.from_numpy(cv2.resize(array, (width, height), interpolation=interpolation))
        top = (height - self.via) // 2
        left = (width - self.via) // 2
        return resized[top : top + self.via, left : left + self.via].to(values.dtype)


def cropped(view: Resize) -> Resize:
    """The view under CODA's protocol, which scores the centre square."""
    bilinear = view.bilinear if isinstance(view, Unsquashed) else isinstance(view, BilinearResize)
    kind = EvaluationCrop if bilinear else Resize
    return kind(view.height, view.width, crop=True)
