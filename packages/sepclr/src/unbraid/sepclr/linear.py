"""Salient spaces in closed form: the rivals, and the start of the residual encoder."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.geometry import ControlCentroid, Floats, kmeans

RIVALS = ("pca", "cpca", "gcpca", "linear")

_ALPHAS = (1.0, 0.3, 3.0, 10.0, 30.0, 100.0)
_SHRINKAGE = 0.1  # keeps directions in which the controls hardly vary from being blown up
_CONTROL_SIZE = 1 / 8  # the squared length of the median control's code
_MOST_AXES = 256  # wider data is first reduced by PCA, which also keeps the covariances estimable
_JUDGES = 400  # targets whose silhouette picks α


class LinearSpaces(NamedTuple):
    """c = (x - origin) @ common, and s = (x - origin) @ salient."""

    origin: Floats
    common: Floats
    salient: Floats
    alpha: float

    def __call__(self, rows: Floats) -> tuple[Floats, Floats]:
        """Both codes of `(M, F)`."""
        return (rows - self.origin) @ self.common, (rows - self.origin) @ self.salient


def fit_linear(
    methods: tuple[str, ...], controls: Floats, targets: Floats, dims: tuple[int, int]
) -> dict[str, LinearSpaces]:
    """Fit rivals to rows `(N, F)` of each side. All take the controls' components for c."""
    from sklearn.utils.extmath import randomized_svd

    origin = controls.mean(0, dtype=float)
    controls = controls - origin
    targets = targets - origin
    basis = np.eye(0)
    if len(origin) > _MOST_AXES:
        both = np.concatenate([controls, targets])
        basis = randomized_svd(both, min(_MOST_AXES, len(both) - 1), random_state=0)[2].T
        controls = controls @ basis
        targets = targets @ basis

    def whole(axes: Floats, count: int) -> Floats:
        axes = np.pad(axes, ((0, 0), (0, count - axes.shape[1])))
        return basis @ axes if basis.size else axes

    common = whole(_top(_covariance(controls), dims[0]), dims[0])
    found = {}
    for method in methods:
        alpha = _best_alpha(controls, targets, dims[1]) if method == "cpca" else 0.0
        axes: Floats
        if method == "linear":
            white = whitener(controls)
            axes = white @ starting_axes(controls @ white, targets @ white, dims[1])
        elif method == "gcpca":
            axes = generalised_axes(targets, controls, dims[1])
        else:
            axes = contrastive_axes(targets, controls, alpha, dims[1])
        found[method] = LinearSpaces(origin, common, whole(axes, dims[1]), alpha)
    return found


def whitener(rows: Floats, shrinkage: float = _SHRINKAGE) -> NDArray[np.float64]:
    """The inverse root of the covariance of `rows` `(N, F)`, shrunk towards its mean eigenvalue."""
    sizes, axes = np.linalg.eigh(_covariance(rows))
    sizes = (1 - shrinkage) * sizes.clip(0) + shrinkage * (sizes.mean() or 1)
    return np.asarray(axes / np.sqrt(sizes) @ axes.T)


def starting_axes(controls: Floats, targets: Floats, count: int) -> Floats:
    """The targets' top uncentred components, `(F, count)`, for rows with the controls at 0."""
    axes = _top(targets.T @ targets, count)
    usual = np.median(np.square(controls @ axes).sum(1)) or 1
    return np.pad(axes * np.sqrt(_CONTROL_SIZE / usual), ((0, 0), (0, count - axes.shape[1])))


def contrastive_axes(target: Floats, background: Floats, alpha: float, count: int) -> Floats:
    """The top eigenvectors of Cov(target) - α Cov(background), as columns."""
    return _top(_covariance(target) - alpha * _covariance(background), count)


def generalised_axes(target: Floats, background: Floats, count: int) -> Floats:
    """Unit columns v with the largest v'(T - B)v / v'(T + B)v, for the two covariances."""
    from scipy import linalg

    own = _covariance(target)
    other = _covariance(background)
    total = own + other + 1e-6 * (np.trace(own + other) or 1) / len(own) * np.eye(len(own))
    axes = linalg.eigh(own - other, total)[1][:, ::-1][:, :count]
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _covariance(rows: Floats) -> Floats:
    return np.atleast_2d(np.cov(rows.T))


def _top(matrix: Floats, count: int) -> Floats:
    return np.asarray(np.linalg.eigh(matrix).eigenvectors[:, ::-1][:, :count])


def _best_alpha(controls: Floats, targets: Floats, count: int) -> float:
    """The α under which the targets fall into the clearest clusters, by their silhouette."""
    from sklearn.metrics import silhouette_score

    judges = np.random.default_rng(0).permutation(targets)[:_JUDGES]

    def clarity(alpha: float) -> float:
        axes = contrastive_axes(targets, controls, alpha, count)
        points = ControlCentroid.of(controls @ axes).directions(judges @ axes)
        counts = [k for k in (2, 3, 5) if k < len(np.unique(points, axis=0))]
        return max(
            (silhouette_score(points, kmeans(points, k, 2).labels_) for k in counts), default=0
        )

    return max(_ALPHAS, key=clarity)
