"""Reading a photo with the net, at one scale and in tiles."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from unbraid.psa.finding._decoding import Floats, Regions
from unbraid.psa.finding.net import CELL, STRIDE, Exposure, ObjectNet, Samples, net_input
from unbraid.shared.discovery import Instance, Photo

# The most pixels a side that the net reads at once. Its features then take about 100 MB.
_TILE = 1024
# Tiles reach this many of the net's pixels into each other. A larger object that a tile cuts is
# found at a coarser scale.
_MARGIN = 48
# A photo is converted to floats this many rows at a time, which fit in the processor's cache.
_STRIP = 32
# An object's area over its squared inradius is π for a disc. Up to the first of these values it
# is compact, and from the second it is long.
_COMPACT_AND_LONG = (10, 22)


class Box(NamedTuple):
    """A part of a photo, in its own pixels."""

    left: float
    top: float
    right: float
    bottom: float

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x < self.right and self.top <= y < self.bottom


class Pyramid:
    """A photo's values in the file's own units, which can be cut out at any scale.

    Attributes:
        size: The photo's height and width.
        whole: Its box.
        exposure: Its range of values.
    """

    def __init__(self, values: Samples) -> None:
        self.size = values.shape[:2]
        self.whole = Box(0, 0, self.size[1], self.size[0])
        self.exposure = Exposure.of(values)
        self._values = values
        self._copies = {1.0: values}
        self._details: dict[float, Floats] = {}

    @classmethod
    def of(cls, photo: Photo) -> "Pyramid":
        """From a photo's chosen channels. Several stains are first mixed as they are shown."""
        raw = photo.raw
        values = raw.visible if raw.in_colour or len(raw.visible) == 1 else photo.pixels.numpy()
        if values.dtype.kind == "f":
            known = np.isfinite(values)
            if not known.all():
                values = np.where(known, values, np.median(values[known]) if known.any() else 0)
        return cls(values.transpose(1, 2, 0))

    @property
    def is_blank(self) -> bool:
        """Whether all pixels are the same."""
        first_row = self._values[0]
        return bool((first_row == first_row[0]).all() and (self._values == first_row).all())

    def cut(self, scale: float, box: Box) -> tuple[Floats, Box]:
        """The net's input for a part of the photo.

        Returns:
            `(h, w, 4)` with even sides, and the box that it covers exactly.
        """
        left = max(math.floor(box.left), 0)
        top = max(math.floor(box.top), 0)
        right = min(math.ceil(box.right), self.size[1])
        bottom = min(math.ceil(box.bottom), self.size[0])
        covered = Box(left, top, right, bottom)
        size = (_even((right - left) * scale), _even((bottom - top) * scale))
        part = self._values[top:bottom, left:right]
        if scale < 1:
            part = self._reduced(scale) if covered == self.whole else _shrunk(part, size)
        standardised = cv2.resize(self.exposure.standardise(part), size)
        return net_input(np.asarray(standardised, np.float32)), covered

    def tones(self, rows: slice, columns: slice) -> Floats:
        """Some of the photo's own pixels, on one scale for the whole photo, `(h, w, C)`."""
        return self.exposure.toned(self._values[rows, columns])

    def thumbnail(self, side: int) -> Floats:
        """The whole photo, standardised, with no side longer than `side`: `(h, w, 3)`."""
        scale = side / max(self.size)
        return self.exposure.standardise(self._reduced(scale) if scale < 1 else self._values)

    def detail(self, scale: float) -> Floats:
        """How much fine structure each pixel has, at a scale under 1."""
        if scale not in self._details:
            lightness = self.exposure.standardise(self._reduced(scale))[..., 0]
            self._details[scale] = np.abs(np.asarray(cv2.Laplacian(lightness, -1), np.float32))
        return self._details[scale]

    def tiles(self, scale: float) -> Iterator[tuple[Box, Box]]:
        """Boxes that divide the photo, each with the larger box that the net reads for it."""
        edges = []
        for side in self.size:
            count = 1 if side * scale <= _TILE else math.ceil(side * scale / (_TILE - 2 * _MARGIN))
            edges.append(itertools.pairwise(np.linspace(0, side, count + 1).tolist()))
        margin = _MARGIN / scale
        for (top, bottom), (left, right) in itertools.product(*edges):
            padded = Box(left - margin, top - margin, right + margin, bottom + margin)
            yield Box(left, top, right, bottom), padded

    def _reduced(self, scale: float) -> Samples:
        """The whole photo at a scale under 1, made from the nearest finer copy."""
        if scale not in self._copies:
            finer = self._copies[min(known for known in self._copies if known > scale)]
            self._copies[scale] = _shrunk(
                finer, (_even(self.size[1] * scale), _even(self.size[0] * scale))
            )
        return self._copies[scale]


def _shrunk(values: Samples, size: tuple[int, int]) -> Floats:
    """Average `(H, W, C)` down to a width and a height, with no float copy of a large photo."""
    width, height = size
    strips = []
    for top in range(0, len(values), _STRIP):
        strip = np.ascontiguousarray(values[top : top + _STRIP], np.float32)
        strips.append(cv2.resize(strip, (width, len(strip)), interpolation=cv2.INTER_AREA))
    shrunk = cv2.resize(np.concatenate(strips), size, interpolation=cv2.INTER_AREA)
    return np.asarray(shrunk, np.float32).reshape(height, width, -1)


def _even(length: float) -> int:
    return max(round(length / CELL), 1) * CELL


@torch.no_grad()
def predict(net: ObjectNet, pixels: Floats, dtype: torch.dtype) -> tuple[Floats, Floats, Floats]:
    """The net's probabilities for one input `(h, w, 4)`: foreground, depth and affinities."""
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(pixels, 0, -height % STRIDE, 0, -width % STRIDE, cv2.BORDER_REFLECT)
    device = net.head.weight.device
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        maps = net(torch.from_numpy(padded)[None].to(device, dtype))
    foreground, depth, affinity = (
        logits[0, ..., : height // CELL, : width // CELL].sigmoid().cpu().numpy() for logits in maps
    )
    return foreground, depth, affinity


def instances(
    regions: Regions, wanted: NDArray[np.bool_], box: Box, long_level: float
) -> Iterator[tuple[int, Instance]]:
    """Outline regions at the photo's own resolution.

    Args:
        regions: Of one tile.
        wanted: Which of them to outline, `(n,)`.
        box: What the tile covers.
        long_level: The probability at which a long object's outline is drawn.

    Yields:
        Each region's index and its object.
    """
    labels = regions.labels
    cell_height = (box.bottom - box.top) / labels.shape[0]
    cell_width = (box.right - box.left) / labels.shape[1]
    # Outside objects the probability stays, since it places an outline between two cells.
    ground = np.where(labels == 0, regions.foreground, 0)
    for index, window in enumerate(ndimage.find_objects(labels)):
        if window is None or not wanted[index]:
            continue
        rows, columns = (
            slice(max(span.start - 1, 0), min(span.stop + 1, side))
            for span, side in zip(window, labels.shape, strict=True)
        )
        own = labels[rows, columns] == index + 1
        soft = np.where(own, regions.foreground[rows, columns], ground[rows, columns])
        x = box.left + columns.start * cell_width
        y = box.top + rows.start * cell_height
        left = round(x)
        top = round(y)
        width = round(x + soft.shape[1] * cell_width) - left
        height = round(y + soft.shape[0] * cell_height) - top
        if not (width and height):
            continue
        to_photo = [
            [cell_width, 0, x - left + (cell_width - 1) / 2],
            [0, cell_height, y - top + (cell_height - 1) / 2],
        ]
        enlarged = cv2.warpAffine(
            soft, np.array(to_photo), (width, height), borderMode=cv2.BORDER_REPLICATE
        )
        elongation = np.count_nonzero(own) / regions.measures.inradius[index] ** 2
        mask = enlarged > np.interp(elongation, _COMPACT_AND_LONG, (0.5, long_level))
        if mask.any():
            yield index, Instance.of(mask, left, top)
