"""How cleanly single coordinates of a code follow known attributes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.shared.errors import InputError

_CODE_BINS, _ATTRIBUTE_BINS = 20, 10


class DCI(NamedTuple):
    """The three scores of Eastwood and Williams (2018), each in 0..1."""

    disentanglement: float
    """Each coordinate serves one attribute."""
    completeness: float
    """Each attribute needs one coordinate."""
    informativeness: float
    """Held-out accuracy in predicting the binned attributes."""


def mig(codes: ArrayLike, attributes: ArrayLike) -> NDArray[np.float64]:
    """The mutual information gap (Chen et al. 2018) of each attribute.

    It is the gap between the two coordinates that say most about the attribute, over its entropy.
    Codes get 20 quantile bins, and attributes at most 10.

    Args:
        codes: `(M, D)`.
        attributes: `(M, A)`.

    Returns:
        `(A,)`, in 0..1, and NaN for a constant attribute.
    """
    from scipy.stats import entropy
    from sklearn.metrics import mutual_info_score

    z, factors = _checked(codes, attributes)
    binned, gaps = [_bins(column, _CODE_BINS) for column in z.T], []
    for factor in factors:
        second, best = sorted([0, *(mutual_info_score(factor, code) for code in binned)])[-2:]
        spread = entropy(np.bincount(factor))
        gaps.append((best - second) / spread if spread else np.nan)
    return np.array(gaps)


def dci(codes: ArrayLike, attributes: ArrayLike, *, seed: int = 0) -> DCI:
    """DCI from the importances of a random forest per binned attribute, fitted on half the rows.

    Args:
        codes: `(M, D)`.
        attributes: `(M, A)`.
        seed: Sets the halves and the forests.

    Returns:
        Three scores in 0..1.
    """
    from sklearn.ensemble import RandomForestClassifier

    z, factors = _checked(codes, attributes)
    fit, test = np.array_split(np.random.default_rng(seed).permutation(len(z)), 2)
    importances, accuracies = [], []
    for factor in factors:
        forest = RandomForestClassifier(
            20, max_features=None, min_samples_leaf=5, random_state=seed
        )
        importances.append(forest.fit(z[fit], factor[fit]).feature_importances_)
        accuracies.append(forest.score(z[test], factor[test]))
    matrix = np.array(importances) + 1e-12
    return DCI(_focus(matrix.T), _focus(matrix), float(np.mean(accuracies)))


def _focus(matrix: NDArray[np.float64]) -> float:
    """One less each row's normalised entropy, weighted by the row's share of the total."""
    from scipy.stats import entropy

    if matrix.shape[1] == 1:
        return 1.0
    spread = entropy(matrix, base=matrix.shape[1], axis=1)
    return float(np.average(1 - spread, weights=matrix.sum(1)))


def _checked(codes: ArrayLike, attributes: ArrayLike) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    z, factors = np.asarray(codes, float), np.asarray(attributes, float)
    if z.ndim != 2 or factors.ndim != 2 or len(z) != len(factors):
        raise InputError(
            f"Give codes (M,D) and attributes (M,A), not {z.shape} and {factors.shape}."
        )
    return z, [_bins(column, _ATTRIBUTE_BINS) for column in factors.T]


def _bins(values: NDArray[Any], most: int) -> NDArray[np.intp]:
    levels, index = np.unique(values, return_inverse=True)
    if len(levels) <= most:
        return index
    return np.digitize(values, np.quantile(values, np.arange(1, most) / most))
