"""A division of the patients into groups, and how it holds up when the subjects are resampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unbraid.sepclr.geometry import Floats, Labels, kmeans, squared_distances
from unbraid.sepclr.linear import whitener
from unbraid.sepclr.subtyping._space import SalientSpace, Sample

Verdict = Literal["sure", "likely", "unconfirmed", "like controls"]

STARTS = 10
"""Of k-means. A refit takes fewer, since there are many of those."""

_REFIT_STARTS = 3
_REFITS = 16
_RESHAPINGS = 2  # a third changes next to nothing
_SHRINKAGE = 0.2  # of the covariance within clusters


@dataclass(frozen=True)
class Classifier:
    """Gives each patient the group of the nearest of K centres.

    Attributes:
        space: Turns a patient's vector into a direction.
        metric: Makes the clusters round, `(D, D)`.
        centres: In that metric, `(K, D)`.
        groups: The group of each centre, `(K,)`. Clusters with no border between them share one.
    """

    space: SalientSpace
    metric: Floats
    centres: Floats
    groups: Labels

    @classmethod
    def fit(cls, space: SalientSpace, vectors: Floats, count: int, starts: int) -> "Classifier":
        """Run k-means, and then again in the metric of the covariance within its clusters."""
        # k-means takes clusters for round, and so misplaces the border between elongated ones.
        points = space.directions(vectors)
        fit = kmeans(points, count, starts)
        metric: Floats = np.eye(points.shape[1])
        for _ in range(_RESHAPINGS):
            centres = np.linalg.solve(metric.T, fit.cluster_centers_.T).T
            metric = whitener(points - centres[fit.labels_], _SHRINKAGE)
            fit = kmeans(points @ metric, count, centres @ metric)
        return cls(space, metric, fit.cluster_centers_, np.arange(count))

    def distances(self, vectors: Floats) -> Floats:
        """From each of `vectors` `(M, P)` to each centre, squared: `(M, K)`."""
        return squared_distances(self.space.directions(vectors) @ self.metric, self.centres)

    def labels(self, vectors: Floats) -> Labels:
        """The group of each of `vectors`, `(M,)`."""
        return np.asarray(self.groups[self.distances(vectors).argmin(1)])

    def refits(self, sample: Sample, counts: Sequence[int]) -> list["Classifier"]:
        """Fit the whitening, the components and the clusters again, to bootstrap samples.

        Args:
            sample: What this was fitted to.
            counts: The numbers of clusters that a refit may have. It takes the best match.

        Returns:
            The refits. Each of their clusters has the group that most of its members have here.
        """
        random = np.random.default_rng(0)
        patients = sample.patients
        labels = self.labels(patients)

        def matched(refit: Classifier) -> tuple[float, Classifier]:
            votes = np.zeros((len(refit.centres), self.groups.max() + 1))
            np.add.at(votes, (refit.labels(patients), labels), 1)
            return votes.max(1).sum(), replace(refit, groups=votes.argmax(1))

        refits = []
        for _ in range(_REFITS):
            drawn = sample.resampled(random)
            space, _ = drawn.fit_space()
            possible = [min(count, len(drawn.patients)) for count in counts]
            fits = [Classifier.fit(space, drawn.patients, k, _REFIT_STARTS) for k in possible]
            refits.append(max(map(matched, fits), key=lambda pair: pair[0])[1])
        return refits


@dataclass(frozen=True)
class Group:
    """What is known of one group of patients.

    Attributes:
        verdict: Only a `sure` or a `likely` group is a subtype.
        p_value: Of its weakest border being no more than a cut through one cloud.
        stability: Its mean Jaccard index with its counterparts in the refits.
    """

    verdict: Verdict
    p_value: float
    stability: float

    @property
    def is_subtype(self) -> bool:
        """Whether the evidence backs it."""
        return self.verdict in {"sure", "likely"}


@dataclass(frozen=True)
class Partition:
    """Groups of patients, and the means to place new patients in them.

    Attributes:
        classifier: Places them.
        refits: The same, fitted to bootstrap samples of the subjects.
        groups: What is known of each.
        reach: A patient whose squared distance from every centre is greater belongs to no group.
    """

    classifier: Classifier
    refits: Sequence[Classifier]
    groups: Sequence[Group]
    reach: float

    def confidence(self, vectors: Floats) -> Floats:
        """The share of the refits that give each patient the same group, `(M,)`."""
        votes = [refit.labels(vectors) for refit in self.refits]
        return np.asarray(np.equal(votes, self.classifier.labels(vectors)).mean(0))


def jaccard(first: Labels, second: Labels, rows: int, columns: int) -> Floats:
    """Intersection over union of each group of `first` with each of `second`."""
    shared = np.zeros((rows, columns))
    np.add.at(shared, (first, second), 1)
    union = shared.sum(1, keepdims=True) + shared.sum(0) - shared
    return np.asarray(shared / union.clip(1))
