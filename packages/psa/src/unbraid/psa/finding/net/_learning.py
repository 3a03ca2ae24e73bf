"""The net's targets, augmentation and losses, for pretraining and teaching alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unbraid.psa.finding.net._input import Exposure, net_input
from unbraid.psa.finding.net._layers import CELL, OFFSETS, Maps
from unbraid.psa.finding.scenes import draw_scene

# A crop of a photo has another mean and contrast than the whole, by about this much.
_LOG_GAIN_SPREAD = 0.35
_OFFSET_SPREAD = 0.4
# Added to an example's count of pairs, so that one with hardly any has little say.
_FEW_PAIRS = 2000
# Depth's cross-entropy varies less than the foreground's.
_DEPTH_WEIGHT = 2.0


class Example(NamedTuple):
    """A picture and its targets. In a batch, each field has a leading dimension B."""

    pixels: Tensor
    """The net's input, `(H, W, 4)`."""
    labels: Tensor
    """Each pixel's object, or 0, `(H, W)`."""
    depth: Tensor
    """What `depth_map` returns, `(H, W)`."""
    weight: Tensor
    """1 where the truth is known, and 0 where it is not, `(H, W)`."""


def depth_map(labels: NDArray[np.int32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Measure how deep each pixel lies in its object. The picture's edge is not an outline.

    Args:
        labels: Each pixel's object, or 0, `(H, W)`.

    Returns:
        The distance to the outline as a share of the object's inradius, `(H, W)`, and the
        inradius of each label in pixels, `(labels.max() + 1,)`.
    """
    interior = labels > 0
    same_as_below = labels[:-1] == labels[1:]
    same_as_right = labels[:, :-1] == labels[:, 1:]
    interior[:-1] &= same_as_below
    interior[1:] &= same_as_below
    interior[:, :-1] &= same_as_right
    interior[:, 1:] &= same_as_right
    distance = cv2.distanceTransform(interior.view(np.uint8), cv2.DIST_L2, 5).astype(np.float32)
    distance = np.minimum(distance, max(labels.shape)) + 0.5
    inradius = np.full(labels.max() + 1, 0.5, np.float32)
    np.maximum.at(inradius, labels.ravel(), distance.ravel())
    depth = distance / inradius[labels]
    depth[labels == 0] = 0
    return depth, inradius


def make_example(
    pixels: NDArray[np.float32], labels: NDArray[np.int32], known: NDArray[np.bool_] | None = None
) -> Example:
    """Pair the net's input `(H, W, 4)` with labels `(H, W)`, which hold where `known` is true."""
    depth, _ = depth_map(labels)
    weight = np.ones_like(depth) if known is None else known.astype(np.float32)
    return Example(*(torch.from_numpy(array) for array in (pixels, labels, depth, weight)))


def scene_example(rng: np.random.Generator) -> Example:
    """Generate a scene, as an example."""
    photo, labels = draw_scene(rng)
    return make_example(net_input(Exposure.of(photo).standardise(photo)), labels)


def augment(example: Example, rng: np.random.Generator, *, flip: bool, recolour: bool) -> Example:
    """Change a square example's contrast. `flip` mirrors and turns it, and `recolour` its hues."""
    fields = list(example)
    if flip:
        axes = [axis for axis in (0, 1) if rng.random() < 0.5]
        fields = [field.flip(axes) for field in fields]
        if rng.random() < 0.5:
            fields = [field.transpose(0, 1) for field in fields]

    gain = math.exp(rng.normal(0, _LOG_GAIN_SPREAD))
    mixing = np.diag([gain, gain, gain, 1.0])
    if recolour:
        angle = rng.uniform(0, 2 * math.pi)
        rotation = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        mixing[1:3, 1:3] = gain * np.array(rotation)
    offset = torch.tensor([rng.normal(0, _OFFSET_SPREAD), 0, 0, 0], dtype=torch.float32)
    pixels = fields[0] @ torch.from_numpy(mixing).float() + offset
    return Example(pixels, *fields[1:])


def stack(examples: Sequence[Example]) -> Example:
    """Make a batch of examples of one size."""
    return Example(*(torch.stack(field) for field in zip(*examples, strict=True)))


def map_losses(maps: Maps, batch: Example) -> dict[str, Tensor]:
    """Return the cross-entropies of the foreground, the depth and the affinities."""
    weight = F.avg_pool2d(batch.weight, CELL)
    known_cells = weight.sum().clamp(min=1)
    foreground = F.avg_pool2d((batch.labels > 0).float(), CELL)
    depth = F.avg_pool2d(batch.depth, CELL)

    def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
        total = F.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")
        return total / known_cells

    return {
        "foreground": cross_entropy(maps.foreground, foreground),
        "depth": _DEPTH_WEIGHT * cross_entropy(maps.depth, depth),
        "affinity": _affinity_loss(maps.affinity, batch.labels),
    }


def _affinity_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy over pairs of cells that are both in objects, averaged by example."""
    # Each cell's label is that of the diagonal through it, and 0 where that crosses an outline.
    first = labels[:, ::CELL, ::CELL]
    last = labels[:, CELL - 1 :: CELL, CELL - 1 :: CELL]
    here = torch.where(first == last, first, 0).float()
    height, width = here.shape[1:]
    reach = max(max(offset) for offset in OFFSETS)
    padded = F.pad(here, (reach, reach, 0, reach))
    there = torch.stack(
        [padded[:, dy : dy + height, reach + dx : reach + dx + width] for dy, dx in OFFSETS], dim=1
    )
    sign = torch.where(there == here[:, None], 1.0, -1.0)
    weight = there.sign() * here.sign()[:, None]
    weight /= weight.sum((1, 2, 3), keepdim=True) + _FEW_PAIRS
    # This is several times faster on a CPU than PyTorch's own binary cross-entropy.
    log_likelihood = torch.log(torch.sigmoid(sign * logits) + 1e-6)
    return -(weight * log_likelihood).sum() / len(labels)
