"""New scenes, put together from the slots of training images."""

from collections.abc import Callable

import torch
from torch import Tensor

from unbraid.psa.layers._decoders import Decoded

_SOURCE_SCENES = 256  # that lend their objects
_TRIES = 40  # to find an object that fits a place
_DECODED_AT_ONCE = 32
_LEAST_CONTRAST = 0.15  # of an object's pixel, from the picture's median colour
_LEAST_AREA = 0.006  # of an object, as a share of the picture
_LEAST_VISIBLE = 0.85  # of its own area, for each object of a new scene


def compose(slots: Tensor, decode: Callable[[Tensor], Decoded], count: int) -> Tensor:
    """Keep a training scene's ground and its number of objects, and take each object from another.

    Independent draws from the aggregate posterior are mostly ground, since they go by area, and
    the objects among them hide each other.

    Args:
        slots: Those of training images, `(M, K, D)`.
        decode: Draws `(B, K, D)`, with masks.
        count: How many scenes.

    Returns:
        `(count, K, D)`.
    """

    def visible_areas(scenes: Tensor) -> Tensor:
        return torch.cat([_object_areas(decode(part)) for part in scenes.split(_DECODED_AT_ONCE)])

    slots = slots[torch.randperm(len(slots))[: max(_SOURCE_SCENES, count)]]
    areas = visible_areas(slots)
    is_object = areas >= _LEAST_AREA
    objects = slots[is_object]
    object_areas = areas[is_object]

    templates = torch.arange(count) % len(slots)
    scenes = slots[templates]
    full_areas = areas.where(is_object, 0)[templates]  # of each scene's objects, if none is hidden
    for place in range(slots.shape[1]):
        waiting = full_areas[:, place].nonzero()[:, 0]
        for _ in range(_TRIES):  # a place for which nothing fits keeps its own object
            if not len(waiting):
                break
            draws = torch.randint(len(objects), (len(waiting),))
            candidates = scenes[waiting]
            candidates[:, place] = objects[draws]
            candidate_areas = full_areas[waiting]
            candidate_areas[:, place] = object_areas[draws]
            fits = (visible_areas(candidates) >= _LEAST_VISIBLE * candidate_areas).all(1)
            scenes[waiting[fits]] = candidates[fits]
            full_areas[waiting[fits]] = candidate_areas[fits]
            waiting = waiting[~fits]
    return scenes


def _object_areas(decoded: Decoded) -> Tensor:
    """The share of the picture `(B, K)` that each slot wins and paints unlike the ground."""
    assert decoded.masks is not None
    pixels = decoded.reconstruction.flatten(2).cpu()
    masks = decoded.masks.flatten(2).cpu()
    ground = pixels.median(2, keepdim=True).values
    stands_out = (pixels - ground).abs().amax(1) > _LEAST_CONTRAST
    wins = masks == masks.amax(1, keepdim=True)
    return (wins & stands_out[:, None]).float().mean(2)
