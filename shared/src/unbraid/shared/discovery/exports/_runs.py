"""A label image as runs down its columns. Every segment's measures then come from one pass."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.errors import require


class LabelRuns:
    """The runs of uint8 `labels` `(H, W)`, in the order of COCO's run lengths.

    Attributes:
        present: The labels that have a pixel.
    """

    def __init__(self, labels: Tensor) -> None:
        self.height, self.width = labels.shape
        flat = cv2.transpose(labels.contiguous().numpy()).ravel()
        begins = np.empty(len(flat), bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:])
        begins[:: self.height] = True
        self._starts = np.flatnonzero(begins)
        self._lengths, self._labels = np.diff(self._starts, append=len(flat)), flat[self._starts]
        self.present: list[int] = np.unique(self._labels).tolist()

    def _of(self, label: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """The column, the first row and the length of each of its runs."""
        own = self._labels == label
        return *np.divmod(self._starts[own], self.height), self._lengths[own]

    def code(self, label: int) -> dict[str, Any]:
        """Its mask as COCO's compressed run lengths."""
        flips = self._starts[np.diff(self._labels == label, prepend=False)]
        counts = np.diff(flips, prepend=0, append=self.height * self.width).tolist()
        size = [self.height, self.width]
        code = require("pycocotools.mask", "coco").frPyObjects(
            {"size": size, "counts": counts}, *size
        )
        return {"size": size, "counts": code["counts"].decode()}

    def moments(self, label: int) -> tuple[int, float, float]:
        """Its area, and the x and y of its centre."""
        columns, tops, lengths = self._of(label)
        area = int(lengths.sum())
        return (
            area,
            float(lengths @ (columns + 0.5)) / area,
            float(lengths @ (tops + lengths / 2)) / area,
        )

    def box(self, label: int) -> list[int]:
        """Its left, top, width and height."""
        columns, tops, lengths = self._of(label)
        left, top = int(columns[0]), int(tops.min())
        return [left, top, int(columns[-1]) + 1 - left, int((tops + lengths).max()) - top]

    def shares(self, label: int, grid: tuple[int, ...]) -> NDArray[np.float64]:
        """The share it covers of each cell `(h, w)`, as adaptive average pooling takes them."""
        columns, tops, lengths = self._of(label)
        (top, bottom), (left, right) = map(_cells, (self.height, self.width), grid)
        down = (
            np.minimum((tops + lengths)[:, None], bottom) - np.maximum(tops[:, None], top)
        ).clip(0)
        sums = np.pad(down.cumsum(0), ((1, 0), (0, 0)))
        inside = sums[np.searchsorted(columns, right)] - sums[np.searchsorted(columns, left)]
        return np.asarray(inside.T / np.outer(bottom - top, right - left))


def _cells(pixels: int, cells: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    edges = np.arange(cells + 1) * pixels
    return edges[:-1] // cells, -(-edges[1:] // cells)
