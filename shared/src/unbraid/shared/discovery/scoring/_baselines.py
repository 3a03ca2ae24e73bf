"""What can be had without a model."""

import warnings

import torch
from torch import Tensor

from unbraid.shared.metrics import one_thread


def grid_masks(count: int, size: tuple[int, ...]) -> Tensor:
    """Exactly `count` blocks of equal area in about √count rows, as masks `(count, H, W)`."""
    height, width = size
    masks = torch.zeros(count, height, width)
    for row in torch.arange(count).tensor_split(round(count**0.5)):
        top, bottom = (int(edge) * height // count for edge in (row[0], row[-1] + 1))
        for column, block in enumerate(row):
            masks[
                block, top:bottom, column * width // len(row) : (column + 1) * width // len(row)
            ] = 1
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
