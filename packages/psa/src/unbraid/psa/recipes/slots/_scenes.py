"""New scenes, put together from the slots of training images."""

from collections.abc import Callable

import torch
from torch import Tensor

from unbraid.psa.layers._decoders import Decoded

_POOL, _TRIES = 256, 40
_STANDS_OUT, _LEAST_AREA = 0.15, 0.006  # from the median colour; as a share of the picture
_VISIBLE = 0.85  # of its own area, for each object of a scene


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
    slots = slots[torch.randperm(len(slots))[: max(_POOL, count)]]
    areas = torch.cat([_object_areas(decode(part)) for part in slots.split(32)])
    is_object = areas >= _LEAST_AREA
    objects, sizes = slots[is_object], areas[is_object]
    chosen = torch.arange(count) % len(slots)
    scenes, own = slots[chosen], areas[chosen] * is_object[chosen]
    for place in range(slots.shape[1]):
        waiting = own[:, place].nonzero()[:, 0]
        for _ in range(_TRIES):  # a place for which nothing fits keeps its own object
            if not len(waiting):
                break
            draws = torch.randint(len(objects), (len(waiting),))
            tried, wanted = scenes[waiting], own[waiting]
            tried[:, place], wanted[:, place] = objects[draws], sizes[draws]
            shown = torch.cat([_object_areas(decode(part)) for part in tried.split(32)])
            fits = (shown >= _VISIBLE * wanted).all(1)
            scenes[waiting[fits]], own[waiting[fits]] = tried[fits], wanted[fits]
            waiting = waiting[~fits]
    return scenes


def _object_areas(decoded: Decoded) -> Tensor:
    """The share of the picture `(B, K)` that each slot wins and paints unlike the ground."""
    assert decoded.masks is not None
    pixels, masks = decoded.reconstruction.flatten(2).cpu(), decoded.masks.flatten(2).cpu()
    stands_out = (pixels - pixels.median(2, keepdim=True).values).abs().amax(1) > _STANDS_OUT
    return ((masks == masks.amax(1, keepdim=True)) & stands_out[:, None]).float().mean(2)
