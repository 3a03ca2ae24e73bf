"""Grouping objects across photos, without labels."""

import numpy as np
from numpy.typing import NDArray

# Linkage takes quadratic time, so any further objects join the group with the nearest mean.
_MOST_LINKED = 3000
_GROUP_COUNTS = (*range(2, 9), 10, 12, 16, 20, 28, 40)
# Kaufman and Rousseeuw's bound for any structure at all.
_LEAST_SILHOUETTE = 0.25
# Of the cuts whose silhouettes are this near the best, the one with the fewest groups is taken.
_AS_GOOD = 0.05
# Unit vectors whose total variance is above this are never of one kind of thing.
_VARIED = 0.5


def group_vectors(vectors: NDArray[np.float32]) -> NDArray[np.intp]:
    """Ward's linkage of centred `vectors` `(n, C)`, cut by silhouette. Group 0 is the largest."""
    from scipy.cluster import hierarchy

    one_group = np.zeros(len(vectors), np.intp)
    if len(vectors) < 4:
        return one_group
    points = vectors - vectors.mean(0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-9)
    sample = points[np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_LINKED])]
    tree = hierarchy.ward(sample)
    distances = (1 - sample @ sample.T).clip(0)
    np.fill_diagonal(distances, 0)
    # With more groups than members, each object that several photos show would get its own.
    counts = [count for count in _GROUP_COUNTS if count**2 <= len(sample)]
    cuts = [hierarchy.fcluster(tree, count, "maxclust") - 1 for count in counts]
    scores = [silhouette(distances, cut) for cut in cuts]
    if max(scores) < _LEAST_SILHOUETTE and vectors.var(0).sum() < _VARIED:
        return one_group
    is_as_good = np.array(scores) >= max(scores) - _AS_GOOD
    groups = cuts[int(is_as_good.argmax())]
    if len(sample) < len(points):
        means = np.stack([sample[groups == group].mean(0) for group in range(groups.max() + 1)])
        groups = (points @ means.T).argmax(1)
    largest_first = np.argsort(-np.bincount(groups), kind="stable")
    return np.asarray(np.argsort(largest_first)[groups])


def silhouette(distances: NDArray[np.float32], groups: NDArray[np.intp]) -> float:
    """The mean silhouette, from `distances` `(n, n)`. Importing scikit-learn's takes a second."""
    sizes = np.bincount(groups)
    if len(sizes) == 1:
        return 0.0
    members = np.eye(len(sizes), dtype=bool)[groups]
    totals = distances @ members.astype(distances.dtype)
    within = totals[members] / np.maximum(sizes[groups] - 1, 1)
    nearest = np.where(members, np.inf, totals / sizes).min(1)
    values = (nearest - within) / np.maximum(nearest, within).clip(1e-12)
    return float(np.where(sizes[groups] > 1, values, 0).mean())
