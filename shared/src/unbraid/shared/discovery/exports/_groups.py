"""Grouping objects across photos, without labels."""

import numpy as np
from numpy.typing import NDArray

_MOST_LINKED = 4000  # the others join the group with the nearest mean
_DISTANCE = 0.75


def group_vectors(vectors: NDArray[np.float32], seed: int = 0) -> NDArray[np.intp]:
    """Average linkage on the cosine, for unit `vectors` `(n, C)`. Group 0 is the largest."""
    from sklearn.cluster import AgglomerativeClustering

    if len(vectors) < 2:
        return np.zeros(len(vectors), np.intp)
    sample = vectors[np.sort(np.random.default_rng(seed).permutation(len(vectors))[:_MOST_LINKED])]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=_DISTANCE
    )
    groups = linkage.fit_predict((1 - sample @ sample.T).clip(0))
    if len(sample) < len(vectors):
        means = np.stack([sample[groups == group].mean(0) for group in range(groups.max() + 1)])
        parts = np.array_split(vectors, -(-len(vectors) // _MOST_LINKED))
        groups = np.concatenate([(part @ means.T).argmax(1) for part in parts])
    ranks: NDArray[np.intp] = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]
    return ranks
