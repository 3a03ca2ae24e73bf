"""The subtypes of runs of formats 2 and 3, which keep the rule that they were made with.

Those runs hold their patients' codes, or if packed the centres for each k. Their rule cuts the
directions with plain k-means, and picks k by the gap statistic and by valleys between clusters.
No new run needs anything in this module.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats
from scipy.optimize import linear_sum_assignment

from unbraid.sepclr.geometry import (
    ControlCentroid,
    Floats,
    Labels,
    kmeans,
    squared_distances,
    subject_means,
)
from unbraid.sepclr.subtyping._axes import Axes
from unbraid.sepclr.subtyping._borders import FEWEST_SUBJECTS, subject_counts
from unbraid.sepclr.subtyping._definition import MOST_KEPT_CLUSTERS, Cuts, Definition, KeptCuts
from unbraid.sepclr.subtyping._explanations import Explanation
from unbraid.sepclr.subtyping._partition import Classifier, Group, Partition
from unbraid.sepclr.subtyping._search import Evidence
from unbraid.sepclr.subtyping._space import SalientSpace
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import adjusted_rand

# These are those runs' own values, and can never change.
_FINDING_LEVEL = 0.025
_LEVEL = 0.01
_STABLE = 0.6
_LEAST_GAP = 0.1
_SAME_DIRECTION = 0.7
_LEAST_APART = 3.3
_ALWAYS_TRIED = 10
_MOST_CLUSTERS = 30
_PATIENCE = 3
_MOST_JUDGES = 400
_CLOUDS = 12
_HALVES = 6
_REFITS = 16


class _Gap(NamedTuple):
    """What spoke for `k` subtypes."""

    k: int
    gap: float
    p_value: float
    stability: float
    valley_p: float = 1.0
    distinct: bool = True

    @property
    def significant(self) -> bool:
        return min(self.p_value, self.valley_p) < _LEVEL

    @property
    def believable(self) -> bool:
        return self.significant and self.stability >= _STABLE

    @property
    def merit(self) -> tuple[bool, bool, float]:
        return self.believable, self.distinct, self.gap if self.distinct else -self.k


@dataclass(frozen=True)
class _GaussianPartition(Partition):
    """A run that was packed in format 2 has no refits, but the variance of round clusters."""

    variance: float

    def confidence(self, vectors: Floats) -> Floats:
        energies = self.classifier.distances(vectors) / (2 * self.variance)
        return np.asarray(special.softmax(-energies, 1).max(1))


def definition_of_format_3(
    arrays: dict[str, NDArray[Any]], facts: dict[str, Any], seed: int
) -> Definition:
    """Open the contents of such a run's `subtypes.safetensors`."""
    centroid = ControlCentroid(arrays["origin"], float(arrays["unit"]))
    cuts: Cuts
    if "evidence" in arrays:
        gaps = [_Gap(int(k), *rest) for k, *rest in arrays["evidence"].tolist()]
        counts = [len(one) for name, one in arrays.items() if name.startswith("centres_")]
        cuts = KeptCuts({k: _packed_partition(arrays, k, centroid, gaps) for k in counts})
    else:
        judges = arrays["judges"]
        means = subject_means(arrays["codes"][judges], arrays["subjects"][judges])
        gaps = _weigh(means, centroid, seed)
        cuts = _PlainCuts(arrays["codes"], arrays["subjects"], centroid, gaps, seed)

    stands_out = not float(arrays["p_value"]) >= _FINDING_LEVEL  # NaN if it was not tested
    doubts = {name: Explanation(*parts) for name, parts in facts.get("doubts", {}).items()}
    best = max(gaps, key=lambda gap: gap.merit, default=None)
    chosen = None
    if stands_out and best is not None and best.believable:
        chosen = cuts.cut(best.k)
        doubts["chosen"] = doubts.get(f"{best.k}", Explanation())
    groups = {gap.k: gap.k if gap.believable else 1 for gap in gaps}
    return Definition(
        source="codes",
        scaling=None,
        space=SalientSpace.around(centroid),
        chosen=chosen,
        cuts=cuts,
        evidence=[Evidence(k, count, count, count, math.nan) for k, count in groups.items()],
        axes=Axes.none(len(centroid.origin)),
        doubts=doubts,
        stands_out=stands_out,
    )


def _classifier(centres: Floats, centroid: ControlCentroid) -> Classifier:
    count, dims = centres.shape
    return Classifier(SalientSpace.around(centroid), np.eye(dims), centres, np.arange(count))


def _groups(count: int, gaps: list[_Gap]) -> list[Group]:
    """Those runs judged all clusters together."""
    gap = next((gap for gap in gaps if gap.k == count), _Gap(count, 0, 1, 0))
    p_value = min(2 * gap.valley_p, 2 * gap.p_value if gap.distinct else 1, 1)
    return [Group("likely" if gap.believable else "unconfirmed", p_value, gap.stability)] * count


def _packed_partition(
    arrays: dict[str, NDArray[Any]], count: int, centroid: ControlCentroid, gaps: list[_Gap]
) -> Partition:
    classifier = _classifier(arrays[f"centres_{count}"], centroid)
    groups = _groups(count, gaps)
    if f"refits_{count}" not in arrays:
        variance = float(arrays[f"variance_{count}"])
        return _GaussianPartition(classifier, [], groups, math.inf, variance)
    refits = [_classifier(centres, centroid) for centres in arrays[f"refits_{count}"]]
    return Partition(classifier, refits, groups, math.inf)


@dataclass(frozen=True)
class _PlainCuts:
    codes: Floats
    subjects: Labels
    centroid: ControlCentroid
    gaps: list[_Gap]
    seed: int

    def cut(self, count: int) -> Partition:
        if not 2 <= count <= len(np.unique(self.codes, axis=0)):
            raise InputError(f"--k must be from 2 to the number of targets, {len(self.codes)}.")
        points = self.centroid.directions(self.codes)
        fit = kmeans(points, count, 10, self.seed)
        order = np.argsort(-np.bincount(fit.labels_, minlength=count), kind="stable")
        classifier = _classifier(fit.cluster_centers_[order], self.centroid)
        labels = classifier.labels(self.codes)
        random = np.random.default_rng(self.seed)
        refits = []
        for number in range(_REFITS):
            weights = random.exponential(size=self.subjects.max() + 1)[self.subjects]
            fit = kmeans(points, count, 5, self.seed + number, weights)
            order = linear_sum_assignment(_shared(labels, fit.labels_, count), maximize=True)[1]
            refits.append(_classifier(fit.cluster_centers_[order], self.centroid))
        return Partition(classifier, refits, _groups(count, self.gaps), math.inf)

    def shareable(self) -> KeptCuts:
        most = max(MOST_KEPT_CLUSTERS, len(self.gaps) + 1)
        partitions = {}
        for count in range(2, min(most, len(np.unique(self.codes, axis=0))) + 1):
            partition = self.cut(count)
            labels = partition.classifier.labels(self.codes)
            if subject_counts(labels, self.subjects, count).min() >= FEWEST_SUBJECTS:
                partitions[count] = partition
        return KeptCuts(partitions)


def _shared(first: Labels, second: Labels, count: int) -> Labels:
    """How many points have each pair of labels, `(count, count)`."""
    return np.bincount(first * count + second, minlength=count**2).reshape(count, count)


def _weigh(codes: Floats, centroid: ControlCentroid, seed: int) -> list[_Gap]:
    """Set each k against the clusters that k-means cuts from Gaussian clouds of the same shape."""
    random = np.random.default_rng(seed)
    codes = random.permutation(codes.astype(float))[:_MOST_JUDGES]
    points = centroid.directions(codes)
    most = min(_MOST_CLUSTERS, len(np.unique(points, axis=0)) // FEWEST_SUBJECTS)
    if most < 2:
        return []
    covariance = np.atleast_2d(np.cov(codes.T))
    draws = random.multivariate_normal(codes.mean(0), covariance, (_CLOUDS, len(codes)), "ignore")
    clouds = [centroid.directions(draw) for draw in draws]
    halves = [random.permutation(points)[: len(points) // 2] for _ in range(_HALVES)]
    tests = min(most, _ALWAYS_TRIED) - 1

    def tightness(some: Floats, count: int) -> float:
        within = max(kmeans(some, count, 2, seed).inertia_, 1e-12)
        return float(np.log(some.var(0).sum() * len(some) / within))

    def nearest(some: Floats, count: int) -> Labels:
        centres = kmeans(some, count, 4, seed).cluster_centers_
        return np.asarray(squared_distances(points, centres).argmin(1))

    gaps: list[_Gap] = []
    for count in range(2, most + 1):
        if count > _ALWAYS_TRIED:
            best = max(gaps, key=lambda gap: gap._replace(stability=1.0).merit)
            if not best.significant or best.k + _PATIENCE <= gaps[-1].k:
                break
        null = np.array([tightness(cloud, count) for cloud in clouds])
        gap = tightness(points, count) - float(null.mean())
        error = max(null.std(ddof=1) * np.sqrt(1 + 1 / _CLOUDS), 1e-9)
        p_value = min(float(stats.t.sf((gap - _LEAST_GAP) / error, _CLOUDS - 1)) * tests, 1)
        pairs = itertools.combinations([nearest(half, count) for half in halves], 2)
        stability = float(np.mean([adjusted_rand(_shared(*pair, count)) for pair in pairs]))
        valley_p, distinct = _valleys(codes, centroid, nearest(points, count))
        gaps.append(_Gap(count, gap, p_value, stability, valley_p, distinct))
    return gaps


def _valleys(codes: Floats, centroid: ControlCentroid, labels: Labels) -> tuple[float, bool]:
    """The p-value of the shallowest valley, and whether every pair of clusters is distinct."""
    points = centroid.directions(codes)
    dims = np.count_nonzero(np.ptp(codes, axis=0))
    spread = centroid.unit / np.sqrt(max(dims - 2 / 3, 1 / 2))
    worst = 0.0
    distinct = True
    for first, second in itertools.combinations(range(labels.max() + 1), 2):
        own = codes[labels == first]
        other = codes[labels == second]
        if not (len(own) and len(other)):
            return 1.0, False
        line = other.mean(0) - own.mean(0)
        if np.linalg.norm(line) < _LEAST_APART * spread:
            return 1.0, False
        places = (np.vstack([own, other]) - own.mean(0)) @ line / (line @ line)
        low, middle, high = (int((abs(places - at) < 1 / 6).sum()) for at in (0, 0.5, 1))
        p_value = float(stats.binom.cdf(middle, middle + min(low, high), 0.5))
        a, b = (points[labels == label].mean(0) for label in (first, second))
        cosine = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
        worst = max(worst, p_value)
        distinct &= bool(cosine < _SAME_DIRECTION or p_value < _LEVEL)
    return worst, distinct
