"""Sprites on digits: everyone has a grid of four digits, and patients have one sprite over it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.sepclr.geometry import Floats, Labels
from unbraid.shared.data import ImageSet, read_mnist

ATTRIBUTES = ("shape", "scale", "rotation", "x", "y")

_SHAPES = ("square", "ellipse", "heart")
_SIDE = 64  # pixels
_RADIUS = 13  # of a sprite of scale 1
_MARGIN = 16  # between the edge and the nearest centre of a sprite
_TRAINING_SAMPLES = 50_000
_TEST_SAMPLES = 8000
_AXIS = np.arange(-_MARGIN, _MARGIN, dtype=np.float32) + 0.5


class _Sprites(ImageSet):
    origin = "sprites on digits"

    def __init__(self, glyphs: NDArray[np.uint8], corners: Labels, factors: Floats) -> None:
        self.glyphs = glyphs
        self.corners = corners
        self.factors = factors

    def __len__(self) -> int:
        return len(self.corners)

    def pixels(self, index: int) -> Tensor:
        image = self.glyphs[self.corners[index]].transpose(0, 2, 1, 3).reshape(_SIDE, _SIDE)
        shape, scale, rotation, *place = self.factors[index].tolist()
        if not np.isnan(shape):
            (left, dx), (top, dy) = (divmod(p * (_SIDE - 2 * _MARGIN), 1) for p in place)
            window = image[int(top) : int(top) + 2 * _MARGIN, int(left) : int(left) + 2 * _MARGIN]
            ink = _sprite(int(shape), scale * _RADIUS, rotation, _AXIS - dx, _AXIS[:, None] - dy)
            np.maximum(window, (255 * ink).astype(np.uint8), out=window)
        return torch.from_numpy(image).expand(3, -1, -1)


def _sprite(shape: int, radius: float, angle: float, x: Floats, y: Floats) -> Floats:
    """Coverage in 0..1, from the depth inside the outline, so that edges are smooth."""
    cos = float(np.cos(angle)) / radius
    sin = float(np.sin(angle)) / radius
    u = abs(cos * x + sin * y)
    v = cos * y - sin * x
    if shape == 0:
        depth = 0.85 - np.maximum(u, abs(v))
    elif shape == 1:
        depth = 0.7 * (1 - np.hypot(u / 1.15, v / 0.6))
    else:  # a square on its corner, with a half disc on each upper side
        body = (0.9 - u - abs(v - 0.15)) / 2**0.5
        depth = np.maximum(body, 0.636 - np.hypot(u - 0.45, v + 0.3))
    return np.asarray((depth * radius + 0.5).clip(0, 1))


def sprites_on_digits(folder: Path, seed: int = 0) -> dict[str, object]:
    """Samples of 64 pixels, half of them targets. The test part has digits of its own."""
    mnist = read_mnist(folder)
    random = np.random.default_rng(seed)
    sizes = (_TRAINING_SAMPLES, _TEST_SAMPLES)
    corners = []
    for part, count in enumerate(sizes):
        picks = [
            random.choice(np.flatnonzero(mnist[part].labels == d), count) for d in (1, 2, 3, 4)
        ]
        corners.append(np.stack(picks, 1).reshape(-1, 2, 2) + part * len(mnist.train.labels))
    total = sum(sizes)
    quarter = np.pi / 4
    factors = random.uniform([0, 0.5, -quarter, 0, 0], [3, 1, quarter, 1, 1], (total, 5))
    factors[:, 0] = factors[:, 0] // 1
    labels = np.arange(total) % 2
    factors[labels == 0] = np.nan
    glyphs = np.pad(mnist.joined().images, ((0, 0), (2, 2), (2, 2)))
    return {
        "images": _Sprites(glyphs, np.concatenate(corners), factors),
        "labels": labels,
        "class_names": np.array(["digits", "digits and sprite"]),
        **dict(zip(ATTRIBUTES, factors.T, strict=True)),
        "shape": np.array([*_SHAPES, ""])[np.nan_to_num(factors[:, 0], nan=3).astype(int)],
        "part": np.repeat(["train", "test"], sizes),
    }
