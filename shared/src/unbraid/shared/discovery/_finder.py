"""What a model that finds objects has to offer."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import Resize
from unbraid.shared.encoders import FeatureCache


class Objects(NamedTuple):
    """The slots of one image."""

    masks: Tensor
    """Soft masks over the whole view, `(K, h, w)`. A pruned slot's is zero."""
    slots: Tensor
    """`(K, D)`."""


class Finder(Protocol):
    """A model that finds objects in one image at a time."""

    @property
    def num_slots(self) -> int:
        """K."""

    @property
    def view(self) -> Resize:
        """How an image is resized for it."""

    @property
    def cache(self) -> FeatureCache:
        """What turns that view into its input."""

    def find(self, inputs: Tensor) -> Objects:
        """Find the objects in `inputs` `(C, h, w)`, the same way every time."""


def to_labels(masks: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize soft masks `(K, h, w)` bilinearly to `size`, and give each pixel to the strongest.

    One mask is resized at a time, since K copies of a large photo would be slow to allocate.
    """
    labels = torch.zeros(size, dtype=torch.uint8, device=masks.device)
    best = torch.full(size, -torch.inf, device=masks.device)
    for slot, mask in enumerate(masks.float()):
        resized = functional.interpolate(mask[None, None], size, mode="bilinear")[0, 0]
        labels.masked_fill_(resized > best, slot)
        torch.maximum(best, resized, out=best)
    return labels


def merge_targets(alike: Tensor, weight: Tensor) -> Tensor:
    """Who takes over whom: 1 at `[..., j, k]` if k is the heaviest slot of j's group.

    Groups are the slots that chains of `alike` `(..., K, K)` join. `weight` is `(..., K)`.
    """
    count = weight.shape[-1]
    itself = torch.eye(count, dtype=weight.dtype, device=weight.device)
    joined = torch.where(alike, 1, itself)
    for _ in range(count.bit_length()):
        joined = (joined @ joined).clamp_max(1)
    return itself[(joined * (weight[..., None, :] + 1)).argmax(-1)]
