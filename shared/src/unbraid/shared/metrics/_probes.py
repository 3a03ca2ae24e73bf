"""Linear probes, with chance levels and intervals that respect repeated subjects."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES, _MOST_WEIGHTS = 500, 1 << 22
_Totals = Callable[[NDArray[Any]], NDArray[Any]]
"""From a value for each row to their weighted sum in each resample."""


class Probe(NamedTuple):
    """A held-out score, what guessing would give, and a 95% interval.

    Attributes:
        score: Balanced accuracy, or R².
        chance: That of guessing.
        low: The interval's lower end.
        high: Its upper end.
    """

    score: float
    chance: float
    low: float
    high: float


def linear_probe(
    fit_codes: ArrayLike,
    fit_values: ArrayLike,
    test_codes: ArrayLike,
    test_values: ArrayLike,
    *,
    categorical: bool = True,
    subjects: ArrayLike | None = None,
    seed: int = 0,
) -> Probe | None:
    """Read an attribute from standardised codes `(M, D)` with a linear model.

    Categories get logistic regression and balanced accuracy, over the classes that both parts have.
    Numbers get ridge regression and R², clipped at 0. The interval comes from resampling the test
    rows' `subjects`, and for categories is no narrower than Wilson's for that many subjects.

    Args:
        fit_codes: `(M, D)`, to fit on.
        fit_values: `(M,)`.
        test_codes: `(L, D)`, to score on.
        test_values: `(L,)`.
        categorical: Whether the values are categories.
        subjects: Each test row's, `(L,)`. By default every row is a subject.
        seed: Of the resampling.

    Returns:
        The score, or None where the attribute does not vary in both parts.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # In float32, the spread of a coordinate that is all but dead can round to zero.
    x, test_x = np.asarray(fit_codes, float), np.asarray(test_codes, float)
    y, test_y = np.asarray(fit_values), np.asarray(test_values)
    units = np.arange(len(test_y)) if subjects is None else np.asarray(subjects)
    if categorical:
        fit, test = np.isin(y, test_y), np.isin(test_y, y)
        x, y, test_x, test_y, units = x[fit], y[fit], test_x[test], test_y[test], units[test]
    if min(len(np.unique(y)), len(np.unique(test_y))) < 2:
        return None
    reader = (
        LogisticRegression(class_weight="balanced", max_iter=300)
        if categorical
        else RidgeCV(np.logspace(-2, 4, 7))
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        guess = make_pipeline(StandardScaler(), reader).fit(x, y).predict(test_x)

    _, unit = np.unique(units, return_inverse=True)
    score = _balanced_accuracy if categorical else _r2
    point, *draws = np.concatenate(
        [score(test_y, guess, one) for one in _resamples(unit, seed)]
    ).tolist()
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    if categorical:
        # Resampling few subjects understates the doubt, and sees none in a perfect score.
        sizes = np.array([len(set(unit[test_y == value])) for value in np.unique(test_y)])
        least, most = _wilson(point, len(sizes) ** 2 / (1 / sizes).sum())
        low, high = min(low, least), max(high, most)
    return Probe(point, 1 / len(np.unique(y)) if categorical else 0.0, low, high)


def _resamples(unit: NDArray[np.intp], seed: int) -> Iterator[_Totals]:
    """The rows as they are, then blocks of the Bayesian bootstrap of their subjects."""

    def weighted(weights: NDArray[Any]) -> _Totals:
        return lambda values: np.asarray(weights @ np.bincount(unit, values))

    random, count = np.random.default_rng(seed), unit.max() + 1
    yield weighted(np.ones((1, count)))
    # These weights are never zero, so no resample loses a rare class.
    for first in range(0, _RESAMPLES, block := max(_MOST_WEIGHTS // count, 1)):
        yield weighted(random.exponential(size=(min(block, _RESAMPLES - first), count)))


def _wilson(rate: float, count: float) -> tuple[float, float]:
    pull = 1.96**2 / count
    centre, reach = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return max(float((centre - reach) / (1 + pull)), 0), min(
        float((centre + reach) / (1 + pull)), 1
    )


def _balanced_accuracy(truth: NDArray[Any], guess: NDArray[Any], totals: _Totals) -> NDArray[Any]:
    classes = (truth == value for value in np.unique(truth))
    return np.asarray(np.mean([totals(own & (truth == guess)) / totals(own) for own in classes], 0))


def _r2(truth: NDArray[Any], guess: NDArray[Any], totals: _Totals) -> NDArray[Any]:
    centred = truth - truth.mean(dtype=float)
    spread = totals(centred**2) - totals(centred) ** 2 / totals(np.ones(len(truth)))
    return np.asarray(1 - totals((truth - guess) ** 2) / spread).clip(0)
