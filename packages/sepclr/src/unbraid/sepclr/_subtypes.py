"""Clusters among the targets' salient codes, and whether to believe them."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from unbraid.shared.metrics import one_thread

_MOST_CLUSTERS, _RESAMPLES, _NULL_DRAWS, _MOST_ROWS = 10, 10, 39, 600
_STABLE = 0.75


class Subtypes(NamedTuple):
    """The best partition of the targets."""

    labels: NDArray[np.int64]
    """A subtype per target row, numbered from the largest."""
    stability: float
    """The mean adjusted Rand index between partitions fitted on random halves of the subjects."""
    silhouette: float
    """Among the unseen subjects."""
    null_silhouette: float
    """The most that one Gaussian blob with their covariance reached in 39 tries."""

    @property
    def believable(self) -> bool:
        """Stable, and more clustered than a blob."""
        return self.stability >= _STABLE and self.silhouette > self.null_silhouette


def find_subtypes(
    codes: NDArray[Any], subjects: NDArray[Any], unseen: NDArray[np.bool_], seed: int
) -> Subtypes | None:
    """Run k-means on the target rows' `codes`, with k chosen by silhouette among the `unseen` rows.

    Training spreads its own rows out and can clump them, so only unseen ones judge the clusters.
    None says that there are too few of those.
    """
    random = np.random.default_rng(seed)
    judges = _subject_means(codes[unseen], subjects[unseen])
    judges = random.permutation(judges)[:_MOST_ROWS]
    counts = range(2, min(_MOST_CLUSTERS, len(np.unique(judges, axis=0)) // 4) + 1)
    if not counts:
        return None

    def kmeans(points: NDArray[Any], count: int, starts: int = 5) -> KMeans:
        return KMeans(count, n_init=starts, random_state=seed).fit(points)

    def silhouette(points: NDArray[Any], labels: NDArray[Any]) -> float:
        return float(silhouette_score(points, labels)) if len(set(labels)) > 1 else -1.0

    with one_thread():
        fits = {count: kmeans(codes, count) for count in counts}
        scores = {
            k: silhouette(judges, fit.predict(judges.astype(codes.dtype)))
            for k, fit in fits.items()
        }
        count = max(counts, key=scores.__getitem__)
        spread = np.atleast_2d(np.cov(judges.T))
        blobs = random.multivariate_normal(judges.mean(0), spread, (_NULL_DRAWS, len(judges)))
        null = max(silhouette(blob, kmeans(blob, count, 1).labels_) for blob in blobs)
        names, partitions = np.unique(subjects), []
        for _ in range(_RESAMPLES):
            half = np.isin(subjects, random.permutation(names)[: max(len(names) // 2, count)])
            partitions.append(kmeans(codes[half], count).predict(codes))
    stability = np.mean([adjusted_rand_score(*pair) for pair in combinations(partitions, 2)])
    by_size = np.argsort(np.argsort(-np.bincount(fits[count].labels_), kind="stable"))
    return Subtypes(by_size[fits[count].labels_], float(stability), scores[count], null)


def _subject_means(codes: NDArray[Any], subjects: NDArray[Any]) -> NDArray[Any]:
    """Repeats of one subject lie close together, and would pass for a cluster."""
    _, index = np.unique(subjects, return_inverse=True)
    sums = np.zeros((index.max() + 1, codes.shape[1]))
    np.add.at(sums, index, codes)
    return np.asarray(sums / np.bincount(index)[:, None])
