"""Clusters among the targets' salient codes, and whether to believe them."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

from unbraid.sepclr.evaluation._probing import subject_means
from unbraid.sepclr.results import GAP_LEVEL, Subtypes
from unbraid.shared.metrics import one_thread

_MOST_CLUSTERS, _RESAMPLES, _MOST_JUDGES = 10, 10, 2000


def find_subtypes(
    codes: NDArray[Any], subjects: NDArray[Any], unseen: NDArray[np.bool_], seed: int
) -> Subtypes | None:
    """Run k-means on the targets' `codes`. The `unseen` subjects choose k and judge the result.

    Training can clump its own rows, which is why those have no say. Among the k whose clusters have
    gaps between them, the best silhouette wins. None says that there are too few unseen subjects.
    """
    random, codes = np.random.default_rng(seed), codes.astype(float)
    judges = random.permutation(subject_means(codes[unseen], subjects[unseen]))[:_MOST_JUDGES]
    counts = range(2, min(_MOST_CLUSTERS, len(np.unique(judges, axis=0)) // 4) + 1)
    if not counts:
        return None

    def kmeans(points: NDArray[Any], count: int) -> KMeans:
        return KMeans(count, n_init=5, random_state=seed).fit(points)

    def merit(fit: KMeans) -> tuple[bool, float]:
        labels = fit.predict(judges)
        silhouette = silhouette_score(judges, labels) if len(set(labels)) > 1 else -1
        return _gap(fit, judges) < GAP_LEVEL, silhouette

    with one_thread():
        best = max((kmeans(codes, count) for count in counts), key=merit)
        names, partitions = np.unique(subjects), []
        for _ in range(_RESAMPLES):
            half = np.isin(subjects, random.permutation(names)[: len(names) // 2])
            partitions.append(kmeans(codes[half], best.n_clusters).predict(codes))
    stability = np.mean([adjusted_rand_score(*pair) for pair in combinations(partitions, 2)])
    by_size = np.argsort(np.argsort(-np.bincount(best.labels_), kind="stable"))
    return Subtypes(by_size[best.labels_], float(stability), _gap(best, judges))


def _gap(fit: KMeans, points: NDArray[Any]) -> float:
    """Test the line from each centre to its nearest for fewer points midway than at either end.

    A density with one peak, however flat or skewed, cannot dip between two places.
    """
    centres, labels, worst = fit.cluster_centers_, fit.predict(points), 0.0
    for one, other in enumerate(pairwise_distances(centres).argsort(1)[:, 1]):
        line = centres[other] - centres[one]
        along = (points[np.isin(labels, (one, other))] - centres[one]) @ line / (line @ line)
        start, middle, end = np.histogram(along, [-0.25, 0.25, 0.75, 1.25])[0]
        worst = max(worst, float(binom.cdf(middle, middle + min(start, end), 0.5)))
    return worst
