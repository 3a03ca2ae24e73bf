"""The outlines of objects, and their masks on the canvas."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from unbraid.psa.finding.scenes._canvas import (
    SIZE,
    Floats,
    Points,
    chance,
    log_uniform,
    random_sign,
    sometimes,
)

Shape = Callable[[], list[Points]]
"""Draws one member of a family, as polygons around the origin that are about 2 units wide."""

_ANGLES = np.linspace(0, 2 * math.pi, 48, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
# Room around a mask for its halo, in pixels.
_MARGIN = 5


class Mask(NamedTuple):
    """The part of the canvas around an object, and the share of each pixel that it covers."""

    window: tuple[slice, slice]
    alpha: Floats


def rotate(points: Points, angle: float) -> Points:
    cos = math.cos(angle)
    sin = math.sin(angle)
    return np.asarray(points @ np.array([[cos, sin], [-sin, cos]]))


def rasterise(polygons: list[Points]) -> Mask | None:
    """The mask of a union of polygons in x and y, or None if it is off the canvas."""
    corners = np.concatenate(polygons)
    left, top = np.maximum(corners.min(0).astype(int) - _MARGIN, 0)
    right, bottom = np.minimum(corners.max(0).astype(int) + _MARGIN + 1, SIZE)
    if min(right - left, bottom - top) <= _MARGIN:
        return None
    cover = np.zeros((bottom - top, right - left), np.uint8)
    for polygon in polygons:
        sixteenths = ((polygon - (left, top)) * 16).astype(np.int32)
        cv2.fillPoly(cover, [sixteenths], 255, cv2.LINE_AA, shift=4)
    if cover.max() < 255:
        return None
    return Mask((slice(top, bottom), slice(left, right)), np.divide(cover, 255, dtype=np.float32))


def blobs(rng: Generator) -> Shape:
    """Discs, ellipses, and lobed or ragged forms."""
    elongation = sometimes(rng, 0.75, 0.1, 1.2)
    roughness = log_uniform(rng, 0.01, 0.25)
    orders = np.arange(2, 10)[:, None]
    spectrum = roughness / (orders - 1) ** rng.uniform(0.7, 2)

    def draw() -> list[Points]:
        phases = rng.uniform(0, 2 * math.pi, orders.shape)
        waves = spectrum * rng.normal(size=orders.shape) * np.cos(orders * _ANGLES + phases)
        outline = _CIRCLE * np.exp(waves.sum(0))[:, None]
        return [outline * (1 + elongation * rng.random(), 1)]

    return draw


def crystals(rng: Generator) -> Shape:
    """Polygons of three to eight corners."""
    corners = rng.integers(3, 9)
    irregularity = rng.uniform(0, 0.3)

    def draw() -> list[Points]:
        angles = (np.arange(corners) + rng.normal(0, irregularity, corners)) * 2 * math.pi / corners
        outline = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return [1.25 * outline * (1 + 2 * irregularity * rng.random(), 1)]

    return draw


def boxes(rng: Generator) -> Shape:
    """Rectangles with more or less rounded corners: vehicles, roofs, packets."""
    outline = np.sign(_CIRCLE) * np.abs(_CIRCLE) ** rng.uniform(0.05, 0.6)
    aspect = log_uniform(rng, 1, 3.5)
    return lambda: [outline * (aspect * rng.uniform(0.85, 1.15), 1)]


def stars(rng: Generator) -> Shape:
    """Bodies with a few protrusions: spread cells, leaves, aircraft."""
    sharpness = rng.uniform(6, 30)

    def draw() -> list[Points]:
        directions = rng.uniform(0, 2 * math.pi, (rng.integers(2, 6), 1))
        lengths = rng.uniform(0.4, 1.5, directions.shape)
        arms = lengths * np.exp(sharpness * (np.cos(_ANGLES - directions) - 1))
        return [_CIRCLE * (0.9 + arms.max(0))[:, None] * (rng.uniform(1, 1.5), 1)]

    return draw


def strands(rng: Generator, length: float) -> Shape:
    """Rods, spindles, fibres and worms, of about `length` half-widths."""
    bend = sometimes(rng, 0.7, 0.2, 1.5) * min(1, length / 15)
    bluntness = log_uniform(rng, 2, 20)
    along = -np.cos(np.linspace(0, math.pi, 32))
    half_width = (1 - np.abs(along) ** bluntness) ** rng.uniform(0.4, 0.8)

    def draw() -> list[Points]:
        wave = np.sin(rng.uniform(1.5, 6) * along + rng.uniform(0, 2 * math.pi))
        heading = bend * (rng.uniform(0, 0.9) * wave + rng.normal(0, 0.8) * along)
        tangent = np.stack([np.cos(heading), np.sin(heading)], axis=1)
        steps = np.gradient(along) * length * rng.uniform(0.35, 0.65)
        spine = np.cumsum(tangent * steps[:, None], axis=0)
        spine -= spine.mean(0)
        side = tangent[:, ::-1] * (-1, 1) * half_width[:, None]
        return [np.concatenate([spine + side, (spine - side)[::-1]])]

    return draw


def rods(rng: Generator) -> Shape:
    """Short strands."""
    return strands(rng, rng.uniform(4, 8))


def figures(rng: Generator) -> Shape:
    """A body with smaller parts and limbs: people, animals, vehicles, tools."""
    body = boxes(rng) if chance(rng, 0.5) else blobs(rng)
    limb = strands(rng, rng.uniform(5, 9))

    def draw() -> list[Points]:
        parts = body()
        for _ in range(rng.integers(1, 5)):
            joint = parts[0][rng.integers(len(parts[0]))]
            if chance(rng, 0.5):
                parts.append(_CIRCLE * rng.uniform(0.3, 0.55) + 0.9 * joint)
            else:
                angle = math.atan2(joint[1], joint[0]) + random_sign(rng) * rng.uniform(0, 0.7)
                parts.append(rotate(limb()[0] * rng.uniform(0.2, 0.35), angle) + 1.2 * joint)
        return parts

    return draw


def compact_shape(rng: Generator) -> Shape:
    """Any family whose members are not much longer than wide."""
    families = [blobs, crystals, boxes, stars, rods]
    return families[rng.choice(len(families), p=[0.6, 0.12, 0.08, 0.08, 0.12])](rng)
