"""Where a scene's objects lie: scattered, in clumps, in rows, or as a sheet of cells."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from unbraid.psa.finding.scenes._canvas import (
    COLUMNS,
    ROWS,
    SIZE,
    Points,
    blur,
    chance,
    log_uniform,
    noise,
    random_sign,
    sometimes,
)
from unbraid.psa.finding.scenes._shapes import Mask, Shape, rasterise, rotate

# More objects than this take long to paint, and teach no more.
_MOST_OBJECTS = 70
# Half the width of the thinnest object, in pixels. Anything thinner is dust.
_THINNEST = 1.8


def scatter(
    rng: Generator, family: Callable[[], Shape], radius: float, cover: float, overlap: float
) -> list[Mask]:
    """Place objects at random, and often against one that is already there.

    Args:
        rng: The source of randomness.
        family: Gives the family of each next object.
        radius: Half the width of a typical object, in pixels.
        cover: The share of the canvas to fill.
        overlap: The greatest share of an object that may lie on others.

    Returns:
        The objects' masks, from the lowest to the highest.
    """
    size_spread = log_uniform(rng, 0.05, 0.45)
    clumping = sometimes(rng, 0.7, 0.2, 0.95)
    taken = np.zeros((SIZE, SIZE), np.float32)
    masks: list[Mask] = []
    placed: list[tuple[Points, float, float]] = []
    for _ in range(2 * _MOST_OBJECTS):
        size = max(radius * math.exp(rng.normal(0, size_spread)), _THINNEST)
        centre = rng.uniform(-0.03 * SIZE, 1.03 * SIZE, 2)
        angle = rng.uniform(0, 2 * math.pi)
        if placed and chance(rng, clumping):
            other_centre, other_size, other_angle = placed[rng.integers(len(placed))]
            gap = (size + other_size) * rng.uniform(0.75, 1.2)
            if chance(rng, 0.5):  # side by side
                angle = other_angle + rng.normal(0, 0.25)
                step = np.array([rng.normal(0, gap), random_sign(rng) * gap])
                centre = other_centre + rotate(step, other_angle)
            else:
                centre = other_centre + rotate(np.array([gap, 0]), rng.uniform(0, 2 * math.pi))
        mask = rasterise([rotate(part * size, angle) + centre for part in family()()])
        if mask is None or (taken[mask.window] * mask.alpha).sum() > overlap * mask.alpha.sum():
            continue
        np.maximum(taken[mask.window], mask.alpha, out=taken[mask.window])
        masks.append(mask)
        placed.append((centre, size, angle))
        if len(masks) == _MOST_OBJECTS or taken.mean() > cover:
            break
    return masks


def rows(rng: Generator, shape: Shape, radius: float, angle: float) -> list[Mask]:
    """Place objects in rows with some gaps: a lattice, a tray, a car park."""
    pitch = np.ptp(np.concatenate(shape()), axis=0) * radius + 1
    pitch *= (1 + sometimes(rng, 0.6, 0, 1), 1 + sometimes(rng, 0.7, 0, 0.5))
    stagger = 0.5 if chance(rng, 0.4) else 0.0
    filled = rng.uniform(0.5, 1)
    columns, lines = np.minimum(0.7 * SIZE / pitch, rng.integers(1, 6, 2)).astype(int)
    origin = rng.uniform(0.3 * SIZE, 0.7 * SIZE, 2)
    masks = []
    for column in range(-columns, columns + 1):
        for line in range(-lines, lines + 1):
            place = pitch * (column, line + stagger * (column % 2)) + rng.normal(
                0, 0.05 * radius, 2
            )
            mask = rasterise([rotate(part * radius + place, angle) + origin for part in shape()])
            if mask is not None and chance(rng, filled):
                masks.append(mask)
    return masks


def sheet(rng: Generator, radius: float) -> list[Mask]:
    """Grow cells of unequal size and length from seeds until they meet, as in a tissue."""
    elongation = sometimes(rng, 0.55, 0.3, 3)
    inequality = rng.uniform(0.1, 0.7)
    disorder = log_uniform(rng, 0.1, 2)
    direction = rng.uniform(0, math.pi)
    seeds = np.zeros((SIZE, SIZE), np.int32)
    taken = np.zeros((SIZE, SIZE), np.uint8)
    count = 0
    for _ in range(int(SIZE**2 / radius**2)):
        centre = rng.uniform(0, SIZE - 1, 2)
        half = rotate(
            np.array([radius * elongation * rng.random(), 0]), rng.normal(direction, disorder)
        )
        line = np.clip([centre - half, centre, centre + half], 0, SIZE - 1).astype(np.int32)
        if taken[line[:, 1], line[:, 0]].any():
            continue
        count += 1
        thickness = radius * inequality * rng.uniform(0, 2)
        cv2.polylines(seeds, [line], False, count, max(1, round(thickness)))
        cv2.polylines(taken, [line], False, 1, round(2.6 * radius + thickness))
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    cells = seeds[nearest[0], nearest[1]].astype(np.float32)
    if chance(rng, 0.35):  # cells that are too far apart to fill the corners
        cells[distance > radius * rng.uniform(0.8, 1.4)] = 0

    grain = radius * rng.uniform(0.6, 2.5)
    waviness = grain * rng.uniform(0.02, 0.25)
    x = COLUMNS + np.float32(waviness) * noise(rng, grain)
    y = ROWS + np.float32(waviness) * noise(rng, grain)
    labels = cv2.remap(cells, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE).astype(int)

    bare = noise(rng, 50) > (rng.uniform(-0.3, 1.2) if chance(rng, 0.45) else math.inf)
    rounding = radius * sometimes(rng, 0.5, 0.05, 0.25)
    masks = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None or bare[box].mean() > 0.5:
            continue
        down, across = (slice(max(side.start - 4, 0), side.stop + 4) for side in box)
        alpha = (labels[down, across] == label).astype(np.float32)
        if rounding:
            alpha = np.clip(4 * blur(alpha, rounding) - 1.6, 0, 1)
        if alpha.max() == 1:
            masks.append(Mask((down, across), alpha))
    return masks
