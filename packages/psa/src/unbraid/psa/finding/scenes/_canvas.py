"""What all parts of the generator use: the canvas, random draws and textures.

The numbers throughout the generator are the ends of ranges to draw from. They are meant to be
wide, and none is fitted to a data set.
"""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SIZE = 128
"""The side of a scene, in pixels."""

Floats = NDArray[np.float32]
Points = NDArray[np.float64]

ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE].astype(np.float32)


def chance(rng: Generator, probability: float) -> bool:
    return rng.random() < probability


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sometimes(rng: Generator, probability: float, low: float, high: float) -> float:
    """A uniform draw with this probability, and otherwise 0."""
    return rng.uniform(low, high) if chance(rng, probability) else 0.0


def random_sign(rng: Generator) -> int:
    return 1 if chance(rng, 0.5) else -1


def random_colour(rng: Generator, lightness: float, saturation: float) -> Floats:
    """Red, green and blue that average about `lightness`."""
    return (lightness * np.exp(rng.normal(0, saturation, 3))).clip(0, 1.1).astype(np.float32)


def ramp(angle: float) -> Floats:
    """Each pixel's distance from the centre along a direction, `(SIZE, SIZE)`."""
    distance: Floats = (COLUMNS - SIZE / 2) * math.cos(angle) + (ROWS - SIZE / 2) * math.sin(angle)
    return distance


def blur(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def noise(rng: Generator, grain: float, stretch: float = 1.0) -> Floats:
    """Smooth noise of about unit variance, with features `grain` pixels wide, `(SIZE, SIZE)`."""
    side = int(SIZE / grain) + 4
    knots = rng.standard_normal((side, side), np.float32)
    angle = rng.uniform(0, math.pi)
    along = np.array([math.cos(angle), math.sin(angle), 0]) / (grain * stretch)
    across = np.array([-math.sin(angle), math.cos(angle), 0]) / grain
    to_knots = np.stack([along, across])
    to_knots[:, 2] = rng.uniform(0, side, 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    field = cv2.warpAffine(knots, to_knots, (SIZE, SIZE), flags=flags, borderMode=cv2.BORDER_WRAP)
    return 1.6 * blur(np.asarray(field, np.float32), min(0.3 * grain, 2.5))


def texture(rng: Generator, grain: float) -> Floats:
    """One of several patterns of about unit variance, `(SIZE, SIZE)`."""
    kinds = ["clouds", "streaks", "wrinkles", "speckles", "patches", "weave"]
    kind = rng.choice(kinds, p=[0.3, 0.15, 0.17, 0.17, 0.15, 0.06])
    if kind == "clouds":
        return 0.7 * noise(rng, grain) + 0.7 * noise(rng, grain * rng.uniform(2, 4))
    if kind == "streaks":
        return noise(rng, grain, stretch=log_uniform(rng, 2, 15))
    if kind == "wrinkles":
        ridges = np.abs(noise(rng, 1.5 * grain, stretch=rng.uniform(1, 3)))
        return np.asarray(random_sign(rng) * 1.6 * (ridges - 0.8), np.float32)
    if kind == "speckles":
        peaks = np.maximum(noise(rng, min(grain, 2.5)) - rng.uniform(0.6, 1.6), 0)
        return np.asarray(random_sign(rng) * 4 * peaks, np.float32)
    if kind == "patches":
        return np.tanh(3 * noise(rng, grain, stretch=rng.uniform(1, 2)))
    angle = rng.uniform(0, math.pi)
    frequency = math.pi / max(grain, 1.3)
    warp = np.sin(frequency * ramp(angle) + rng.uniform(0, 1.5) * noise(rng, 20))
    weft = np.sin(frequency * ramp(angle + math.pi / 2))
    return np.asarray(warp + rng.random() * weft + 0.4 * noise(rng, 1.5), np.float32)
