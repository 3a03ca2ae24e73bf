"""The scales at which the net reads a photo, and its candidates at each."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.psa.finding._decoding import Measures, Regions, decode
from unbraid.psa.finding._pyramid import Box, Pyramid, instances, predict
from unbraid.psa.finding.net import ObjectNet
from unbraid.shared.discovery import Instance
from unbraid.shared.progress import track
from unbraid.shared.training import keeping_memory

# The finest scale. At it, an object 5 pixels across is about the smallest that the net knows.
_FINEST = 1.5
# Scales halve until the photo's longer side would be under this.
_COARSEST_SIDE = 56
# Scales that give the net up to this many pixels are always read. Finer ones are probed first.
_BUDGET = 1_000_000
# From this many tiles, a scale takes long enough to show its progress.
_MANY_TILES = 16
# The axes that are flipped at successive scales, so that their errors are independent.
_FLIPS = ((), (1,), (0,), (0, 1))


class Level(NamedTuple):
    """The candidates at one scale, before they are scored."""

    scale: float
    objects: list[Instance]
    measures: NDArray[np.float64]
    """Their `Measures`, `(n, M)`."""


def scales_for(size: Sequence[int]) -> tuple[list[float], list[float]]:
    """The scales that are always read, and those that are probed first. Both run fine to coarse."""
    octaves = max(math.floor(math.log2(_FINEST * max(size) / _COARSEST_SIDE)), 0)
    scales = [_FINEST / 2**octave for octave in range(octaves + 1)]
    usual = [scale for scale in scales if math.prod(size) * scale**2 <= _BUDGET]
    return usual, scales[: len(scales) - len(usual)]


class Reader:
    """Applies a net to one photo.

    Attributes:
        pyramid: The photo.
        calibration: The net's coefficients for `scored`.
    """

    def __init__(self, net: ObjectNet, dtype: torch.dtype, pyramid: Pyramid) -> None:
        self.pyramid = pyramid
        self.calibration = net.calibration.cpu().double().numpy()
        self._net = net
        self._dtype = dtype

    def level(self, scale: float) -> Level:
        """The candidates in the whole photo."""
        tiles = list(self.pyramid.tiles(scale))
        if len(tiles) < _MANY_TILES:
            return self.read(scale, tiles)
        parts = []
        for tile in track(tiles, f"Reading tiles at {scale:g} times", len(tiles)):
            # Small masks fragment the heap, and leaving this block hands the gaps back.
            with keeping_memory():
                parts.append(self.read(scale, [tile]))
        objects = [instance for part in parts for instance in part.objects]
        return Level(scale, objects, np.vstack([part.measures for part in parts]))

    def read(self, scale: float, tiles: Iterable[tuple[Box, Box]]) -> Level:
        """The candidates whose centres lie in the tiles' cores, less any that a tile cuts."""
        objects = []
        measures = []
        axes = _FLIPS[round(math.log2(_FINEST / scale)) % len(_FLIPS)]
        for core, tile in tiles:
            pixels, box = self.pyramid.cut(scale, tile)
            flipped = np.ascontiguousarray(np.flip(pixels, axes))
            regions = decode(*predict(self._net, flipped, self._dtype)).flipped(axes)
            wanted = regions.plausible & ~_are_cut(regions, box, self.pyramid.whole)
            for index, instance in instances(regions, wanted, box, float(self._net.long_level)):
                left, top, width, height = instance.box
                if core.holds(left + width / 2, top + height / 2):
                    objects.append(instance)
                    measures.append([values[index] for values in regions.measures])
        return Level(scale, objects, np.array(measures).reshape(-1, len(Measures._fields)))


def _are_cut(regions: Regions, box: Box, whole: Box) -> NDArray[np.bool_]:
    """Which regions reach an edge of the box that is not the photo's own, `(n,)`."""
    labels = regions.labels
    is_cut = np.zeros(len(regions.plausible) + 1, bool)
    sides = (labels[:, 0], labels[0], labels[:, -1], labels[-1])
    for side, edge, photo_edge in zip(sides, box, whole, strict=True):
        if not math.isclose(edge, photo_edge, abs_tol=0.5):
            is_cut[side] = True
    return is_cut[1:]
