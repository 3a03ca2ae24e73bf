"""Clusters among the targets' salient codes, and whether to believe them."""

import warnings
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.results import GAP_LEVEL, Evidence, best_evidence
from unbraid.sepclr.small_fits import many_kmeans, nearest_centres
from unbraid.shared.metrics import adjusted_rand, one_thread

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

Floats = NDArray[Any]

_SATURATION = 8.0
_ALWAYS_TRIED, _MOST_CLUSTERS, _LEAST_MEMBERS = 10, 30, 5
_PATIENCE = 3  # past ten clusters, the search goes on while the best k is within this of the last
_SAME_KIND = 0.7  # the cosine of 45°; on ten real tables it keeps k nearer to the true one
# In the controls' spread along one axis. Their own clumps, such as two sexes, lie about 2 apart.
_LEAST_APART = 3.3
_REFITS = 16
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
    refits: Floats | None = None
    """The centres of bootstrap samples of the subjects, matched to these, `(B, k, D)`."""

    @classmethod
    def fit(cls, points: Floats, count: int, seed: int = 0) -> "Partition":
        """By k-means."""
        fit = kmeans(points, count, 10, seed)
        centres = fit.cluster_centers_
        span = np.linalg.svd(centres - centres.mean(0), full_matrices=False)[2][: count - 1]
        variance = np.square((points - centres[fit.labels_]) @ span.T).mean()
        order = np.argsort(-np.bincount(fit.labels_, minlength=count), kind="stable")
        return cls(centres[order], max(float(variance), 1e-9))

    def refitted(self, points: Floats, subjects: NDArray[Any], seed: int) -> "Partition":
        """With `refits`, from the `points` that it was fitted to and their subjects' numbers."""
        from scipy.optimize import linear_sum_assignment

        random, count, refits = np.random.default_rng(seed), len(self.centres), []
        labels = self.labels(points)
        for number in range(_REFITS):
            # Weights that are never 0 keep every subject in, however few there are.
            weights = random.exponential(size=subjects.max() + 1)[subjects]
            fit = kmeans(points, count, 5, seed + number, weights)
            order = linear_sum_assignment(_pairs(labels, fit.labels_, count), maximize=True)[1]
            refits.append(fit.cluster_centers_[order])
        return self._replace(refits=np.stack(refits))

    def labels(self, points: Floats) -> NDArray[np.intp]:
        """The nearest centre of each, `(M,)`."""
        return np.asarray(_squares(points, self.centres).argmin(1))

    def confidence(self, points: Floats) -> Floats:
        """The share of the refits that give each point the same label, `(M,)`."""
        from scipy import special

        if self.refits is None:  # a run that was packed in format 2 has only round Gaussians
            squares = _squares(points, self.centres)
            return np.asarray(special.softmax(-squares / (2 * self.variance), 1).max(1))
        votes = [_squares(points, centres).argmin(1) for centres in self.refits]
        return np.asarray(np.equal(votes, self.labels(points)).mean(0))


def _pairs(first: NDArray[Any], second: NDArray[Any], count: int) -> NDArray[np.intp]:
    """How many points have each pair of labels, `(count, count)`."""
    return np.bincount(first * count + second, minlength=count**2).reshape(count, count)


def _squares(points: Floats, centres: Floats) -> Floats:
    return np.asarray(np.square(points[:, None] - centres).sum(-1))


def separations(
    codes: Floats, centroid: ControlCentroid, labels: NDArray[Any], controls: Floats | None = None
) -> tuple[Floats, Floats]:
    """For each pair of clusters, `(k, k)`: the p-value of a valley; and if their directions differ.

    The line between two centres is read in three windows of one width, at its ends and its middle.
    One cloud has at least as many subjects in the middle as at one of the ends, however it was cut.
    Clusters that are no further apart than the `controls`' own clumps would be count as one.
    """
    from scipy import stats

    count, points = labels.max() + 1, centroid.directions(codes)
    spread = centroid.unit / np.sqrt(max(np.count_nonzero(np.ptp(codes, axis=0)) - 2 / 3, 1 / 2))
    p_values, apart = 1 - np.eye(count), np.eye(count, dtype=bool)
    for first, second in combinations(np.unique(labels), 2):
        own, other = codes[labels == first], codes[labels == second]
        line = other.mean(0) - own.mean(0)
        length = max(float(np.linalg.norm(line)), 1e-15)
        along = 0 if controls is None or len(controls) < 2 else (controls @ line).std() / length
        if length < _LEAST_APART * max(spread, along):
            continue
        places = (np.vstack([own, other]) - own.mean(0)) @ line / length**2
        low, middle, high = (int((abs(places - at) < 1 / 6).sum()) for at in (0, 0.5, 1))
        pair = [first, second], [second, first]
        p_values[pair] = stats.binom.cdf(middle, middle + min(low, high), 0.5)
        a, b = (points[labels == label].mean(0) for label in (first, second))
        apart[pair] = a @ b < _SAME_KIND * np.linalg.norm(a) * np.linalg.norm(b)
    return p_values, apart


def kmeans(
    points: Floats, count: int, starts: int, seed: int = 0, weights: Floats | None = None
) -> "KMeans":
    """A fitted k-means, on one thread, which at these sizes is the quickest."""
    from sklearn import config_context
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with (
        one_thread(),
        config_context(skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        return KMeans(count, n_init=starts, random_state=seed).fit(points, sample_weight=weights)


def weigh(codes: Floats, centroid: ControlCentroid, seed: int) -> list[Evidence]:
    """The evidence for each k, from one salient code per subject, `(N, D)`.

    The clusters are set against those that k-means cuts from a single Gaussian cloud of codes with
    the same mean and covariance.
    """
    from scipy import stats

    random = np.random.default_rng(seed)
    codes = random.permutation(codes.astype(float))[:_MOST_JUDGES]
    points = centroid.directions(codes)
    most = min(_MOST_CLUSTERS, len(np.unique(points, axis=0)) // _LEAST_MEMBERS)
    if most < 2:
        return []
    spread = np.atleast_2d(np.cov(codes.T))
    draws = random.multivariate_normal(codes.mean(0), spread, (_CLOUDS, len(codes)), "ignore")
    sets = np.stack([points, *map(centroid.directions, draws)])
    halves = np.stack([random.permutation(points)[: len(points) // 2] for _ in range(_RESAMPLES)])
    scatter = sets.var(1).sum(1) * len(points)

    found, tests = list[Evidence](), min(most, _ALWAYS_TRIED) - 1
    for count in range(2, most + 1):
        if count > _ALWAYS_TRIED and not _worth_more(found):
            break
        gains = np.log(scatter / np.maximum(many_kmeans(sets, count, 2, seed)[1], 1e-12))
        gap, null = float(gains[0] - gains[1:].mean()), gains[1:]
        score = (gap - _LEAST_GAP) / max(null.std(ddof=1) * np.sqrt(1 + 1 / _CLOUDS), 1e-9)
        p_value = min(float(stats.t.sf(score, _CLOUDS - 1)) * tests, 1)
        partitions = nearest_centres(points, many_kmeans(halves, count, 4, seed)[0])
        agreement = np.mean(
            [adjusted_rand(_pairs(*pair, count)) for pair in combinations(partitions, 2)]
        )
        (labels,) = nearest_centres(points, many_kmeans(points[None], count, 4, seed)[0])
        valleys, apart = separations(codes, centroid, labels)
        distinct = bool((apart | (valleys < GAP_LEVEL)).all())
        found.append(
            Evidence(count, gap, p_value, float(agreement), float(valleys.max()), distinct)
        )
    return found


def _worth_more(found: list[Evidence]) -> bool:
    best = best_evidence([one._replace(stability=1.0) for one in found])
    return best is not None and best.believable and best.k + _PATIENCE > found[-1].k


def subject_means(values: Floats, subjects: NDArray[Any]) -> Floats:
    """A row per subject, since repeats of one subject are not independent evidence."""
    _, index = np.unique(subjects, return_inverse=True)
    sums = np.zeros((index.max() + 1, values.shape[1]))
    np.add.at(sums, index, values)
    return np.asarray(sums / np.bincount(index)[:, None])
