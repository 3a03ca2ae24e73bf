"""Vectors of an object's colour, texture, size and shape, which need no backbone."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.discovery import Instance

# For each measure, the difference at which two objects clearly look unlike in it.
_UNITS = {
    "lightness": 30.0,
    "green to red": 12.0,
    "blue to yellow": 12.0,
    "log spread of lightness": 0.9,
    "log roughness": 0.7,
    "log area": 1.0,
    "log elongation": 0.6,
    "solidity": 0.2,
}
# Each measure becomes a point on two circles: one for the unit, and a slower one that keeps very
# different values from coming round to meet.
_FREQUENCIES = np.array([1.0, 0.3])
# A larger object is shrunk to this side before it is measured.
_SIDE = 48

APPEARANCE_WIDTH = 2 * len(_UNITS) * len(_FREQUENCIES)


def appearance_vectors(picture: NDArray[np.uint8], objects: Sequence[Instance]) -> Tensor:
    """Unit vectors `(n, C)`, whose cosine falls with each difference between two objects."""
    measures = np.array([_measure(picture, instance) for instance in objects])
    in_units = measures.reshape(-1, len(_UNITS)) / list(_UNITS.values())
    angles = np.kron(in_units, _FREQUENCIES)
    vectors = np.hstack([np.cos(angles), np.sin(angles)]) / math.sqrt(angles.shape[1])
    return torch.from_numpy(vectors).float()


def _measure(picture: NDArray[np.uint8], instance: Instance) -> list[float]:
    """The measures that `_UNITS` names."""
    crop: cv2.typing.MatLike = picture[instance.window]
    mask: cv2.typing.MatLike = instance.mask.view(np.uint8)
    scale = _SIDE / max(mask.shape)
    if scale < 1:
        size = [max(round(side * scale), 1) for side in mask.shape[::-1]]
        crop = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
        shares = cv2.resize(255 * mask, size, interpolation=cv2.INTER_AREA)
        mask = (shares > shares.max() // 2).view(np.uint8)
    lab = cv2.cvtColor(crop.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    mean, spread = cv2.meanStdDev(lab, mask=mask)
    roughness, *_ = cv2.mean(np.abs(cv2.Laplacian(lab[..., 0], -1)), mask)

    points = cv2.findNonZero(mask)
    _, sides, _ = cv2.minAreaRect(points)
    hull = cv2.convexHull(points)
    # The hull runs through the centres of pixels, so half of its length lies outside it.
    hull_area = cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 + 1
    return [
        *mean[:, 0],
        math.log1p(spread[0, 0]),
        math.log1p(roughness),
        math.log(instance.area),
        math.log((max(sides) + 1) / (min(sides) + 1)),
        min(len(points) / hull_area, 1),
    ]
