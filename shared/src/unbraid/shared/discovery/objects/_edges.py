"""Making coarse masks follow the edges of their photo."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from unbraid.shared.discovery._finder import to_labels
from unbraid.shared.discovery.objects._photo import as_photo

Labels = NDArray[np.uint8]

# Masks are spread on about this many pixels, squared.
_SIDE = 96
# Each pixel is linked to its eight neighbours at these distances, so that masks cross a texture.
_DILATIONS = (1, 3, 6)
_ROUNDS = 3
# The difference of colour, in CIELAB units, over which a link weakens by a factor of e.
_COLOUR_SCALE = 4.0
# Outlines are smoothed at no more than this side,
_SMOOTH_SIDE = 640
# and moved onto edges at no more than this many pixels, which bounds the time for a large photo.
_MOST_SHARP = 4_200_000
# How far that last step may move an outline, in the pixels that masks are spread on.
_BAND = 0.6


class Edges:
    """One photo, as links between nearby pixels that are strong where their colours are alike.

    Args:
        pixels: `(3, H, W)`, as uint8 or as float in 0..1.

    Attributes:
        photo: uint8 `(H, W, 3)`.
        sharp: The same, reduced by a whole factor if it has over 4 megapixels.
        size: `(h, w)` of the smaller copy that the links join.
    """

    def __init__(self, pixels: Tensor) -> None:
        self.photo = as_photo(pixels)
        self.size = _at_most(self.photo.shape[:2], _SIDE)
        times = math.ceil(math.sqrt(pixels[0].numel() / _MOST_SHARP))
        sharp = [math.ceil(side / times) for side in self.photo.shape[1::-1]]
        self.sharp = cv2.resize(self.photo, sharp, interpolation=cv2.INTER_AREA)
        small = cv2.resize(self.sharp, self.size[::-1], interpolation=cv2.INTER_AREA)
        self._links = _links(cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab))

    def spread(self, masks: Tensor) -> Labels:
        """Let soft masks `(K, ·, ·)` flow along the links. Gives the strongest, `(h, w)`."""
        resized = functional.interpolate(masks[None].float().cpu(), self.size, mode="bilinear")
        shares = resized[0].flatten(1).T.contiguous().numpy()
        for _ in range(_ROUNDS):
            shares = self._links @ shares
        labels: Labels = shares.argmax(1).reshape(self.size).astype(np.uint8)
        return labels

    def enlarge(self, labels: Labels) -> Labels:
        """From `(h, w)` to the photo's own size, with each outline on the strongest edge nearby."""
        height, width = self.sharp.shape[:2]
        if (height, width) == self.size:
            return labels
        size = _at_most((height, width), _SMOOTH_SIDE)
        members = torch.from_numpy(labels == np.arange(labels.max() + 1)[:, None, None]).float()
        blurred = functional.avg_pool2d(members, 3, 1, 1, count_include_pad=False)
        smooth = to_labels(blurred + 0.2 * members, size).numpy()

        reach = 2 * max(round(_BAND * size[0] / self.size[0]), 1) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
        sure = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, disc) == 0
        sure |= ~np.isin(smooth, np.unique(smooth[sure]))  # too thin to have an inside
        seeds = cv2.resize(
            np.where(sure, smooth + 1, 0), (width, height), interpolation=cv2.INTER_NEAREST_EXACT
        )
        # The watershed gives up its outermost pixels, and marks the lines between basins with -1.
        padded_photo = cv2.copyMakeBorder(self.sharp, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        padded_seeds = cv2.copyMakeBorder(seeds, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        basins = cv2.watershed(padded_photo, padded_seeds.astype(np.int32))[1:-1, 1:-1]
        found = basins.clip(0).astype(np.uint8)
        while not found.all():
            np.copyto(found, cv2.dilate(found, np.ones((3, 3), np.uint8)), where=found == 0)
        found = _smoothed(found) - np.uint8(1)
        whole = cv2.resize(found, self.photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return np.asarray(whole, np.uint8)


def _smoothed(labels: Labels) -> Labels:
    """A median filter takes the teeth off outlines. It is not trusted where three labels meet."""
    disc = np.ones((5, 5), np.uint8)
    median = cv2.medianBlur(labels, len(disc))
    known = (median == cv2.erode(labels, disc)) | (median == cv2.dilate(labels, disc))
    return np.where(known, median, labels)


def _at_most(size: tuple[int, ...], side: int) -> tuple[int, int]:
    """The same proportions, with no more than `side` squared pixels."""
    scale = min(side / math.sqrt(size[0] * size[1]), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _links(lab: NDArray[np.generic]) -> sparse.csr_array:
    """A row for each pixel of `(h, w, 3)`, with the softmax of its likeness to its neighbours."""
    height, width = lab.shape[:2]
    scale = math.sqrt(height * width) / _SIDE
    reaches = sorted({max(round(dilation * scale), 1) for dilation in _DILATIONS})
    steps = [(r * y, r * x) for r in reaches for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
    down, right = torch.tensor(steps).T
    rows = (torch.arange(height)[:, None, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width)[:, None] + right).clamp(0, width - 1)
    others = (rows * width + columns).flatten(0, 1)
    colours = torch.from_numpy(lab).view(-1, 3).T.contiguous()
    squared = torch.zeros(others.shape)
    for channel in colours:
        squared += (channel[others] - channel[:, None]).square()
    weights = torch.softmax(-squared.sqrt() / _COLOUR_SCALE, 1)
    starts = np.arange(len(others) + 1) * len(steps)
    entries = weights.flatten().numpy(), others.flatten().numpy(), starts
    return sparse.csr_array(entries, shape=(len(others), len(others)))
