"""Distances, directions and clusters among codes, which models and subtypes both need."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.metrics import one_thread

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

Floats = NDArray[np.floating]
Labels = NDArray[np.intp]
Mask = NDArray[np.bool_]

_SATURATION = 8.0  # the squared severity at which a direction has 71% of its full length


class ControlCentroid(NamedTuple):
    """Where the controls' salient codes lie, and how far the median one strays from there."""

    origin: Floats
    unit: float

    @classmethod
    def of(cls, controls: Floats) -> "ControlCentroid":
        """Fit it to the controls' codes `(N, D)`."""
        origin = controls.mean(0, dtype=float)
        unit = float(np.median(np.linalg.norm(controls - origin, axis=1)))
        return cls(origin, unit or 1.0)

    def severity(self, codes: Floats) -> Floats:
        """The distance of each code from the controls, `(M,)`. The median control has 1."""
        return np.asarray(np.linalg.norm(codes - self.origin, axis=1) / self.unit)

    def directions(self, codes: Floats) -> Floats:
        """The `directions` of the codes, as seen from the controls."""
        return directions((codes - self.origin) / self.unit, _SATURATION)


def directions(codes: Floats, saturation: float) -> Floats:
    """Map codes `(M, D)` into the unit ball: s / √(‖s‖² + saturation).

    Far-out codes keep little but their direction, so a severe case joins the milder ones of its
    kind. Codes near 0, whose direction is noise, stay near 0.

    Returns:
        `(M, D)`.
    """
    return np.asarray(codes / np.sqrt(np.square(codes).sum(1, keepdims=True) + saturation))


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """From each of `points` `(M, D)` to each of `centres` `(K, D)`: `(M, K)`."""
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(points, centres, "sqeuclidean"))


def kmeans(
    points: Floats,
    count: int,
    starts: int | Floats,
    seed: int = 0,
    weights: Floats | None = None,
) -> "KMeans":
    """Fit scikit-learn's k-means on one thread, which at these sizes is the quickest.

    Args:
        points: `(M, D)`.
        count: The number of clusters.
        starts: How many random starts to try; or the centres `(count, D)` to start from.
        seed: Of the random starts.
        weights: Of the points, `(M,)`.

    Returns:
        The fitted estimator.
    """
    from sklearn import config_context
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if isinstance(starts, int):
        estimator = KMeans(count, n_init=starts, random_state=seed)
    else:
        estimator = KMeans(count, init=starts, n_init=1)
    with (
        one_thread(),
        config_context(skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # of repeated rows
    ):
        return estimator.fit(points, sample_weight=weights)


def subject_means(values: Floats | Mask, subjects: NDArray[np.generic]) -> Floats:
    """Average the rows `(M, D)` of each subject, since repeats are not independent evidence."""
    _, index = np.unique(subjects, return_inverse=True)
    sums = np.zeros((index.max() + 1, values.shape[1]))
    np.add.at(sums, index, values)
    return np.asarray(sums / np.bincount(index)[:, None])
