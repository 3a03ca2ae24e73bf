"""Doubting what is much fainter than the other objects of its photo.

The net sees one neighbourhood at a time, where a stain on a table looks like a dim nucleus. Only
the whole photo shows that its objects stand out far more than that.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from unbraid.psa.finding._pyramid import Pyramid
from unbraid.psa.finding._scoring import LEAST_SCORE
from unbraid.shared.discovery import Instance, areas, by_score

# An object is faint once its log contrast is this far under the usual one,
_TOLERANCE = 0.4
# and its log odds then fall this many times as fast,
_SLOPE = 2.5
# but by no more than this, so that a dim object which the net is sure of stays.
_MOST_PENALTY = 2.0
# The usual contrast is that of large, sure objects. Each counts by this power of its score.
_SCORE_POWER = 3
# An object is measured on a grid of about this many pixels across, with this many around it.
_SAMPLES_ACROSS = 16
_SAMPLES_AROUND = 2
# On a scale where white is about 1. It keeps the logarithm finite.
_LEAST_CONTRAST = 0.005


def doubt_the_faint(candidates: Sequence[Instance], pyramid: Pyramid) -> list[Instance]:
    """The same candidates, best first, with lower scores for the faint ones."""
    if not candidates:
        return []
    scores = np.array([instance.score for instance in candidates])
    log_contrast = np.log([_contrast(instance, pyramid) for instance in candidates])
    usual = np.average(log_contrast, weights=scores**_SCORE_POWER * np.sqrt(areas(candidates)))
    penalty = np.clip(_SLOPE * (usual - _TOLERANCE - log_contrast), 0, _MOST_PENALTY)
    lowered = special.expit(special.logit(scores) - penalty).tolist()
    pairs = zip(candidates, lowered, strict=True)
    return by_score([each._replace(score=score) for each, score in pairs if score >= LEAST_SCORE])


def _contrast(instance: Instance, pyramid: Pyramid) -> float:
    """The root mean square difference of an object's pixels from the median of those around it."""
    step = max(round(math.sqrt(instance.area) / _SAMPLES_ACROSS), 1)
    above = min(instance.top // step, _SAMPLES_AROUND)
    beside = min(instance.left // step, _SAMPLES_AROUND)
    rows, columns = instance.window
    margin = _SAMPLES_AROUND * step
    pixels = pyramid.tones(
        slice(rows.start - above * step, rows.stop + margin, step),
        slice(columns.start - beside * step, columns.stop + margin, step),
    )
    own = instance.mask[::step, ::step]
    inside = np.zeros(pixels.shape[:2], bool)
    inside[above : above + own.shape[0], beside : beside + own.shape[1]] = own
    if inside.all() or not inside.any():
        return _LEAST_CONTRAST
    differences = pixels[inside] - np.median(pixels[~inside], axis=0)
    return math.sqrt(np.square(differences).mean()) + _LEAST_CONTRAST
