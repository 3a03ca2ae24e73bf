"""Whether two clusters are more than the two sides of a cut through one cloud."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from unbraid.sepclr.geometry import Floats, Labels, Mask

FEWEST_SUBJECTS = 5
"""A cluster with fewer can show nothing, and would describe single people."""

UNIFORM_SEPARATION = math.sqrt(12)
"""The separation of the halves of a uniform cloud, which no cut of a single-peaked one beats."""

_FOLDS = 5
_RIDGE = 0.2  # of the mean variance; it steadies the line between two small clusters
_SPANNED = 0.75  # of the distance between two clusters
_MORE_SPREAD = 1.4  # a small lesion leaves its clusters as spread out as the controls are
_TINY = 1e-12


@dataclass(frozen=True)
class Borders:
    """What lies between each pair of K clusters. Each array is `(K, K)` and symmetric.

    Attributes:
        separation: The distance between the two along the line that best tells them apart, over
            the mean of their standard deviations on it. Halves of a Gaussian cloud have 2.65.
        error: The standard error of that, from the numbers of subjects.
        freedom: Its degrees of freedom. They are half the smaller cluster's subjects, which matches
            how often k-means cuts a tight cluster out of a small Gaussian cloud.
        control_gap: How far apart the controls would be if they were cut in the same way, as a
            share of how far apart the patients are. It is near 1 for a scanner.
        cosine: Of the angle between the two, as seen from the controls.
    """

    separation: Floats
    error: Floats
    freedom: Floats
    control_gap: Floats
    cosine: Floats

    @classmethod
    def between(
        cls, codes: Floats, labels: Labels, subjects: Labels, controls: Floats, count: int
    ) -> "Borders":
        """Measure every pair. One with a cluster of too few subjects has a separation of 0.

        Args:
            codes: Of the patients, `(N, D)`.
            labels: Their clusters, from 0 to `count` - 1.
            subjects: Whose each row is.
            controls: The codes of controls that the space was not fitted to.
            count: K.

        Returns:
            The borders.
        """
        sizes = subject_counts(labels, subjects, count)
        shape = (count, count)
        borders = cls(np.zeros(shape), np.ones(shape), np.ones(shape), *np.zeros((2, *shape)))
        for pair in itertools.combinations(np.flatnonzero(sizes >= FEWEST_SUBJECTS), 2):
            smaller, larger = sorted(pair, key=lambda label: sizes[label])
            rows = np.isin(labels, pair)
            is_smaller = labels[rows] == smaller
            line = _discriminant(codes[rows], is_smaller)[1]
            share = float(np.mean(labels == smaller))
            patient_gap = min(_tail_gap(codes @ line, share), 1.0)
            cells = ([smaller, larger], [larger, smaller])
            borders.separation[cells] = _separation(codes[rows], is_smaller, subjects[rows])
            borders.error[cells] = math.sqrt(1 / sizes[smaller] + 1 / sizes[larger])
            borders.cosine[cells] = _cosine(*(codes[labels == label].mean(0) for label in pair))
            borders.freedom[cells] = sizes[smaller] / 2
            borders.control_gap[cells] = _tail_gap(controls @ line, share) / max(patient_gap, _TINY)
        return borders

    def p_values(self, bound: float | Floats) -> Floats:
        """For each pair, the p-value of its separation being no more than `bound`."""
        return np.asarray(special.stdtr(self.freedom, (bound - self.separation) / self.error))


def spanned_by_controls(patients: Floats, labels: Labels, controls: Floats, count: int) -> Mask:
    """The pairs of clusters `(K, K)` that are two of the ways in which controls look too.

    Slice planes are such clusters. A sagittal slice has other salient patches than an axial one,
    and controls have none of either, so `Borders` cannot see that they come in both planes.

    Args:
        patients: The appearance of each whole image, `(N, D)`.
        labels: Their clusters.
        controls: The same of the controls.
        count: K.

    Returns:
        True where, on the line between the two means, the controls reach from one to the other and
        are clearly more spread out than either cluster.
    """
    spanned = np.zeros((count, count), bool)
    for pair in itertools.combinations(np.unique(labels), 2):
        first, second = (patients[labels == label] for label in pair)
        step = second.mean(0) - first.mean(0)
        line = step / max(float(step @ step), _TINY)
        places = controls @ line
        low, high = np.quantile(places, [0.05, 0.95])
        within = ((first @ line).std() + (second @ line).std()) / 2
        spanned[pair] = high - low >= _SPANNED and places.std() >= _MORE_SPREAD * within
    return spanned | spanned.T


def subject_counts(labels: Labels, subjects: Labels, count: int) -> Labels:
    """How many subjects have a row in each of `count` clusters."""
    return np.array([len(np.unique(subjects[labels == label])) for label in range(count)])


def _cosine(first: Floats, second: Floats) -> float:
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second) / max(lengths, _TINY)


def _discriminant(codes: Floats, second: Mask) -> tuple[Floats, Floats]:
    """Fisher's discriminant: (x - start) @ line is 0 at the first mean, and 1 at the second."""
    start = codes[~second].mean(0)
    step = codes[second].mean(0) - start
    residuals = codes - start - np.outer(second, step)
    covariance = residuals.T @ residuals / len(codes)
    ridge = _RIDGE * np.trace(covariance) / len(step) + _TINY
    line = np.linalg.solve(covariance + ridge * np.eye(len(step)), step)
    return start, line / max(line @ step, _TINY)


def _separation(codes: Floats, second: Mask, subjects: Labels) -> float:
    """Each subject is placed on a line that was fitted without it, or any line would separate."""
    _, index = np.unique(subjects, return_inverse=True)
    in_second = np.bincount(index, second) > 0
    turn = np.argsort(np.argsort(in_second, kind="stable"))  # so that folds get some of each side
    folds = turn[index] % _FOLDS
    places = np.zeros(len(codes))
    for fold in range(_FOLDS):
        others = folds != fold
        if second[others].all() or not second[others].any():
            return 0.0
        start, line = _discriminant(codes[others], second[others])
        places[~others] = (codes[~others] - start) @ line
    separation = _standardised_distance(places, second)
    if len(in_second) == len(codes):
        return separation
    # Averaging repeats of one measurement takes their noise out. But cells of one donor may differ
    # in kind, and then only the rows show a border.
    rows = np.bincount(index)
    mostly_second = np.bincount(index, second) > rows / 2
    if min(mostly_second.sum(), (~mostly_second).sum()) < FEWEST_SUBJECTS:
        return separation
    means = np.bincount(index, places) / rows
    return max(separation, _standardised_distance(means, mostly_second))


def _standardised_distance(places: Floats, second: Mask) -> float:
    distance = places[second].mean() - places[~second].mean()
    spread = (places[second].std() + places[~second].std()) / 2
    return float(distance / max(spread, _TINY))


def _tail_gap(places: Floats, share: float) -> float:
    """How far the mean of the highest `share` of the values lies above that of the others."""
    ordered = np.sort(places)
    tail = min(max(round(share * len(places)), 1), len(places) - 1)
    return float(ordered[-tail:].mean() - ordered[:-tail].mean())
