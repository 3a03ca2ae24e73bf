"""What lies behind objects, and the clutter that is not to be counted."""

import math
import string

import cv2
import numpy as np
from numpy.random import Generator

from unbraid.psa.finding.scenes._canvas import (
    SIZE,
    Floats,
    blur,
    chance,
    log_uniform,
    noise,
    ramp,
    random_colour,
    random_sign,
    sometimes,
    texture,
)


def slide(rng: Generator, lightness: float, contrast: float) -> Floats:
    """The ground of a micrograph, with haze, grain, dust and scratches, `(SIZE, SIZE, 3)`."""
    shade = contrast * sometimes(rng, 0.7, 0, 0.35) * noise(rng, log_uniform(rng, 20, 90))
    if chance(rng, 0.5):
        shade += contrast * log_uniform(rng, 0.02, 0.22) * texture(rng, log_uniform(rng, 1, 7))
    marks = np.zeros((SIZE, SIZE), np.float32)
    if chance(rng, 0.45):
        dust = rng.integers(SIZE, size=(2, int(log_uniform(rng, 2, 80))))
        marks[dust[0], dust[1]] = random_sign(rng) * rng.uniform(0.5, 5, dust.shape[1])
    if chance(rng, 0.1):
        scratch = rng.integers(-SIZE, 2 * SIZE, (4, 2), np.int32)
        cv2.polylines(marks, [scratch], False, rng.uniform(-1, 1))
    shade += contrast * blur(marks, rng.uniform(0.5, 1.1))
    return shade[..., None] + random_colour(rng, lightness, sometimes(rng, 0.5, 0, 0.2))


def material(rng: Generator) -> Floats:
    """Cloth, wood, soil, water, foliage or paving, `(SIZE, SIZE, 3)`."""
    colour = random_colour(rng, rng.uniform(0.12, 0.9), rng.uniform(0, 0.35))
    shade = log_uniform(rng, 0.015, 0.3) * texture(rng, log_uniform(rng, 1, 6))
    if chance(rng, 0.6):  # folds, stains and patches of light
        shade += log_uniform(rng, 0.03, 0.2) * texture(rng, log_uniform(rng, 8, 35))
    if chance(rng, 0.15):  # the joints of planks, tiles or bricks
        angle = rng.uniform(0, math.pi)
        for turn in range(rng.integers(1, 3)):
            joints = ramp(angle + turn * math.pi / 2) % log_uniform(rng, 5, 60) < 1.3
            shade[joints] += rng.uniform(-0.35, 0.2)
    if chance(rng, 0.4):
        shade += _blemishes(rng)
    return np.asarray((1 + shade[..., None]) * colour, np.float32)


def _blemishes(rng: Generator) -> Floats:
    """The faint, ragged marks of a surface: stains, chips, knots and veins, `(SIZE, SIZE)`."""
    grain = log_uniform(rng, 3, 14)
    ragged = noise(rng, grain, stretch=rng.uniform(1, 2)) + 0.4 * noise(rng, max(grain / 4, 1))
    marks = np.clip(log_uniform(rng, 1, 5) * (ragged - rng.uniform(1, 2.4)), 0, 1)
    if chance(rng, 0.4):
        veins = noise(rng, log_uniform(rng, 12, 50)) + 0.15 * noise(rng, 4)
        marks += 0.6 * np.exp(-np.abs(veins) / 0.06) * np.clip(noise(rng, 20), 0, 1)
    darkens = 1 if chance(rng, 0.7) else -1
    return np.asarray(-darkens * log_uniform(rng, 0.06, 0.35) * marks, np.float32)


def terrain(rng: Generator, angle: float, regions: int) -> Floats:
    """Materials whose edges mostly run along or across `angle`: tables, fields, roads, walls."""
    image = material(rng)
    for _ in range(regions):
        direction = angle + rng.integers(4) * math.pi / 2 + sometimes(rng, 0.3, -0.8, 0.8)
        across = ramp(direction) - rng.uniform(-0.2, 0.5) * SIZE
        kind = rng.choice(["edge", "ragged", "corner", "road"])
        if kind == "ragged":  # a shore or a line of trees
            across += rng.uniform(3, 14) * noise(rng, 30) + rng.uniform(0, 4) * noise(rng, 4)
        elif kind == "corner":
            across = np.minimum(across, ramp(direction + math.pi / 2) + rng.uniform(-20, 50))
        elif kind == "road":
            across = log_uniform(rng, 2, 30) - np.abs(across)
        alpha = np.clip(across / log_uniform(rng, 1, 4), 0, 1)[..., None]
        if chance(rng, 0.2):  # the shadow of something outside the picture
            image *= 1 - rng.uniform(0.2, 0.6) * alpha
        else:
            image += alpha * (material(rng) - image)
    return image


def add_lines(rng: Generator, image: Floats, angle: float) -> None:
    """Draw road markings, poles, wires and railings, in place."""
    for _ in range(rng.integers(1, 5)):
        direction = angle + rng.integers(2) * math.pi / 2 + sometimes(rng, 0.3, -0.6, 0.6)
        across = ramp(direction) + rng.uniform(-0.5, 0.5) * SIZE
        if chance(rng, 0.25):
            across = across % rng.uniform(6, 30) - 2
        alpha = np.clip(rng.uniform(0.7, 1.8) - np.abs(across), 0, 1)[..., None]
        image += rng.uniform(0.3, 1) * alpha * (random_colour(rng, rng.random(), 0.15) - image)


def add_aperture(rng: Generator, image: Floats) -> Floats:
    """Darken all but a well, a dish or a field of view, in place. Return what stays in view."""
    radius = SIZE * log_uniform(rng, 0.42, 2)
    angle = rng.uniform(0, 2 * math.pi)
    shift = max(radius - SIZE * rng.uniform(0.1, 0.5), 0)
    squareness = 2 + sometimes(rng, 0.4, 0, 4)
    x = np.abs(ramp(angle) - shift) / radius
    y = np.abs(ramp(angle + math.pi / 2)) / radius
    distance = (x**squareness + y**squareness) ** (1 / squareness)
    visible = np.clip((1 - distance) * radius / log_uniform(rng, 1, 8), 0, 1)
    falloff = 1 - rng.uniform(0, 0.7) * np.minimum(distance, 1) ** rng.uniform(2, 5)
    outside = rng.uniform(0, 0.1) if chance(rng, 0.8) else rng.random()
    image += (1 - visible * falloff)[..., None] * (outside - image)
    return np.asarray(visible, np.float32)


def add_caption(rng: Generator, image: Floats) -> Floats:
    """Write letters and a scale bar, perhaps on a box, in place. Return what stays in view."""
    letters = rng.choice(list(string.ascii_letters + string.digits * 3), rng.integers(1, 7))
    text = "".join(letters)
    font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_TRIPLEX]))
    scale = log_uniform(rng, 0.2, 1.4)
    thickness = max(1, round(scale * rng.uniform(1, 3.5)))
    (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
    x = int(rng.integers(-10, SIZE - 20))
    y = int(rng.integers(10, SIZE))
    ink = np.zeros((SIZE, SIZE), np.uint8)
    cv2.putText(ink, text, (x, y), font, scale, 255, thickness, cv2.LINE_AA)
    bottom = y + 3
    if chance(rng, 0.7):
        bottom = y + 5 + int(height * rng.uniform(0.1, 0.5))
        cv2.rectangle(
            ink, (x, y + 4), (x + int(max(width, 15) * rng.uniform(0.8, 1.5)), bottom), 255, -1
        )
    shade = 1.0 if chance(rng, 0.5) else 0.0
    visible = np.ones((SIZE, SIZE), np.float32)
    if chance(rng, 0.35):
        cv2.rectangle(visible, (x - 4, y - height - 4), (x + width + 4, bottom + 3), 0, -1)
        image[visible == 0] = 1 - shade
    image += (ink / np.float32(255))[..., None] * (shade - image)
    return visible
