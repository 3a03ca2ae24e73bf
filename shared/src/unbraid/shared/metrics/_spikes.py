"""How well inferred spikes and speeds follow the true ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class SpikeMatch(NamedTuple):
    """One entry per true motion."""

    accuracy: NDArray[np.float64]
    """Balanced accuracy: 0.5 without a field, and NaN if the motion is always or never on."""
    field: NDArray[np.int64]
    """The field matched to it, or -1 if there are too few."""


def match_spikes(truth: ArrayLike, spikes: ArrayLike) -> SpikeMatch:
    """Match true spikes one to one with inferred ones.

    Args:
        truth: Binary, `(N, motions)`.
        spikes: Binary, `(N, fields)`.

    Returns:
        The `accuracy` and the `field` of each motion.
    """
    from scipy.optimize import linear_sum_assignment

    true = np.asarray(truth, float)
    found = np.asarray(spikes, float)
    with np.errstate(invalid="ignore"):
        hits = true.T @ found / true.sum(0)[:, None]
        rejections = (1 - true).T @ (1 - found) / (1 - true).sum(0)[:, None]
    table = (hits + rejections) / 2
    motions, fields = linear_sum_assignment(np.nan_to_num(table, nan=0.5), maximize=True)
    accuracy = np.where(np.isnan(table[:, 0]), np.nan, 0.5)
    field = np.full(len(table), -1)
    accuracy[motions] = table[motions, fields]
    field[motions] = fields
    return SpikeMatch(accuracy, field)


def speed_correlation(truth: ArrayLike, speeds: ArrayLike, on: ArrayLike) -> float:
    """Pearson's r between true and inferred speeds.

    Args:
        truth: `(N,)`.
        speeds: `(N,)`.
        on: `(N,)`: the steps that count.

    Returns:
        r, or NaN if the true speeds do not vary.
    """
    chosen = np.asarray(on, bool)
    true, found = (np.asarray(values, float)[chosen] for values in (truth, speeds))
    if len(true) < 2 or np.ptp(true) == 0:
        return np.nan
    return float(np.corrcoef(true, found)[0, 1]) if np.ptp(found) else 0.0
