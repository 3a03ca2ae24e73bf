"""Drawing a region anew, and pasting it back."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from unbraid.coda.config import CODAConfig
from unbraid.coda.layers._denoiser import Known
from unbraid.coda.pretrained.miniature import is_miniature
from unbraid.coda.pretrained.pipeline import Decoder
from unbraid.coda.retouching._plan import RetouchPlan
from unbraid.shared.data import Resize
from unbraid.shared.errors import InputError, warn
from unbraid.shared.storage import atomic

# The share of the noise schedule through which a region is drawn again.
_BLEND_STRENGTH = 0.3  # a pasted object is only blended in
_REDRAW_STRENGTH = 0.9  # a smooth fill has to be drawn anew


class Retouched(NamedTuple):
    """A photo after `retouch`.

    Attributes:
        picture: At the photo's own size.
        region: Boolean `(H, W)`. Every pixel outside it is the photo's.
    """

    picture: Image.Image
    region: NDArray[np.bool_]

    def save(self, path: Path) -> None:
        """Write the picture.

        Args:
            path: Its suffix gives the format.
        """
        if path.suffix.lower() in (".jpg", ".jpeg"):
            warn(f"{path.name}: JPEG changes every pixel a little. A .png keeps them exact.")
        with atomic(path) as scratch:
            self.picture.save(scratch, quality=95, lossless=True)


class Painter(Protocol):
    """The part of a trained model that draws."""

    config: CODAConfig

    @property
    def decoder(self) -> Decoder:
        """The U-Net and the VAE."""

    @property
    def batch_size(self) -> int:
        """How many pictures are drawn at once."""

    def drawn_size(self, shape: Sequence[int]) -> tuple[int, int]:
        """The size at which a photo of `(H, W)` is drawn."""

    def generate(
        self, slots: Tensor, keep: Tensor, *, known: Known, size: tuple[int, int]
    ) -> Tensor:
        """Draw pictures `(B, 3, H, W)` from slots."""


def carry_out(
    model: Painter, plans: Sequence[RetouchPlan], strength: float | None
) -> Iterator[Retouched]:
    """Draw each plan's region anew from its sketch, and paste it into the photo.

    Args:
        model: A trained model.
        plans: Edits of photos that all have one size.
        strength: As for `retouch`.

    Yields:
        The photo of each plan, in order.
    """
    if strength is not None and not 0 < strength <= 1:
        raise InputError(f"--strength cannot be {strength}: it should be above 0, and at most 1.")
    paste_strength = strength or _BLEND_STRENGTH
    fill_strength = strength or _REDRAW_STRENGTH
    if is_miniature(model.config.pipeline):  # it draws a plain ground worse than the fill does
        fill_strength = paste_strength
    for first in range(0, len(plans), model.batch_size):
        batch = plans[first : first + model.batch_size]
        yield from _draw_batch(model, batch, paste_strength, fill_strength)


def _draw_batch(
    model: Painter, plans: Sequence[RetouchPlan], paste_strength: float, fill_strength: float
) -> Iterator[Retouched]:
    size = model.drawn_size(plans[0].weight.shape)
    resize = Resize(*size)
    sketches = torch.stack([resize(torch.from_numpy(p.sketch).movedim(-1, 0)) for p in plans])
    latents = model.decoder.autoencoder.moments(sketches).chunk(2, 1)[0]

    # A cell of the latent may change if any of its pixels may.
    maps = [torch.from_numpy(np.stack([plan.weight, plan.brought])) for plan in plans]
    cells = torch.stack([functional.adaptive_max_pool2d(m, latents.shape[2:]) for m in maps])
    free, brought = cells.to(latents).chunk(2, 1)
    strengths = torch.where(brought > 0, paste_strength, fill_strength).where(free > 0, 0)

    slots = torch.stack([plan.slots for plan in plans])
    keep = torch.stack([plan.keep for plan in plans])
    pictures = model.generate(slots, keep, known=Known(latents, free, strengths), size=size)
    holes = cells[:, 0] > 0
    for plan, picture, sketch, hole in zip(plans, pictures, sketches, holes, strict=True):
        drawn = 255 * picture.movedim(0, -1).numpy()
        error = 255 * sketch.movedim(0, -1).numpy() - drawn
        yield _pasted(plan, paste_strength, drawn + _colour_shift(error, hole.numpy()))


def _colour_shift(error: NDArray[Any], hole: NDArray[np.bool_]) -> NDArray[Any]:
    """The VAE's shift of colour `(H, W, 3)`: measured around the hole, and inpainted inside it."""
    coarse = cv2.resize(error, hole.shape[::-1], interpolation=cv2.INTER_AREA)
    coarse[hole] = 0
    planes = [
        cv2.inpaint(plane, hole.view(np.uint8), 3, cv2.INPAINT_NS) for plane in cv2.split(coarse)
    ]
    return np.asarray(cv2.resize(cv2.merge(planes), error.shape[1::-1]))


def _pasted(plan: RetouchPlan, strength: float, drawn: NDArray[Any]) -> Retouched:
    """Blend a drawn picture, of any size, into the plan's region of the photo."""
    height, width = plan.weight.shape
    region = plan.weight > 0
    drawn = drawn.clip(0, 255).round().astype(np.uint8)
    drawn = cv2.resize(drawn, (width, height), interpolation=cv2.INTER_CUBIC)
    # A slot holds little of an object's look, so a pasted object keeps most of its own pixels.
    pasted_share = (1 - strength) * plan.brought[region][:, None]
    inside = pasted_share * plan.sketch[region] + (1 - pasted_share) * drawn[region]
    weight = plan.weight[region][:, None]
    result = plan.photo.copy()
    result[region] = (weight * inside + (1 - weight) * result[region]).round()
    return Retouched(Image.fromarray(result), region)
