"""Grouping objects across photos, without labels."""

import numpy as np
from numpy.typing import NDArray

_MOST_LINKED = 3000  # the others join the group with the nearest mean
_COUNTS = (*range(2, 9), 10, 12, 16, 20, 28, 40)
_LEAST_SILHOUETTE = 0.25  # Kaufman and Rousseeuw's bound for any structure at all
_VARIED = 0.5  # a total variance of unit vectors above this is never one kind of thing


def group_vectors(vectors: NDArray[np.float32], seed: int = 0) -> NDArray[np.intp]:
    """Ward's linkage of centred `vectors` `(n, C)`, cut by silhouette. Group 0 is largest."""
    from scipy.cluster import hierarchy
    from sklearn.metrics import silhouette_score

    if len(vectors) < 4:
        return np.zeros(len(vectors), np.intp)
    points = vectors - vectors.mean(0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-9)
    sample = points[np.sort(np.random.default_rng(seed).permutation(len(points))[:_MOST_LINKED])]
    tree, distances = hierarchy.ward(sample), (1 - sample @ sample.T).clip(0)
    np.fill_diagonal(distances, 0)
    # With more groups than members, each object that several photos show would get its own.
    cuts = [hierarchy.fcluster(tree, k, "maxclust") - 1 for k in _COUNTS if k * k <= len(sample)]
    scores = [silhouette_score(distances, c, metric="precomputed") if c.any() else 0 for c in cuts]
    if max(scores) < _LEAST_SILHOUETTE and vectors.var(0).sum() < _VARIED:
        return np.zeros(len(vectors), np.intp)
    groups = cuts[int(np.argmax(scores))]
    if len(sample) < len(points):
        means = np.stack([sample[groups == group].mean(0) for group in range(groups.max() + 1)])
        groups = (points @ means.T).argmax(1)
    ranks: NDArray[np.intp] = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]
    return ranks
