"""From the objects that a user names, to a region and the slots that fill it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.coda.retouching._choosing import Mask, PhotoObjects, distance_from
from unbraid.shared.discovery import Choice, Editor
from unbraid.shared.errors import InputError, Limits

_MARGIN = 0.015  # of the longer side; it takes in the blur and the shadow at an object's edge
_HOLE_MARGINS = 1.5  # the hole reaches this many margins beyond a removed object
_FILL_SIDE = 1024  # a larger photo is filled at this size
_FILL_RADIUS = 3  # pixels around each filled one that it is inferred from


class RetouchPlan(NamedTuple):
    """One edit, before anything is drawn.

    Attributes:
        photo: uint8 `(H, W, 3)`.
        sketch: The same, with removed objects filled from around them and new ones pasted in.
        weight: `(H, W)`: 1 on the objects concerned, falling to 0 just beyond them.
        slots: The photo's and then any other's, `(2 K, C)`.
        keep: Those to draw from, `(2 K,)`.
        brought: `(H, W)`: 1 inside the objects that are brought in, falling to 0 at their rims.
    """

    photo: NDArray[np.uint8]
    sketch: NDArray[np.uint8]
    weight: NDArray[np.float32]
    slots: Tensor
    keep: Tensor
    brought: NDArray[np.float32]


def plan_retouch(
    model: Editor,
    image: Any,
    remove: Sequence[Choice],
    keep: Sequence[Choice],
    other: Any,
    bring: Sequence[Choice],
    limits: Limits,
) -> RetouchPlan:
    """Find the regions, and make a rough version of the edit for the model to draw over."""
    if not (remove or keep or bring):
        raise InputError("Choose objects with --remove, --keep or --bring. `edit` shows the slots.")
    own = PhotoObjects(model, image, limits)
    objects = own.objects
    gone = (objects & ~own.named("--keep", keep)) if keep else own.named("--remove", remove)
    margin = max(round(_MARGIN * max(gone.shape)), 1)
    height, width = gone.shape
    # On a plain ground the outlines are exact. In a photo, a neighbour's rim may be the object's.
    spared = (objects & ~gone) if own.plain_ground or keep else np.zeros_like(gone)
    hole = (distance_from(gone) <= _HOLE_MARGINS * margin) & ~spared
    sketch = filled(own.photo, hole, spared)
    changed = hole
    slots = torch.cat([own.slots, torch.zeros_like(own.slots)])
    kept = torch.cat([own.visible & ~own.slots_in(gone), torch.zeros_like(own.visible)])
    brought = np.zeros(gone.shape, np.float32)
    if other is not None:
        donor = PhotoObjects(model, other, limits)
        new = donor.named("--bring", bring)
        slots[len(own.slots) :] = donor.slots
        kept[len(own.slots) :] = donor.slots_in(new)
        shown = functional.interpolate(torch.from_numpy(new)[None, None].float(), gone.shape)[0, 0]
        pixels = cv2.resize(donor.photo, (width, height), interpolation=cv2.INTER_AREA)
        sketch = np.where(shown[..., None] > 0, pixels, sketch)
        changed = hole | (shown > 0).numpy()
        brought = (distance_from((shown == 0).numpy()) / margin).clip(max=1)
    weight = (1 - distance_from(changed) / (margin + 1)).clip(0).astype(np.float32)
    weight[spared & ~changed] = 0
    return RetouchPlan(own.photo, sketch.astype(np.uint8), weight, slots, kept, brought)


def filled(photo: NDArray[np.uint8], hole: Mask, avoided: Mask) -> NDArray[np.uint8]:
    """`(H, W, 3)` with `hole` inpainted, from the pixels that are not `avoided`."""
    if not hole.any():
        return photo
    unknown = hole if (hole | avoided).all() else hole | avoided
    longest = max(*hole.shape, _FILL_SIDE)
    size = [max(side * _FILL_SIDE // longest, 1) for side in hole.shape[::-1]]
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    lost = cv2.resize(unknown.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    guess = cv2.inpaint(small, (lost > 0).view(np.uint8), _FILL_RADIUS, cv2.INPAINT_NS)
    return np.where(hole[..., None], cv2.resize(guess, hole.shape[::-1]), photo)
