"""Scoring the candidates of all scales, and keeping the best outline of each object.

A score estimates the probability that a candidate is one whole object. It is a logistic
regression, which the pretraining fits on generated scenes, and which is stored with the net.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from unbraid.psa.finding._decoding import Measures, Values
from unbraid.psa.finding._scales import Level
from unbraid.psa.finding.net import CELL
from unbraid.shared.discovery import Instance, areas, overlaps

LEAST_SCORE = 0.1
"""Nothing under this score is listed, whatever `min_score` says."""

# An object gives way once better ones cover this share of it.
_MOST_COVERED = 0.3
# Objects are alike in size within about these differences of log inradius and of log area.
_ALIKE = np.array([0.4, 0.8])
# Sizes are compared on a grid with this many cells to such a difference.
_BINS = 3
# A peer counts by this power of its score, so that doubtful ones hardly do.
_PEER_POWER = 3
# More peers than this say no more.
_ENOUGH_PEERS = 8
# The share and the log count of peers that every candidate is given before any is known.
_USUAL_PEERS = (-0.7, 1.0)


def scored(levels: Sequence[Level], calibration: Values) -> list[Instance]:
    """The best outline of each object, best first."""
    candidates = [instance for level in levels for instance in level.objects]
    odds = evidence(levels, calibration) @ calibration
    return distinct(_with_scores(candidates, special.expit(odds)))


def evidence(levels: Sequence[Level], calibration: Values) -> Values:
    """Gather the inputs of the regression.

    Returns:
        For all candidates in order, `(n, 9)`: a 1, five measures of the maps, the best IoU with a
        candidate at the next scale up or down, and two measures of how many objects of the same
        size the photo has. For those two, the candidates are first scored without them.
    """
    candidates = [instance for level in levels for instance in level.objects]
    maps = Measures(*np.vstack([level.measures for level in levels]).T)
    table = np.column_stack([
        np.ones(len(candidates)),
        *(maps.foreground, maps.peak, maps.depth_error),
        *(maps.inner_affinity, maps.outer_affinity),
        _agreement(levels),
        np.tile(_USUAL_PEERS, (len(candidates), 1)),
    ])  # fmt: skip
    if candidates:
        scales = np.repeat(
            [level.scale for level in levels], [len(level.objects) for level in levels]
        )
        sizes = np.log([CELL * maps.inradius / scales, areas(candidates)]).T
        table[:, -2:] = _peers(candidates, sizes, special.expit(table @ calibration))
    return table


def _agreement(levels: Sequence[Level]) -> Values:
    best = [np.zeros(len(level.objects)) for level in levels]
    for place in range(len(levels) - 1):
        pairs = overlaps(levels[place].objects, levels[place + 1].objects)
        np.maximum.at(best[place], pairs.first, pairs.iou)
        np.maximum.at(best[place + 1], pairs.second, pairs.iou)
    return np.concatenate(best)


def _peers(candidates: Sequence[Instance], sizes: Values, scores: Values) -> Values:
    """The log share and the log count of other objects of each candidate's size, `(n, 2)`."""
    kept = _survivors(candidates, scores)
    weights = scores[kept] ** _PEER_POWER
    # A smoothed histogram sums a Gaussian kernel over all pairs, without visiting them.
    cells = np.round((sizes - sizes.min(0)) / _ALIKE * _BINS).astype(int)
    histogram = np.zeros(cells.max(0) + 1)
    np.add.at(histogram, tuple(cells[kept].T), weights)
    smoothed = ndimage.gaussian_filter(histogram, _BINS, mode="constant") * 2 * np.pi * _BINS**2
    alike = smoothed[tuple(cells.T)]
    others = np.full(len(candidates), weights.sum())

    # Another outline of the same object is no peer.
    pairs = overlaps(candidates, [candidates[index] for index in kept])
    same = pairs.iou > _MOST_COVERED
    own = pairs.first[same]
    twin = pairs.second[same]
    likeness = np.exp(-np.square((cells[own] - cells[kept[twin]]) / _BINS).sum(1) / 2)
    np.subtract.at(alike, own, likeness * weights[twin])
    np.subtract.at(others, own, weights[twin])
    alike = alike.clip(0)
    share = (alike + 0.5) / (others.clip(0) + 1)
    return np.column_stack([np.log(share), np.log1p(alike.clip(max=_ENOUGH_PEERS))])


def distinct(candidates: Sequence[Instance]) -> list[Instance]:
    """Keep each candidate, best first, unless better ones already cover much of it."""
    scores = np.array([instance.score for instance in candidates])
    return [candidates[index] for index in _survivors(candidates, scores)]


def _survivors(candidates: Sequence[Instance], scores: Values) -> NDArray[np.intp]:
    height = max((instance.window[0].stop for instance in candidates), default=0)
    width = max((instance.window[1].stop for instance in candidates), default=0)
    taken = np.zeros((height, width), bool)
    kept = []
    for index in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= LEAST_SCORE)]:
        instance = candidates[index]
        under = taken[instance.window]
        if np.count_nonzero(under & instance.mask) <= _MOST_COVERED * instance.area:
            under |= instance.mask
            kept.append(index)
    return np.array(kept, np.intp)


def _with_scores(objects: Sequence[Instance], scores: Values) -> list[Instance]:
    pairs = zip(objects, scores.tolist(), strict=True)
    return [instance._replace(score=score) for instance, score in pairs]
