"""An animal's keypoints as a body."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_FRAMES_FOR_BONES = 500
_LEFT = re.compile(r"left|^l|(?<![a-z])l(?![a-z])|(?-i:(?<=[a-z])L(?![a-z]))", re.I)


@dataclass(frozen=True)
class Skeleton:
    """An animal's keypoints, with their gaps interpolated.

    Attributes:
        points: `(T, P, 2 or 3)` in body lengths. A z is the height over the floor.
        missing: The share of them that each frame lacked, `(T,)`.
        names: Those of the points, if they are known.
        to_file: From `points` to the file's own x and y: an affine map `(2 or 3 + 1, 2)`.
    """

    points: Floats
    missing: Floats
    to_file: Floats
    names: Sequence[str] = ()

    @classmethod
    def of(
        cls, points: Floats, length: float, axes: Floats | None = None, names: Sequence[str] = ()
    ) -> "Skeleton":
        """Fill the gaps of some keypoints, and remove their spikes.

        Args:
            points: `(T, P, 2 or 3)`, with NaN for gaps, and with any z pointing up.
            length: The body's length, in the same unit.
            axes: The rows of this matrix are those axes in the file's, if it has others.
            names: Those of the points.

        Returns:
            The skeleton.
        """
        frames = np.arange(len(points))
        known = np.asarray(np.isfinite(points).all(-1))
        whole = np.zeros(points.shape, np.float32)
        for point in range(points.shape[1]):
            if known[:, point].any():
                where = known[:, point]
                values = points[where, point]
            else:  # a point that is never found lies at the centre
                where = np.asarray(known.any(1))
                values = np.nanmean(points[where], 1)
            for axis, column in enumerate(values.T):
                whole[:, point, axis] = np.interp(frames, frames[where], column) / length
        before = whole[:-2]
        after = whole[2:]
        # This is the median of three frames.
        whole[1:-1] = whole[1:-1].clip(np.minimum(before, after), np.maximum(before, after))
        origin = np.zeros(points.shape[2], np.float32)
        origin[2:] = np.median(whole[..., 2:].min(1), 0)
        whole -= origin
        linear = length * (np.eye(len(origin)) if axes is None else axes)[:, :2]
        return cls(whole, 1 - known.mean(1), np.vstack([linear, origin @ linear]), names)

    @cached_property
    def image_points(self) -> Floats:
        """The file's own x and y, `(T, P, 2)`, to draw on its video."""
        return np.asarray(self.points @ self.to_file[:-1] + self.to_file[-1])

    @cached_property
    def bones(self) -> list[list[int]]:
        """Pairs of points: the tree that joins those which are near and keep their distance."""
        from scipy import sparse

        some = self.points[:: math.ceil(len(self.points) / _FRAMES_FOR_BONES)]
        distances = np.linalg.norm(some[:, :, None] - some[:, None], axis=-1)
        low, middle, high = np.quantile(distances, [0.2, 0.5, 0.8], 0)
        costs = middle + high - low + 1e-6
        # Two knees are near each other, but no bone joins the left side to the right.
        left, right = np.array(left_and_right(self.names), int).reshape(-1, 2).T
        costs[np.ix_(left, right)] += costs.max()
        tree = sparse.csgraph.minimum_spanning_tree(np.maximum(costs, costs.T))
        return [*np.transpose(tree.nonzero()).tolist()]

    @cached_property
    def height(self) -> float:
        """How high over the floor it gets, in body lengths; or 0 in 2D."""
        return float(np.quantile(self.points[..., 2:].max((1, 2), initial=0), 0.99))


def left_and_right(names: Sequence[str]) -> list[tuple[int, int]]:
    """The places of pairs of names such as `left_ear` and `right_ear`, or `wingL` and `wingR`."""
    places = {name.lower(): place for place, name in enumerate(names)}
    pairs = []
    for place, name in enumerate(names):
        twin = _LEFT.sub(lambda word: "right" if len(word[0]) > 1 else "r", name).lower()
        if twin != name.lower() and twin in places:
            pairs.append((place, places[twin]))
    return pairs
