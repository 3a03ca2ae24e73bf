"""Generated scenes of flat shapes, with true masks and factors."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data.images._arrays import ArrayImages
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic

_PALETTE = np.array(
    [(230, 60, 50), (60, 200, 80), (70, 110, 245), (245, 215, 50), (215, 80, 220), (60, 215, 220)]
)
_RADII = (0.10, 0.15)  # the least and the greatest, as a share of the side
_NEAREST = 0.9  # centres stay this fraction of the two radii apart, so shapes overlap a little
_MOST_OBJECTS = 10
_TRIES = 200  # after so many failures to place an object, no room is left and the scene starts anew


class Scene(NamedTuple):
    """One generated scene."""

    image: NDArray[np.uint8]
    """`(H, W, 3)`."""
    mask: NDArray[np.uint8]
    """`(H, W)`: 0 is the ground, and label i + 1 is row i of `factors`."""
    factors: NDArray[np.float32]
    """A row per object, with the columns of `Scenes.FACTORS`."""


class Scenes(ImageSet):
    """Discs, squares and triangles on a grey ground. They may touch, overlap and share a colour.

    A scene depends only on `seed` and its index, and is drawn when it is asked for.

    Args:
        count: Of scenes.
        size: Pixels a side.
        objects: The least and the most in a scene.
        seed: Sets them all.
    """

    FACTORS = ("x", "y", "radius", "shape", "red", "green", "blue")
    COLOURS = _PALETTE
    """The objects' colours, `(6, 3)` in 0..255."""
    has_truth = True

    def __init__(
        self, count: int, *, size: int = 32, objects: tuple[int, int] = (3, 5), seed: int = 0
    ) -> None:
        if not 0 <= objects[0] <= objects[1] <= _MOST_OBJECTS:
            raise InputError(f"objects must be a range within 0..{_MOST_OBJECTS}, not {objects}.")
        self.count = count
        self.size = size
        self.objects = objects
        self.seed = seed
        self.origin = "generated scenes"

    def __len__(self) -> int:
        return self.count

    def scene(self, index: int) -> Scene:
        """Draw a scene.

        Args:
            index: Its number.

        Returns:
            Its `image` `(H, W, 3)`, `mask` `(H, W)` and `factors` `(objects, 7)`.
        """
        random = np.random.default_rng([self.seed, index])
        places = _place(random, int(random.integers(*self.objects, endpoint=True)))
        shapes = random.integers(3, size=len(places))
        colours = _PALETTE[random.integers(len(_PALETTE), size=len(places))]
        centres = (np.arange(self.size) + 0.5) / self.size
        mask = np.zeros((self.size, self.size), np.uint8)
        for label, ((x, y, radius), shape) in enumerate(zip(places, shapes, strict=True), 1):
            mask[_inside(shape, (centres - x) / radius, (centres[:, None] - y) / radius)] = label
        paints = np.vstack([np.full(3, random.integers(10, 70)), colours]).astype(np.uint8)
        factors = np.column_stack([places, shapes, colours / 255]).astype(np.float32)
        return Scene(paints[mask], mask, factors)

    def pixels(self, index: int) -> Tensor:
        return torch.from_numpy(self.scene(index).image).permute(2, 0, 1)

    def truth(self, index: int) -> GroundTruthMasks:
        return GroundTruthMasks(torch.from_numpy(self.scene(index).mask).long())

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        return dict(zip(self.FACTORS, self.scene(index).factors.T, strict=True))

    def in_memory(self) -> ImageSet:
        """The images alone, drawn once, which is quicker to train on."""
        images = ArrayImages(np.stack([self.scene(index).image for index in range(len(self))]))
        images.origin = self.origin
        return images

    @on_main
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz of `images`, `masks`, `factors` (padded with NaN) and `factor_names`.

        Args:
            path: The file.
        """
        images = np.empty((len(self), self.size, self.size, 3), np.uint8)
        masks = np.empty(images.shape[:3], np.uint8)
        factors = np.full((len(self), self.objects[1], len(self.FACTORS)), np.nan, np.float32)
        for index in range(len(self)):
            images[index], masks[index], rows = self.scene(index)
            factors[index, : len(rows)] = rows
        with atomic(Path(path)) as scratch:
            np.savez_compressed(
                scratch, images=images, masks=masks, factors=factors, factor_names=self.FACTORS
            )


def _place(random: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Rows of x, y and radius, in units of the image's side."""
    placed: list[tuple[float, float, float]] = []
    failures = 0
    while len(placed) < count:
        radius = random.uniform(*_RADII)
        x, y = random.uniform(radius, 1 - radius, 2)
        if all(np.hypot(x - a, y - b) >= _NEAREST * (radius + r) for a, b, r in placed):
            placed.append((x, y, radius))
            continue
        failures += 1
        if failures % _TRIES == 0:
            placed.clear()
    return np.array(placed).reshape(count, 3)


def _inside(shape: int, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether points, in radii from the centre, lie in a disc (0), square (1) or triangle (2)."""
    if shape == 0:
        return np.less_equal(x * x + y * y, 1)
    if shape == 1:
        return np.less_equal(np.maximum(abs(x), abs(y)), 0.85)
    return np.logical_and(y <= 0.9, abs(x) <= (y + 1.1) * 0.55)
