"""What a model of slots has to offer, and resizing its masks."""

import itertools
import math
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import Resize
from unbraid.shared.encoders import FeatureCache

# Masks are enlarged cell by cell for a photo of more pixels than this,
_LARGE_PHOTO = 1 << 20
# if each of their cells covers more than this many. Smaller cells would not repay the loop.
_LARGE_CELL = 32 * 32


class Objects(NamedTuple):
    """The slots of one image."""

    masks: Tensor
    """Soft masks over the whole view, `(K, h, w)`. A pruned slot's is zero."""
    slots: Tensor
    """`(K, D)`."""


class Cues(NamedTuple):
    """What a model knows of one photo besides its slots. All are on one grid `(h, w)`."""

    tokens: Tensor
    """`(D, h, w)`: what it grouped. Regions whose tokens are alike are merged."""
    saliency: Tensor
    """`(h, w)`: about 1 on objects, and -1 on the background."""
    descriptors: Tensor
    """`(C, h, w)`: their mean under a mask is the vector to search by."""
    features: Tensor
    """`(C, h, w)`: what it made the tokens from, for a baseline to cluster."""
    merge_cost: float
    """Regions are merged until the cheapest pair costs this."""
    draws: bool = False
    """Whether its slots can be drawn from. Segments then take their numbers and their vectors."""


@runtime_checkable
class Outliner(Protocol):
    """A model whose masks may follow the photo's edges, with one connected region in each."""

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues | None]:
        """What `find` gives. Without cues, its slots are exported as they are."""


class Finder(Protocol):
    """A model that divides one image at a time among its slots."""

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
    pixels = math.prod(size)
    if pixels > _LARGE_PHOTO and pixels > _LARGE_CELL * masks[0].numel():
        return _cell_by_cell(masks.float().cpu().numpy(), size).to(masks.device)
    labels = torch.zeros(size, dtype=torch.uint8, device=masks.device)
    best = torch.full(size, -torch.inf, device=masks.device)
    for slot, mask in enumerate(masks.float()):
        resized = functional.interpolate(mask[None, None], size, mode="bilinear")[0, 0]
        labels.masked_fill_(resized > best, slot)
        torch.maximum(best, resized, out=best)
    return labels


def _cell_by_cell(masks: NDArray[np.float32], size: tuple[int, ...]) -> Tensor:
    """`to_labels` for a large photo, one cell of the masks' grid at a time.

    A mask that another beats at all four corners of a cell cannot win inside it. Usually only one
    mask is left, and the cell is filled without interpolation.
    """
    masks = np.pad(masks, ((0, 0), (0, 1), (0, 1)), "edge")
    labels = np.empty(size, np.uint8)
    spans = [_spans(side - 1, pixels) for side, pixels in zip(masks.shape[1:], size, strict=True)]
    for (row, down, above), (column, across, left) in itertools.product(*spans):
        corners = masks[:, row : row + 2, column : column + 2]
        values = corners.reshape(-1, 4)
        leaders = values.argmax(0)
        beaten = (values[:, None] <= values[leaders]).all(2).any(1)
        beaten[leaders] = False
        first, *others = np.flatnonzero(~beaten).tolist()
        cell = labels[down, across]
        cell[:] = first
        if others:
            best, *rivals = above @ corners[[first, *others]] @ left.T
            for slot, rival in zip(others, rivals, strict=True):
                np.putmask(cell, rival > best, slot)
                np.maximum(best, rival, out=best)
    return torch.from_numpy(labels)


def _spans(values: int, pixels: int) -> list[tuple[int, slice, NDArray[np.float32]]]:
    """For each value of an axis, the pixels between it and the next, and their weights `(n, 2)`."""
    places = ((np.arange(pixels) + 0.5) * values / pixels - 0.5).clip(0)
    weights = np.stack([1 - places % 1, places % 1], 1).astype(np.float32)
    ends = itertools.pairwise(np.searchsorted(places, np.arange(values + 1)))
    return [(number, slice(*end), weights[slice(*end)]) for number, end in enumerate(ends)]
