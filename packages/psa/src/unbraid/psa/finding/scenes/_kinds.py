"""The kinds of scene, and the camera that photographs them."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unbraid.psa.finding.scenes import _grounds, _layouts, _looks, _shapes
from unbraid.psa.finding.scenes._canvas import (
    SIZE,
    Floats,
    blur,
    chance,
    log_uniform,
    ramp,
    sometimes,
)

_CONTACTS: tuple[_looks.Contact, ...] = ("covers", "presses", "blends")


class Scene(NamedTuple):
    """A generated photo and its objects."""

    photo: Floats
    """Red, green and blue in 0..1, `(SIZE, SIZE, 3)`."""
    labels: NDArray[np.int32]
    """Each pixel's object, or 0, `(SIZE, SIZE)`."""


class _Subject(NamedTuple):
    """A scene before it is photographed. Blur and noise are scaled to leave its objects visible."""

    image: Floats
    labels: NDArray[np.int32]
    contrast: float
    radius: float


def draw_scene(rng: Generator) -> Scene:
    """Generate one scene of a random kind."""
    shares = {
        _particles: 0.33,
        _strands: 0.19,
        _tissue: 0.17,
        _tabletop: 0.15,
        _aerial: 0.06,
        _street: 0.06,
        _nothing: 0.04,
    }
    kind = list(shares)[rng.choice(len(shares), p=list(shares.values()))]
    return _photograph(rng, kind(rng))


def _slide(rng: Generator) -> tuple[Floats, float, float]:
    """A micrograph's ground, its lightness, and the contrast that objects have on it."""
    lightness = rng.uniform(0.02, 0.12) if chance(rng, 0.3) else rng.uniform(0.15, 0.9)
    contrast = log_uniform(rng, 0.1, 0.55)
    return _grounds.slide(rng, lightness, contrast), lightness, contrast


def _particles(rng: Generator) -> _Subject:
    """Nuclei, cells, colonies, grains or crystals, from sparse to heaped."""
    image, lightness, contrast = _slide(rng)
    radius = log_uniform(rng, 3, 26)
    shape = _shapes.compact_shape(rng)
    if chance(rng, 0.07):
        masks = _layouts.rows(rng, shape, max(radius, 4), rng.uniform(0, math.pi))
    else:
        cover = min(log_uniform(rng, 0.015, 0.5) * math.sqrt(radius / 3), 0.9)
        masks = _layouts.scatter(rng, lambda: shape, radius, cover, log_uniform(rng, 0.03, 0.4))
    kinds = 2 if chance(rng, 0.15) else 1
    looks = [_looks.micrograph_look(rng, lightness, contrast, radius) for _ in range(kinds)]
    labels = _looks.paint(rng, image, masks, looks, _CONTACTS[rng.integers(3)])
    return _Subject(image, labels, contrast, radius)


def _strands(rng: Generator) -> _Subject:
    """Long things that touch and cross: worms, bacteria, fibres, needles."""
    image, lightness, contrast = _slide(rng)
    radius = log_uniform(rng, 1.8, 7.5)
    shape = _shapes.strands(rng, log_uniform(rng, 8, min(45, 170 / radius)))
    cover = log_uniform(rng, 0.06, 0.45)
    masks = _layouts.scatter(rng, lambda: shape, radius, cover, log_uniform(rng, 0.08, 0.4))
    look = _looks.micrograph_look(rng, lightness, contrast, radius)
    labels = _looks.paint(rng, image, masks, [look], _CONTACTS[rng.choice(3, p=[0.3, 0.15, 0.55])])
    return _Subject(image, labels, contrast, radius)


def _tissue(rng: Generator) -> _Subject:
    """Confluent cells, or the grains of a metal."""
    image, lightness, contrast = _slide(rng)
    radius = log_uniform(rng, 5, 22)
    look = _looks.tissue_look(rng, lightness, contrast, radius)
    labels = _looks.paint(rng, image, _layouts.sheet(rng, radius), [look], "covers")
    return _Subject(image, labels, 0.7 * contrast, 0.7 * radius)


def _tabletop(rng: Generator) -> _Subject:
    """Solid things of a few kinds, on cloth, wood or paper."""
    image = _grounds.terrain(rng, rng.uniform(0, math.pi), int(rng.integers(3)))
    radius = log_uniform(rng, 4, 28)
    shapes = [_shapes.compact_shape(rng) for _ in range(rng.integers(1, 4))]
    if chance(rng, 0.2):
        shapes.append(_shapes.figures(rng))
    if chance(rng, 0.15):
        shapes.append(_shapes.strands(rng, rng.uniform(6, 14)))
    cover = log_uniform(rng, 0.06, 0.7)
    masks = _layouts.scatter(
        rng, lambda: shapes[rng.integers(len(shapes))], radius, cover, log_uniform(rng, 0.02, 0.3)
    )
    return _solids(rng, image, masks, radius)


def _aerial(rng: Generator) -> _Subject:
    """Vehicles, roofs, boats, trees or animals from above, among fields and roads."""
    angle = rng.uniform(0, math.pi)
    image = _grounds.terrain(rng, angle, int(rng.integers(1, 5)))
    if chance(rng, 0.6):
        _grounds.add_lines(rng, image, angle)
    radius = log_uniform(rng, 3, 13)
    shape = _shapes.boxes(rng) if chance(rng, 0.65) else _shapes.compact_shape(rng)
    if chance(rng, 0.45):
        masks = _layouts.rows(rng, shape, radius, angle)
    else:
        masks = _layouts.scatter(rng, lambda: shape, radius, log_uniform(rng, 0.01, 0.25), 0.03)
    return _solids(rng, image, masks, radius)


def _street(rng: Generator) -> _Subject:
    """A few figures and large things that hide each other, before walls, trees and poles."""
    image = _grounds.terrain(rng, 0.0, int(rng.integers(2, 6)))
    if chance(rng, 0.7):
        _grounds.add_lines(rng, image, 0.0)
    radius = log_uniform(rng, 5, 26)
    cover = log_uniform(rng, 0.04, 0.4)
    masks = _layouts.scatter(rng, lambda: _shapes.figures(rng), radius, cover, 0.25)
    return _solids(rng, image, masks, radius)


def _solids(rng: Generator, image: Floats, masks: list[_shapes.Mask], radius: float) -> _Subject:
    ground = np.array(cv2.mean(image)[:3], np.float32)
    looks = [_looks.solid_look(rng, ground, radius) for _ in range(rng.integers(1, 5))]
    shadow = 0.01 + sometimes(rng, 0.8, 0.1, 0.7)
    labels = _looks.paint(rng, image, masks, looks, "covers", shadow)
    return _Subject(image, labels, 0.15, min(radius, 8))


def _nothing(rng: Generator) -> _Subject:
    """A ground alone."""
    if chance(rng, 0.5):
        image = _slide(rng)[0]
    else:
        image = _grounds.terrain(rng, rng.uniform(0, math.pi), int(rng.integers(4)))
    return _Subject(image, np.zeros((SIZE, SIZE), np.int32), 0.2, 10)


def _photograph(rng: Generator, subject: _Subject) -> Scene:
    """Add uneven light, blur, noise, captions and compression."""
    image, labels, contrast, radius = subject
    if chance(rng, 0.4):
        image *= np.exp(rng.uniform(0, 0.8) / SIZE * ramp(rng.uniform(0, 2 * math.pi)))[..., None]
    if chance(rng, 0.1):
        labels[_grounds.add_aperture(rng, image) < 0.4] = 0
    image = blur(image, log_uniform(rng, 0.3, min(0.6 + 0.12 * radius, 2.2)))

    grey = chance(rng, 0.45)
    grain = rng.standard_normal((SIZE, SIZE, 1 if grey or chance(rng, 0.5) else 3), np.float32)
    if chance(rng, 0.5):  # the noise of a photo that was enlarged
        sigma = rng.uniform(0.5, 1.1)
        grain = 2 * sigma * blur(grain, sigma).reshape(grain.shape)
    if grey:
        image = np.repeat(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None], 3, axis=2)
    image += contrast * log_uniform(rng, 0.01, 0.3) * grain
    if chance(rng, 0.12):
        labels[_grounds.add_caption(rng, image) == 0] = 0

    if chance(rng, 0.7):  # an exposure that loses neither the shadows nor the highlights
        image -= min(image.min(), 0)
        image /= max(image.max(), 1)
    photo = np.clip(image, 0, 1) ** log_uniform(rng, 0.7, 1.4)
    if chance(rng, 0.25):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))]
        _, encoded = cv2.imencode(".jpg", (photo * 255).astype(np.uint8), quality)
        photo = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)) / np.float32(255)
    return Scene(np.asarray(photo, np.float32), labels)
