"""How objects look, and painting them onto a ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unbraid.psa.finding.scenes._canvas import (
    SIZE,
    Floats,
    blur,
    chance,
    log_uniform,
    noise,
    random_colour,
    random_sign,
    sometimes,
    texture,
)
from unbraid.psa.finding.scenes._shapes import Mask

Contact = Literal["covers", "presses", "blends"]
"""Where objects overlap, the later one hides the other, they share a wall, or both show."""

# An object of which fewer pixels show is not labelled.
_LEAST_AREA = 8


@dataclass(frozen=True, kw_only=True)
class Look:
    """The appearance of a kind of object. Strengths are changes in lightness, on a scale of 1."""

    colour: Floats
    """The difference from the ground, `(3,)`."""
    variety: float
    """The spread of the logarithm of that difference between objects."""
    tint: float
    """The spread of each object's own colour."""
    dome: float
    """The share of the colour that fades toward the outline, as in a translucent ball."""
    rim: float
    rim_width: float
    halo: float
    relief: float
    """The strength of light from one side."""
    gloss: float
    pattern: Floats
    """A texture at its full strength, `(SIZE, SIZE)`."""
    core: Floats | None
    """The colour of a nucleus or a hollow, `(3,)`."""
    panels: float
    """The strength of straight-edged parts, such as windscreens, labels and clothes."""
    softness: float
    """The greatest blur of an object that is out of focus, in pixels."""


def micrograph_look(rng: Generator, ground: float, contrast: float, radius: float) -> Look:
    """Stained, fluorescent or dense objects, or clear ones that show by their edges alone."""
    polarity = 1 if ground < rng.uniform(0.3, 0.6) else -1
    clear = chance(rng, 0.2)
    body = contrast * (rng.uniform(0, 0.4) if clear else 1)
    edged = clear or chance(rng, 0.35)
    rim = (
        random_sign(rng) * contrast * rng.uniform(0.6, 1.2)
        if clear
        else body * rng.uniform(-0.8, 0.8)
    )
    grain = log_uniform(rng, 1, max(1.5, 0.45 * radius))
    return Look(
        colour=polarity * body * random_colour(rng, 0.9, sometimes(rng, 0.6, 0, 0.5)),
        variety=log_uniform(rng, 0.04, 0.5),
        tint=contrast * sometimes(rng, 0.15, 0, 0.25),
        dome=sometimes(rng, 0.55, 0.1, 0.8),
        rim=rim if edged else 0.0,
        rim_width=log_uniform(rng, 0.8, max(1.2, 0.3 * radius)),
        halo=-math.copysign(contrast, rim if clear else polarity) * sometimes(rng, 0.3, 0.2, 1.2),
        relief=contrast * sometimes(rng, 0.3, 0.1, 0.9),
        gloss=contrast * sometimes(rng, 0.08, 0.3, 1),
        pattern=contrast * log_uniform(rng, 0.02, 0.35) * texture(rng, grain),
        core=_core(rng, contrast, 0.15),
        panels=contrast * sometimes(rng, 0.08, 0.1, 0.4),
        softness=sometimes(rng, 0.3, 0.5, 1 + 0.12 * radius),
    )


def tissue_look(rng: Generator, ground: float, contrast: float, radius: float) -> Look:
    """Cells that fill the field, and that membranes or walls divide."""
    polarity = 1 if ground < rng.uniform(0.3, 0.6) else -1
    filled = chance(rng, 0.55)
    body = contrast * (rng.uniform(0.5, 1) if filled else rng.uniform(0, 0.3))
    rim = (
        -body * rng.uniform(0.35, 1)
        if filled and chance(rng, 0.75)
        else contrast * rng.uniform(0.5, 1)
    )
    grain = log_uniform(rng, 1, max(1.5, 0.35 * radius))
    return Look(
        colour=polarity * body * random_colour(rng, 0.9, sometimes(rng, 0.6, 0, 0.6)),
        variety=log_uniform(rng, 0.04, 0.4),
        tint=contrast * sometimes(rng, 0.3, 0, 0.15),
        dome=sometimes(rng, 0.5, 0.1, 0.8),
        rim=polarity * rim,
        rim_width=log_uniform(rng, 0.6, max(1, 0.22 * radius)),
        halo=0.0,
        relief=contrast * sometimes(rng, 0.25, 0.1, 0.6),
        gloss=0.0,
        pattern=abs(rim) * log_uniform(rng, 0.05, 0.45) * texture(rng, grain),
        core=_core(rng, contrast, 0.5),
        panels=0.0,
        softness=0.0,
    )


def solid_look(rng: Generator, ground: Floats, radius: float) -> Look:
    """An opaque thing in daylight, whose colour differs from the ground's, `(3,)`."""
    colour = np.zeros(3, np.float32)
    while np.abs(colour).max() < 0.12:
        colour = random_colour(rng, rng.uniform(0.05, 0.9), rng.uniform(0, 0.6)) - ground
    lightness = float((ground + colour).mean()) + 0.1
    grain = log_uniform(rng, 1, max(1.5, 0.4 * radius))
    return Look(
        colour=colour,
        variety=rng.uniform(0, 0.15),
        tint=sometimes(rng, 0.4, 0, 0.1),
        dome=0.0,
        rim=-lightness * sometimes(rng, 0.65, 0.1, 0.6),
        rim_width=log_uniform(rng, 1, max(1.5, 0.5 * radius)),
        halo=0.0,
        relief=lightness * sometimes(rng, 0.75, 0.1, 0.6),
        gloss=sometimes(rng, 0.35, 0.1, 0.7),
        pattern=lightness * log_uniform(rng, 0.02, 0.35) * texture(rng, grain),
        core=_core(rng, 0.3, 0.12),
        panels=sometimes(rng, 0.4, 0.08, 0.35),
        softness=0.0,
    )


def _core(rng: Generator, contrast: float, probability: float) -> Floats | None:
    if not chance(rng, probability):
        return None
    strength = random_sign(rng) * contrast * rng.uniform(0.3, 1)
    return strength * random_colour(rng, 0.9, sometimes(rng, 0.5, 0, 0.8))


def paint(
    rng: Generator,
    image: Floats,
    masks: Sequence[Mask],
    looks: Sequence[Look],
    contact: Contact,
    shadow: float = 0.0,
) -> NDArray[np.int32]:
    """Paint objects onto a ground, in place.

    Args:
        rng: The source of randomness.
        image: The ground, `(SIZE, SIZE, 3)`.
        masks: The objects.
        looks: Each object takes one of these at random.
        contact: What happens where objects overlap.
        shadow: The share of the light that an object's shadow takes away.

    Returns:
        Each pixel's object, or 0, `(SIZE, SIZE)`.
    """
    light = rng.uniform(0, 2 * math.pi)
    unevenness = np.clip(1 + rng.uniform(0, 0.5) * noise(rng, rng.uniform(4, 15)), 0.1, 2)
    level = np.array(cv2.mean(image)[:3], np.float32)
    # Light falls on objects as it does on the ground, but an opaque one hides the ground's texture.
    behind = np.asarray(cv2.blur(image, (41, 41)), np.float32)
    if shadow:
        behind = np.full_like(image, 1) * level
        _cast_shadows(rng, image, masks, light, shadow)
    labels = np.zeros((SIZE, SIZE), np.int32)
    deepest = np.zeros((SIZE, SIZE), np.float32)
    for label, (window, alpha) in enumerate(masks, start=1):
        look = looks[int(rng.integers(len(looks)))]
        inside = alpha > 0.5
        distance = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 5).astype(np.float32)
        distance = np.minimum(distance, SIZE)
        change = _surface(rng, look, distance, light, unevenness[window])
        if contact != "covers":
            depth = distance / distance.max()
            if contact == "presses":
                alpha = np.where(depth >= deepest[window], alpha, 0)
            inside &= depth > deepest[window]
            np.maximum(deepest[window], depth, out=deepest[window])
        if look.halo:
            glow = 2 * look.halo * blur(alpha, 1.8) * (1 - alpha) * unevenness[window]
            image[window] += glow[..., None]
        if look.softness:
            alpha = blur(alpha, 0.3 + look.softness * rng.random())
        if contact == "blends":
            # A second layer shows less than the first, as with absorbed light.
            image[window] += (alpha * np.where(labels[window] > 0, 0.6, 1))[..., None] * change
        else:
            image[window] += alpha[..., None] * (behind[window] + change - image[window])
        labels[window][inside] = label
    too_small = np.bincount(labels.ravel()) < _LEAST_AREA
    labels[too_small[labels]] = 0
    return labels


def _surface(
    rng: Generator, look: Look, distance: Floats, light: float, unevenness: Floats
) -> Floats:
    """An object's difference from the ground, `(h, w, 3)`, given the distance to its outline."""
    height, width = distance.shape
    inradius = float(distance.max())
    dome = np.sqrt(1 - (1 - distance / inradius) ** 2)
    top = rng.integers(SIZE - height + 1)
    left = rng.integers(SIZE - width + 1)
    shade = look.pattern[top : top + height, left : left + width] * rng.uniform(0.5, 1.3)
    if look.rim:
        shade += look.rim * unevenness * np.exp(-np.maximum(distance - 1, 0) / look.rim_width)
    if look.relief or look.gloss:
        down, across = np.gradient(blur(dome, 1.0) * inradius)
        facing = np.tanh(across * math.cos(light) + down * math.sin(light))
        shade += look.relief * facing
        shade += look.gloss * dome**4 * np.exp(-(((facing - 0.45) / 0.12) ** 2))
    strength = math.exp(np.clip(rng.normal(0, look.variety), -1.1, 0.7))
    change = (1 - look.dome * (1 - dome))[..., None] * look.colour + shade[..., None]
    change = strength * change + rng.normal(0, look.tint, 3).astype(np.float32)

    row, column = np.unravel_index(distance.argmax(), distance.shape)
    if look.core is not None and chance(rng, 0.85):
        centre = np.array([column, row]) + rng.normal(0, 0.15 * inradius, 2)
        axes = inradius * rng.uniform(0.6, 1.3, 2)
        core = np.zeros_like(distance)
        cv2.ellipse(core, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), 1, -1)
        change += blur(core, rng.uniform(0.5, 1.5))[..., None] * look.core
    if look.panels:
        angle = rng.uniform(0, 180)
        for _ in range(rng.integers(1, 4)):
            centre = np.array([column, row]) + rng.normal(0, 0.7 * inradius, 2)
            sides = inradius * rng.uniform(0.3, 2.2, 2)
            corners = cv2.boxPoints((centre.tolist(), sides.tolist(), angle))
            panel = np.zeros_like(distance)
            cv2.fillPoly(panel, [corners.astype(np.int32)], 1)
            change += (
                panel[..., None] * look.panels * random_sign(rng) * random_colour(rng, 0.8, 0.4)
            )
    return np.asarray(change, np.float32)


def _cast_shadows(
    rng: Generator, image: Floats, masks: Sequence[Mask], light: float, strength: float
) -> None:
    cover = np.zeros((SIZE, SIZE), np.float32)
    for window, alpha in masks:
        np.maximum(cover[window], alpha, out=cover[window])
    length = log_uniform(rng, 1, 9)
    shift = np.array([[1, 0, length * math.cos(light)], [0, 1, length * math.sin(light)]])
    shadows = np.asarray(cv2.warpAffine(cover, shift, (SIZE, SIZE)), np.float32)
    image *= 1 - strength * blur(shadows, log_uniform(rng, 0.6, 4))[..., None]
