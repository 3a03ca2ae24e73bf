"""From the objects that a user names, to a region and the slots that fill it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.tools.retouching._cues import cues
from unbraid.shared.discovery import Choice, Editor, Objects, Parse, SlottedPhoto, choice_numbers
from unbraid.shared.errors import InputError, Limits

Mask = NDArray[np.bool_]

_MARGIN = 0.015  # of the longer side; it takes in the blur and the shadow at an object's edge
_MOST, _ALIKE = 32, 0.9
_SLOTS_SHARE = 0.15  # of a slot's pixels in a region, from which it holds what is there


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


class _Objects(SlottedPhoto):
    """A photo's connected objects, whatever slots they fall into."""

    def __init__(self, model: Editor, source: Any, limits: Limits) -> None:
        super().__init__(model, source, limits)
        assert isinstance(model.model, SlotDiffusion)
        own = cues(model.model, self.inputs.to(self.slots.device))
        found = self.found
        if model.cache.backbone is None:  # a slot's halo would join an object to its neighbour
            masks = functional.interpolate(found.masks[None], own.saliency.shape, mode="bilinear")
            ground = (own.saliency < 0).float()[None]
            found = Objects(torch.cat([masks[0] * (1 - ground), ground]), torch.empty(_MOST, 0))
        parse = Parse(model, self.inputs, self.pixels, (found, own))
        self.photo, self.segments, self.tokens = parse.edges.photo, parse.segments, own.tokens

    def named(self, flag: str, choices: Sequence[Choice]) -> Mask:
        """The object at each pixel, and those that lie mostly in each slot."""
        labels, picked, grown = self.segments.labels, [], np.zeros(self.labels.shape, bool)
        for choice in choices:
            slot = self.chosen(flag, [choice])[self.labels.long()]
            match choice_numbers(flag, choice):
                case [x, y] if not self.segments.objects[int(labels[y, x])]:
                    grown |= self._grown(x, y)
                case [x, y]:
                    picked.append(int(labels[y, x]))
                case _:
                    areas = labels.flatten().bincount()
                    shares = labels[slot].bincount(minlength=len(areas)) / areas.clamp_min(1)
                    picked += ((shares > 0.5) | (shares == shares.max())).nonzero()[:, 0].tolist()
        return np.isin(labels.numpy(), picked) | grown

    def _grown(self, x: int, y: int) -> Mask:
        """What was taken for background around a pixel, as far as it is like that pixel."""
        tokens, (height, width) = functional.normalize(self.tokens, dim=0), self.labels.shape
        own = tokens[:, y * tokens.shape[1] // height, x * tokens.shape[2] // width]
        likeness = (tokens.movedim(0, -1) @ own).cpu().numpy()
        alike = cv2.resize(likeness, (width, height)) > _ALIKE
        alike &= (self.segments.labels == self.segments.labels[y, x]).numpy()
        alike[y, x] = True
        parts = cv2.connectedComponents(alike.view(np.uint8))[1]
        return np.asarray(parts == parts[y, x])

    def slots_in(self, region: Mask) -> Tensor:
        """`(K,)`: those that hold what is there."""
        inside, areas = (
            labels.bincount(minlength=len(self.slots))
            for labels in (self.labels[torch.from_numpy(region)], self.labels.flatten())
        )
        shares = inside / areas.clamp_min(1)
        return (shares >= min(_SLOTS_SHARE, float(shares.max()))) & (inside > 0)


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
    own = _Objects(model, image, limits)
    objects = own.segments.objects[own.segments.labels.long()].numpy()
    gone = objects & ~own.named("--keep", keep) if keep else own.named("--remove", remove)
    margin, (height, width) = max(round(_MARGIN * max(gone.shape)), 1), gone.shape
    hole = gone | ((_distance(gone) <= 1.5 * margin) & ~objects)
    sketch, changed = filled(own.photo, hole, objects & ~hole), hole
    slots = torch.cat([own.slots, torch.zeros_like(own.slots)])
    kept = torch.cat([own.visible & ~own.slots_in(gone), torch.zeros_like(own.visible)])
    brought = np.zeros(gone.shape, np.float32)
    if other is not None:
        donor = _Objects(model, other, limits)
        new = donor.named("--bring", bring)
        slots[len(own.slots) :], kept[len(own.slots) :] = donor.slots, donor.slots_in(new)
        shown = functional.interpolate(torch.from_numpy(new)[None, None].float(), gone.shape)[0, 0]
        pixels = cv2.resize(donor.photo, (width, height), interpolation=cv2.INTER_AREA)
        sketch, changed = np.where(shown[..., None] > 0, pixels, sketch), hole | (shown > 0).numpy()
        brought = (_distance((shown == 0).numpy()) / margin).clip(max=1)
    weight = (1 - _distance(changed) / (margin + 1)).clip(0).astype(np.float32)
    weight[objects & ~changed] = 0
    return RetouchPlan(own.photo, sketch.astype(np.uint8), weight, slots, kept, brought)


def filled(values: NDArray[Any], hole: Mask, avoided: Mask | None = None) -> NDArray[Any]:
    """`(H, W, 3)` with a smooth guess in `hole`, from the pixels that are not `avoided`."""
    known = ~hole if avoided is None or (hole | avoided).all() else ~(hole | avoided)
    if not (hole.any() and known.any()):
        return values
    weights = torch.from_numpy(known)[None, None].float()
    pyramid = [torch.cat([torch.from_numpy(values).movedim(-1, 0)[None] * weights, weights], 1)]
    while max(pyramid[-1].shape[2:]) > 1:
        halved = [(side + 1) // 2 for side in pyramid[-1].shape[2:]]
        pyramid.append(functional.adaptive_avg_pool2d(pyramid[-1], (halved[0], halved[1])))
    guess = pyramid[-1][:, :3] / pyramid[-1][:, 3:]
    for level in pyramid[-2::-1]:
        coarse = functional.interpolate(guess, level.shape[2:], mode="bilinear")
        guess = level[:, :3] + (1 - level[:, 3:]) * coarse
    smooth = guess[0].movedim(0, -1).numpy()
    smooth = smooth.round() if values.dtype == np.uint8 else smooth
    return np.where(hole[..., None], smooth, values).astype(values.dtype)


def _distance(region: Mask) -> NDArray[Any]:
    """Of each pixel from the region."""
    return np.asarray(cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 3))
