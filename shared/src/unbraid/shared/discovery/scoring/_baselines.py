"""What can be had without a model."""

import warnings
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.discovery.objects._instances import Instance, instances_of
from unbraid.shared.metrics import one_thread

# A thresholded region of fewer pixels is noise.
_LEAST_AREA = 20
# The top-hat filter's window, as a share of the photo's longer side.
_TOP_HAT_SHARE = 1 / 8


@dataclass(frozen=True)
class Threshold:
    """Otsu's threshold, and the connected regions beyond it."""

    dark: bool
    """Whether objects are darker than the ground."""
    flatten: bool
    """Whether a top-hat filter first removes an uneven ground."""

    def objects(self, picture: NDArray[np.uint8]) -> list[Instance]:
        """Those of a picture `(H, W, 3)`. Those of the usual size score highest."""
        grey = cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (0, 0), 1)
        if self.dark:
            grey = cv2.bitwise_not(grey)
        if self.flatten:
            side = max(round(_TOP_HAT_SHARE * max(grey.shape)), 3)
            grey = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, np.ones((side, side), np.uint8))
        _, beyond = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(beyond)
        too_small = statistics[:, cv2.CC_STAT_AREA] < _LEAST_AREA
        regions = instances_of(np.where(too_small.take(labels.astype(np.intp)), 0, labels))
        if not regions:
            return []
        log_areas = np.log([region.area for region in regions])
        usual = np.median(log_areas)
        return [
            region._replace(score=float(np.exp(-abs(log_area - usual))))
            for region, log_area in zip(regions, log_areas, strict=True)
        ]


THRESHOLDS = tuple(Threshold(dark, flatten) for dark in (False, True) for flatten in (False, True))
"""The variants that a user would try. The baseline is the one that suits the true masks best."""


def grid_masks(count: int, size: tuple[int, ...]) -> Tensor:
    """Exactly `count` blocks of equal area in about √count rows, as masks `(count, H, W)`."""
    height, width = size
    masks = torch.zeros(count, height, width)
    for row in torch.arange(count).tensor_split(round(count**0.5)):
        top = int(row[0]) * height // count
        bottom = int(row[-1] + 1) * height // count
        for column, block in enumerate(row):
            left = column * width // len(row)
            right = (column + 1) * width // len(row)
            masks[block, top:bottom, left:right] = 1
    return masks


def kmeans_masks(features: Tensor, count: int, seed: int = 0) -> Tensor:
    """scikit-learn's k-means on the cells of `features` `(C, h, w)`, best of three starts.

    The masks `(count, h, w)` are negative distances, so they resize as smoothly as a model's do.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    cells = features.flatten(1).T.cpu().numpy()
    kmeans = KMeans(min(count, len(cells)), n_init=3, random_state=seed)
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer colours than clusters
        distances = torch.from_numpy(kmeans.fit_transform(cells))
    return -distances.T.reshape(-1, *features.shape[1:])
