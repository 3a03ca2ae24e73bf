"""Drawing a region anew, and pasting it back."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from unbraid.coda.layers._denoiser import Known
from unbraid.coda.tools.retouching._plan import RetouchPlan, filled
from unbraid.shared.data import Resize
from unbraid.shared.errors import InputError, warn
from unbraid.shared.storage import atomic

STRENGTH = 0.3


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


def carry_out(model: Any, plans: Sequence[RetouchPlan], strength: float) -> Iterator[Retouched]:
    """Add noise to each sketch's latents and draw from there, holding all outside the region."""
    if not 0 < strength <= 1:
        raise InputError(f"--strength cannot be {strength}: it should be above 0, and at most 1.")
    _, autoencoder, size, shape = model.decoder
    view = Resize(size, size)
    for first in range(0, len(plans), model.batch_size):
        some = plans[first : first + model.batch_size]
        sketches = torch.stack([view(torch.from_numpy(p.sketch).movedim(-1, 0)) for p in some])
        latents = autoencoder.moments(sketches).chunk(2, 1)[0]
        weights = [torch.from_numpy(plan.weight)[None] for plan in some]
        free = torch.stack([functional.adaptive_max_pool2d(w, shape[1:]) for w in weights])
        slots, keep = (torch.stack([getattr(p, n) for p in some]) for n in ("slots", "keep"))
        drawn = model.generate(slots, keep, known=Known(latents, free.to(latents), strength))
        for plan, new, old in zip(some, drawn, sketches, strict=True):
            pictures = (255 * picture.movedim(0, -1).numpy() for picture in (new, old))
            yield _pasted(plan, strength, *pictures)


def _pasted(
    plan: RetouchPlan, strength: float, drawn: NDArray[Any], sketch: NDArray[Any]
) -> Retouched:
    """The VAE shifts colours a little. What it did around the region is undone inside it too."""
    near = cv2.resize(plan.weight, drawn.shape[1::-1], interpolation=cv2.INTER_AREA) > 0
    drawn = drawn + filled(np.ascontiguousarray(sketch - drawn), near)
    height, width = plan.weight.shape
    region, result = plan.weight > 0, plan.photo.copy()
    whole = cv2.resize(
        drawn.clip(0, 255).round().astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
    )
    weight = plan.weight[region][:, None]
    own = (1 - strength) * plan.brought[region][:, None]  # a slot holds little of an object's look
    inside = own * plan.sketch[region] + (1 - own) * whole[region]
    result[region] = (weight * inside + (1 - weight) * result[region]).round()
    return Retouched(Image.fromarray(result), region)
