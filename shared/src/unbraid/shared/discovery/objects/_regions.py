"""The connected regions of a segmentation: which are objects, and which belong together."""

import functools

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from unbraid.shared.discovery.objects._edges import Labels

Values = NDArray[np.float64]

# A part with less than this share of the photo joins its neighbour.
_SPECK = 0.002
# So does a sliver, such as a halo, of whose pixels less than this share is off its outline,
_LEAST_INSIDE = 0.1
# unless the photo has fewer pixels a side than this, when real objects are as thin.
_FINE_SIDE = 48
# Labels are bytes, and the watershed needs one more.
_MOST_REGIONS = 254
# What a region loses in objectness if its whole outline is the photo's frame.
_FRAME_PENALTY = 2.0
# The two constants of the cost in `Regions.merge`.
_SIZE_POWER = 0.25
_OBJECT_WEIGHT = 0.15
# Regions with less objectness than this may join without touching, as parts of one background.
_SCATTERED_BELOW = 0.5


def connected_parts(labels: Labels) -> Labels:
    """Number each connected part of each label. Specks and slivers go to the nearest other."""
    parts = np.zeros(labels.shape, np.int32)
    count = 0
    for label in np.unique(labels):
        inside = labels == label
        found, numbers = cv2.connectedComponents(inside.view(np.uint8))
        parts[inside] = numbers[inside] + count - 1
        count += found - 1
    areas = np.bincount(parts.ravel())
    inner = cv2.morphologyEx(parts.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0
    kept = areas >= _SPECK * labels.size
    if min(labels.shape) >= _FINE_SIDE:
        kept &= np.bincount(parts[inner], minlength=count) >= _LEAST_INSIDE * areas
    kept[areas.argmax()] = True
    kept[np.argsort(-areas, kind="stable")[_MOST_REGIONS:]] = False
    nearest = ndimage.distance_transform_edt(
        ~kept[parts], return_distances=False, return_indices=True
    )
    return _renumbered(parts[tuple(nearest)])


def cell_shares(labels: Labels, grid: tuple[int, ...]) -> Tensor:
    """How much of each cell of a `grid` each label covers, `(S, h, w)`."""
    members = torch.from_numpy(labels == np.arange(int(labels.max()) + 1)[:, None, None])
    if labels.shape == tuple(grid):
        return members.float()
    # Average pooling, as two products. They are many times quicker, and their counts are exact.
    down, across = map(cell_windows, labels.shape, grid)
    return down @ members.float() @ across.T / down.sum(1, True) / across.sum(1)


@functools.lru_cache(64)
def cell_windows(pixels: int, cells: int) -> Tensor:
    """Which pixels of one axis each cell touches, `(cells, pixels)`."""
    pixel = np.arange(pixels)
    cell = np.arange(cells)[:, None]
    touches = ((pixel + 1) * cells > cell * pixels) & (pixel * cells < (cell + 1) * pixels)
    return torch.from_numpy(touches).float()


def mean_under(labels: Labels, maps: Tensor) -> Tensor:
    """The mean of `maps` `(C, h, w)` under each label, `(S, C)`."""
    shares = cell_shares(labels, maps.shape[1:]).flatten(1)
    return shares @ maps.flatten(1).T.float().cpu() / shares.sum(1, keepdim=True).clamp_min(1e-9)


class Regions:
    """The sizes, outlines and neighbours of the regions of `labels`, which `merge` joins.

    Args:
        labels: `(h, w)`, counted from 0 without gaps.
        saliency: `(·, ·)`: about 1 on objects, and -1 on the background.
    """

    def __init__(self, labels: Labels, saliency: Tensor) -> None:
        count = int(labels.max()) + 1
        self.labels = labels
        self.area = np.bincount(labels.ravel()) / labels.size
        self.saliency = mean_under(labels, saliency[None])[:, 0].double().numpy()
        rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        self.frame = np.bincount(rim, minlength=count).astype(float)
        self.contact = np.zeros((count, count))
        for a, b in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
            np.add.at(self.contact, (a[a != b], b[a != b]), 1)
        self.contact += self.contact.T

    @property
    def on_frame(self) -> Values:
        """The share of each region's outline that is the photo's frame."""
        share: Values = self.frame / np.maximum(self.frame + self.contact.sum(1), 1)
        return share

    @property
    def objectness(self) -> Values:
        """Above 0 for most objects, and below it for most of the background."""
        return np.asarray(self.saliency - _FRAME_PENALTY * self.on_frame)

    def merge(self, tokens: Tensor, limit: float, most: int) -> Labels:
        """Join the cheapest pair while it costs less than `limit`, or more than `most` are left.

        Regions of areas m and n, whose mean tokens have the cosine c, cost

            (1 - c) (mn / (m + n))^¼ exp(0.15 objectness)

        with the greater objectness of the two. So small and plain regions go first. Objects join
        only where they touch, which keeps look-alikes apart. It changes this object's measures.

        Args:
            tokens: `(D, ·, ·)`.
            limit: The cost at which to stop.
            most: How many regions there may be.

        Returns:
            The new labels, `(h, w)`.
        """
        means = mean_under(self.labels, tokens).double().numpy()
        owner = np.arange(len(means))
        for left in range(len(means), 1, -1):
            cost = self._costs(means, owner == np.arange(len(owner)))
            stays, goes = divmod(int(cost.argmin()), len(owner))
            if left <= most and cost[stays, goes] >= limit:
                break
            share = self.area[goes] / (self.area[stays] + self.area[goes])
            for values in (means, self.saliency):
                values[stays] += share * (values[goes] - values[stays])
            for values in (self.area, self.frame, self.contact, self.contact.T):
                values[stays] += values[goes]
            self.contact[stays, stays] = 0
            self.contact[goes] = 0
            self.contact[:, goes] = 0
            owner[owner == goes] = stays
        return _renumbered(owner[self.labels])

    def _costs(self, means: Values, alive: NDArray[np.bool_]) -> Values:
        unit = means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-9)
        objectness = self.objectness.clip(-1.5, 1.5)
        greater = np.maximum(objectness, objectness[:, None])
        size = self.area * self.area[:, None] / (self.area + self.area[:, None])
        cost = (1 - unit @ unit.T).clip(1e-4) * size**_SIZE_POWER * np.exp(_OBJECT_WEIGHT * greater)
        allowed = ((self.contact > 0) | (greater < _SCATTERED_BELOW)) & alive & alive[:, None]
        np.fill_diagonal(allowed, False)
        return np.where(allowed, cost, np.inf)


def _renumbered(labels: NDArray[np.integer]) -> Labels:
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape).astype(np.uint8)
