"""Clusters among the targets' salient codes, and whether to believe them."""

import warnings
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.results import Evidence
from unbraid.shared.metrics import one_thread

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

Floats = NDArray[Any]

_SATURATION = 8.0
_MOST_CLUSTERS, _LEAST_MEMBERS = 10, 5
_LEAST_GAP = 0.1  # real codes are never quite Gaussian
_RESAMPLES, _CLOUDS, _MOST_JUDGES = 6, 12, 400


class ControlCentroid(NamedTuple):
    """Where the controls' salient codes lie, and how far the median one strays from there."""

    origin: Floats
    unit: float

    @classmethod
    def of(cls, controls: Floats) -> "ControlCentroid":
        """From their codes `(N, D)`."""
        origin = controls.mean(0, dtype=float)
        return cls(origin, float(np.median(np.linalg.norm(controls - origin, axis=1))) or 1.0)

    def severity(self, codes: Floats) -> Floats:
        """`(M,)`: 1 is as far out as the median control."""
        return np.asarray(np.linalg.norm(codes - self.origin, axis=1) / self.unit)

    def directions(self, codes: Floats) -> Floats:
        """Points in the unit ball, so that a severe case joins the milder ones of its kind."""
        lengths = np.sqrt(self.severity(codes) ** 2 + _SATURATION) * self.unit
        return np.asarray((codes - self.origin) / lengths[:, None])


class Partition(NamedTuple):
    """Centres `(k, D)` among directions, from the largest cluster to the smallest."""

    centres: Floats
    variance: float
    """Of a point about its centre, along the lines between centres."""

    @classmethod
    def fit(cls, points: Floats, count: int, seed: int = 0) -> "Partition":
        """By k-means."""
        fit = kmeans(points, count, 10, seed)
        centres = fit.cluster_centers_
        span = np.linalg.svd(centres - centres.mean(0), full_matrices=False)[2][: count - 1]
        variance = np.square((points - centres[fit.labels_]) @ span.T).mean()
        order = np.argsort(-np.bincount(fit.labels_, minlength=count), kind="stable")
        return cls(centres[order], max(float(variance), 1e-9))

    def probabilities(self, points: Floats) -> Floats:
        """`(M, k)`, as if each cluster were a round Gaussian."""
        from scipy import special

        squares = np.square(points[:, None] - self.centres).sum(-1)
        return np.asarray(special.softmax(-squares / (2 * self.variance), 1))


def kmeans(points: Floats, count: int, starts: int, seed: int = 0) -> "KMeans":
    """A fitted k-means, on one thread, which at these sizes is the quickest."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(count, n_init=starts, random_state=seed).fit(points)


def weigh(codes: Floats, centroid: ControlCentroid, seed: int) -> list[Evidence]:
    """The evidence for each k, from one salient code per subject, `(N, D)`.

    The clusters are set against those that k-means cuts from a single Gaussian cloud of codes with
    the same mean and covariance.
    """
    from scipy import stats
    from sklearn.metrics import adjusted_rand_score

    random = np.random.default_rng(seed)
    codes = random.permutation(codes.astype(float))[:_MOST_JUDGES]
    points = centroid.directions(codes)
    most = min(_MOST_CLUSTERS, len(np.unique(points, axis=0)) // _LEAST_MEMBERS)
    if most < 2:
        return []
    spread = np.atleast_2d(np.cov(codes.T))
    draws = random.multivariate_normal(codes.mean(0), spread, (_CLOUDS, len(codes)), "ignore")
    clouds = [centroid.directions(draw) for draw in draws]
    halves = [random.permutation(points)[: len(points) // 2] for _ in range(_RESAMPLES)]

    def gain(some: Floats, count: int, starts: int) -> float:
        left = kmeans(some, count, starts, seed).inertia_
        return float(np.log(some.var(0).sum() * len(some) / max(left, 1e-12)))

    found = []
    for count in range(2, most + 1):
        null = np.array([gain(cloud, count, 2) for cloud in clouds])
        gap = gain(points, count, 2) - null.mean()
        score = (gap - _LEAST_GAP) / max(null.std(ddof=1) * np.sqrt(1 + 1 / _CLOUDS), 1e-9)
        p_value = min(float(stats.t.sf(score, _CLOUDS - 1)) * (most - 1), 1)
        partitions = [kmeans(half, count, 4, seed).predict(points) for half in halves]
        agreement = np.mean([adjusted_rand_score(*pair) for pair in combinations(partitions, 2)])
        found.append(Evidence(count, gap, p_value, float(agreement)))
    return found


def subject_means(values: Floats, subjects: NDArray[Any]) -> Floats:
    """A row per subject, since repeats of one subject are not independent evidence."""
    _, index = np.unique(subjects, return_inverse=True)
    sums = np.zeros((index.max() + 1, values.shape[1]))
    np.add.at(sums, index, values)
    return np.asarray(sums / np.bincount(index)[:, None])
