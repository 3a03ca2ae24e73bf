"""How much of a photo has structure that its objects do not account for."""

from collections.abc import Sequence

import cv2
import numpy as np

from unbraid.psa.finding._pyramid import Pyramid
from unbraid.shared.discovery import Instance

# Edges are measured with the photo's longer side at this many pixels, which averages grain away.
_SIDE = 256
# An edge counts from this share of the objects' own, which are this quantile of their gradient.
_STRONG_SHARE = 0.5
_OBJECT_QUANTILE = 0.75
# This many of those pixels around an object belong to its outline.
_OUTLINE = 2


def clutter(objects: Sequence[Instance], pyramid: Pyramid) -> float:
    """Measure the share of a photo that lies off its objects, and yet on edges like theirs.

    Returns:
        Near 0 for a micrograph or a tabletop, and about 0.2 for an everyday scene.
    """
    if not objects:
        return 0.0
    smooth = cv2.GaussianBlur(pyramid.thumbnail(_SIDE), (0, 0), 1)
    gradient = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(2)
    height, width = gradient.shape
    covered = np.zeros(pyramid.size, np.uint8)
    for instance in objects:
        covered[instance.window][instance.mask] = 255
    shrunk = cv2.resize(covered, (width, height), interpolation=cv2.INTER_AREA)
    on_objects = cv2.dilate(shrunk, np.ones((2 * _OUTLINE + 1,) * 2, np.uint8)) > 0
    if not on_objects.any():
        return 0.0
    is_strong = gradient > _STRONG_SHARE * np.quantile(gradient[on_objects], _OBJECT_QUANTILE)
    return float(np.mean(is_strong & ~on_objects))
