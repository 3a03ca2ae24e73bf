"""Compact regions that stand out from their surroundings, at every scale of a photo.

The candidates are the level sets of each colour channel, as for MSER. Each is judged by a few
samples of the image on, within and around its outline.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.discovery import Instance

Floats = NDArray[np.floating]
Contour = NDArray[np.integer]

_MOST_SIDE = 2048  # of the pyramid's levels, in pixels
_LEAST_SIDE = 40
_LIGHT_STEP = 4.0  # between level sets; about a difference that one can see
_COLOUR_STEP = 3.0
_AREAS = (16, 3000)  # of a blob, in a level's pixels
_LATER_AREA = 100  # the least at coarser levels; halving leaves no size out
_LEAST_SOLIDITY = 0.85  # below it a region is seldom one object, and slots find those better
_POINTS = 24  # samples along an outline
# The log odds of being an object. The weights are rounded from a logistic regression on the
# training parts of nuts, nuclei and COCO; each set gave the larger ones the same sign.
_BIAS = -33.6
_LEAST_ODDS = -3.0
_WEIGHTS = {
    "edge": 1.0,  # log of the lower quartile of the gradient along the outline
    "texture": -1.0,  # log of the median gradient within
    "contrast": 0.8,  # log of the distance between the colours within and around
    "clutter": -0.6,  # log of the spread of the colours around
    "solidity": 28.0,
    "area": 0.9,  # its log, up to the size at which the other measures are reliable
    "frame": 0.7,  # the share of the outline that is the photo's border
    "resolved": 1.2,  # how nearly it covers enough of the backbone's patches to be seen
    "saliency": 1.0,  # the backbone's, as far as it is resolved
}


class Blobs(NamedTuple):
    """Regions that do not overlap much, and the log odds `(n,)` that each is an object."""

    objects: list[Instance]
    odds: Floats


def find_blobs(photo: NDArray[np.uint8], saliency: Floats) -> Blobs:
    """Those of a photo `(H, W, 3)`, whose `saliency` is on the backbone's grid."""
    shapes: list[tuple[Contour, float]] = []
    odds: list[Floats] = [np.zeros(0)]
    for number, (scale, lab) in enumerate(_pyramid(photo)):
        if found := list(_level_sets(lab, _LATER_AREA if number else _AREAS[0])):
            measures = _measure(lab, found, saliency)
            terms = [weight * measures[name] for name, weight in _WEIGHTS.items()]
            odds.append(_BIAS + sum(terms[1:], terms[0]))
            shapes += [(outline, scale) for outline, _, _ in found]
    ranked = np.concatenate(odds)
    best = Blobs([], np.zeros(0))
    taken = np.zeros(photo.shape[:2], np.int32)
    kept = []
    areas = [0]
    for index in np.argsort(-ranked, kind="stable")[: (ranked > _LEAST_ODDS).sum()].tolist():
        outline, scale = shapes[index]
        one = _filled(outline, scale, photo.shape[:2])
        owners, shared = np.unique(taken[one.window][one.mask], return_counts=True)
        area = int(shared.sum())
        pairs = [(areas[o], s) for o, s in zip(owners.tolist(), shared.tolist(), strict=True) if o]
        # It is another outline of a better one, a part of one, or a clump of them.
        if any(s > 0.3 * (area + a - s) for a, s in pairs) or sum(s for _, s in pairs) > area / 2:
            continue
        part = taken[one.window]
        part[one.mask & (part == 0)] = len(areas)
        areas.append(area)
        best.objects.append(one)
        kept.append(index)
    return best._replace(odds=ranked[kept])


def _pyramid(photo: NDArray[np.uint8]) -> Iterator[tuple[float, Floats]]:
    """The photo in CIELAB at halving scales, each blurred by a pixel."""
    height, width = photo.shape[:2]
    scale = min(_MOST_SIDE / max(height, width), 1)
    while min(height, width) * scale >= _LEAST_SIDE:
        size = round(width * scale), round(height * scale)
        photo = np.asarray(cv2.resize(photo, size, interpolation=cv2.INTER_AREA))
        lab = cv2.cvtColor(photo.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        yield scale, np.asarray(cv2.GaussianBlur(lab, (0, 0), 1.0), np.float32)
        scale /= 2


def _level_sets(lab: Floats, least: int) -> Iterator[tuple[Contour, float, float]]:
    """The outline `(n, 2)`, area and solidity of each compact region above or below a level."""
    light = 11 * np.sqrt(lab[..., 0].clip(0) + 4)  # finer in the dark, where faint cells lie
    colours = [(lab[..., c].copy(), _COLOUR_STEP) for c in (1, 2) if np.ptp(lab[..., c]) > 8]
    shortest = 2.6 * math.sqrt(least)
    longest = 5.5 * math.sqrt(_AREAS[1])
    for channel, step in [(light, _LIGHT_STEP), *colours]:
        for level in np.arange(channel.min() + step / 2, channel.max(), step):
            above = channel > level
            for side in (above, ~above):
                contours = cv2.findContours(
                    side.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
                )
                for contour in (c for c in contours[0] if shortest <= len(c) <= longest):
                    rim = len(contour) / 2  # a contour runs through the centres of pixels
                    inner = -cv2.contourArea(contour, oriented=True)  # a hole's is negative
                    area = inner + rim
                    if inner > 0 and least <= area <= _AREAS[1]:
                        solidity = area / (cv2.contourArea(cv2.convexHull(contour)) + rim)
                        if solidity > _LEAST_SOLIDITY:
                            yield contour[:, 0], area, solidity


def _measure(
    lab: Floats, found: list[tuple[Contour, float, float]], saliency: Floats
) -> dict[str, Floats]:
    """What `_WEIGHTS` weighs, `(n,)` each."""
    corner = np.array(lab.shape[1::-1]) - 1
    outline = np.stack([c[np.arange(_POINTS) * len(c) // _POINTS] for c, _, _ in found])
    area, solidity = np.array([facts for _, *facts in found]).T
    centre = outline.mean(1, keepdims=True)
    spokes = outline - centre
    radii = np.linalg.norm(spokes, axis=2, keepdims=True).clip(0.5)
    within = centre + 0.55 * spokes
    around = outline + spokes * (2.5 / radii + 0.3)
    slopes = (cv2.Sobel(lab, -1, dx, 1 - dx, scale=1 / 8) ** 2 for dx in (0, 1))
    gradient = np.sqrt(np.asarray(sum(slopes)) @ np.ones(3, np.float32))

    def at(image: Floats, points: Floats | Contour) -> Floats:
        x, y = np.moveaxis(points.round().astype(int).clip(0, corner), -1, 0)
        return np.asarray(image[y, x])

    framed = ((outline <= 0) | (outline >= corner)).any(2)
    edges = np.sort(np.where(framed, np.inf, at(gradient, outline)), 1)
    quartile = np.nan_to_num(edges[np.arange(len(edges)), (~framed).sum(1) // 4], posinf=0)
    own = np.median(at(lab, within), 1)
    others = at(lab, around)
    ground = np.median(others, 1)
    resolved = np.minimum(np.sqrt(area / lab[..., 0].size * saliency.size) / 2, 1)
    salient = (
        at(np.asarray(cv2.resize(saliency, tuple(corner + 1)), np.float32), within)
        .mean(1)
        .clip(-1.5, 1.5)
    )
    return {
        "edge": np.log(quartile + 0.1),
        "texture": np.log(np.median(at(gradient, within), 1) + 0.2),
        "contrast": np.log1p(np.linalg.norm(own - ground, axis=1)),
        "clutter": np.log1p(np.median(np.linalg.norm(others - ground[:, None], axis=2), 1)),
        "solidity": solidity.clip(max=0.97),
        "area": np.log(area.clip(max=150)),
        "frame": framed.mean(1),
        "resolved": resolved,
        "saliency": resolved * salient,
    }


def _filled(outline: Contour, scale: float, size: tuple[int, ...]) -> Instance:
    """The region within an outline of a level at `scale`, in the pixels of a photo of `size`."""
    left, top, width, height = cv2.boundingRect(outline)
    mask = np.zeros((height + 2, width + 2), np.uint8)
    cv2.fillPoly(mask, [outline], (255,), offset=(1 - left, 1 - top))
    x = round((left - 1) / scale)
    y = round((top - 1) / scale)
    if scale < 1:
        mask = np.asarray(
            cv2.resize(cv2.GaussianBlur(mask, (3, 3), 0.6), None, None, 1 / scale, 1 / scale)
        )
    inside = mask[max(-y, 0) : size[0] - y, max(-x, 0) : size[1] - x] > 110
    return Instance.of(inside, max(x, 0), max(y, 0))
