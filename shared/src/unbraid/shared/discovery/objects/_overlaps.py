"""Which objects of two lists overlap, and by how much."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.discovery.objects._instances import Instance

# Boxes are compared a band of this many objects at a time, which bounds time and memory.
_BAND = 256


class Overlaps(NamedTuple):
    """The P pairs of objects that share a pixel. Each field is `(P,)`."""

    first: NDArray[np.intp]
    """The index of each pair's object in the first list."""
    second: NDArray[np.intp]
    shared: NDArray[np.float64]
    """The area of their intersection."""
    iou: NDArray[np.float64]


def areas(objects: Sequence[Instance]) -> NDArray[np.float64]:
    """Each object's area in pixels, `(n,)`."""
    return np.array([instance.area for instance in objects], np.float64)


def overlaps(first: Sequence[Instance], second: Sequence[Instance]) -> Overlaps:
    """Find the pairs of one object from each list that overlap."""
    first_corners = _corners(first)
    second_corners = _corners(second)
    from_the_top = np.argsort(first_corners[:, 1], kind="stable")
    pairs = []
    for start in range(0, len(first), _BAND):
        band = from_the_top[start : start + _BAND]
        top = first_corners[band, 1].min()
        bottom = first_corners[band, 3].max()
        near = np.flatnonzero((second_corners[:, 1] < bottom) & (second_corners[:, 3] > top))
        low = np.maximum(first_corners[band, None, :2], second_corners[near, :2])
        high = np.minimum(first_corners[band, None, 2:], second_corners[near, 2:])
        rows, columns = np.nonzero((high > low).all(2))
        boxes = np.hstack([low[rows, columns], high[rows, columns]]).tolist()
        for i, j, box in zip(band[rows].tolist(), near[columns].tolist(), boxes, strict=True):
            if count := np.count_nonzero(_within(first[i], box) & _within(second[j], box)):
                pairs.append((i, j, count))
    in_first, in_second, shared = np.array(pairs, np.intp).reshape(-1, 3).T
    union = areas(first)[in_first] + areas(second)[in_second] - shared
    return Overlaps(in_first, in_second, shared.astype(np.float64), shared / union)


def shared_areas(first: Sequence[Instance], second: Sequence[Instance]) -> NDArray[np.float64]:
    """The pixels that each object of a short list shares with each of another, `(n, m)`."""
    pairs = overlaps(first, second)
    table = np.zeros((len(first), len(second)))
    table[pairs.first, pairs.second] = pairs.shared
    return table


def ious(first: Sequence[Instance], second: Sequence[Instance]) -> NDArray[np.float64]:
    """Their intersections over their unions, `(n, m)`."""
    shared = shared_areas(first, second)
    return np.asarray(shared / (np.add.outer(areas(first), areas(second)) - shared))


def best_ious(first: Sequence[Instance], second: Sequence[Instance]) -> NDArray[np.float64]:
    """For each object of the first list, its greatest IoU with one of the second, `(n,)`."""
    pairs = overlaps(first, second)
    best = np.zeros(len(first))
    np.maximum.at(best, pairs.first, pairs.iou)
    return best


def _corners(objects: Sequence[Instance]) -> NDArray[np.intp]:
    """Left, top, right and bottom, `(n, 4)`."""
    corners = np.array([instance.box for instance in objects], np.intp).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return corners


def _within(instance: Instance, box: Sequence[int]) -> NDArray[np.bool_]:
    left, top, right, bottom = box
    rows = slice(top - instance.top, bottom - instance.top)
    columns = slice(left - instance.left, right - instance.left)
    return instance.mask[rows, columns]
