"""Hundreds of small k-means at once. One by one, scikit-learn's overhead is most of their time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]

_MOST_ROUNDS, _TOLERANCE = 300, 1e-4


def many_kmeans(sets: Floats, count: int, starts: int, seed: int) -> tuple[Floats, Floats]:
    """Lloyd's method from greedy k-means++, with the draws that scikit-learn makes of `seed`.

    Args:
        sets: `(S, N, D)`, each clustered by itself.
        count: Of the clusters.
        starts: The best of so many is kept.
        seed: Every set gets the same draws.

    Returns:
        The centres `(S, count, D)`, and the summed squares about them, `(S,)`.
    """
    middle = sets.mean(1, keepdims=True)
    points, trials = np.repeat(sets - middle, starts, 0), 2 + int(np.log(count))
    draws = np.random.RandomState(seed).random_sample((starts, 1 + (count - 1) * trials))
    draws, fits = np.tile(draws, (len(sets), 1)), np.arange(len(points))
    lengths = np.square(points).sum(-1)[:, None]
    centres = points[fits, (draws[:, 0] * sets.shape[1]).astype(int)][:, None]
    nearest = (lengths + _far(points, centres)).clip(0)
    for own in draws[:, 1:].reshape(len(fits), -1, trials).swapaxes(0, 1):
        sums = nearest.cumsum(-1)
        drawn = (sums[..., :-1] < own[..., None] * sums[..., -1:]).sum(-1)
        offers = points[fits[:, None], drawn]
        left = np.minimum(nearest, (lengths + _far(points, offers)).clip(0))
        best = fits, left.sum(-1).argmin(1), None
        centres, nearest = np.concatenate([centres, offers[best]], 1), left[best]
    moving, enough = fits, _TOLERANCE * points.var(1).mean(1)
    for _ in range(_MOST_ROUNDS):
        some, old = points[moving], centres[moving]
        members = (nearest_centres(some, old)[:, None] == np.arange(count)[:, None]).astype(float)
        sizes = members.sum(-1, keepdims=True)
        centres[moving] = new = np.where(sizes > 0, members @ some / np.maximum(sizes, 1), old)
        if not len(moving := moving[np.square(new - old).sum((1, 2)) > enough[moving]]):
            break
    left = (lengths + _far(points, centres)).min(1).clip(0).sum(1).reshape(-1, starts)
    return centres[fits[::starts] + left.argmin(1)] + middle, left.min(1)


def nearest_centres(points: Floats, centres: Floats) -> NDArray[np.intp]:
    """For `points` `(..., N, D)` and `centres` `(S, K, D)`, `(S, N)`."""
    return np.asarray(_far(points, centres).argmin(1))


def _far(points: Floats, centres: Floats) -> Floats:
    """The squared distances `(S, K, N)`, less each point's squared length."""
    far = -2 * centres @ points.swapaxes(-1, -2)
    far += np.square(centres).sum(-1, keepdims=True)
    return np.asarray(far)
