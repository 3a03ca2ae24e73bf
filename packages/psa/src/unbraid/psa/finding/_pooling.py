"""Pooling the net's objects with the segments of slots, where the net does not explain a photo."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from unbraid.psa.finding._scoring import LEAST_SCORE
from unbraid.shared.discovery import Instance, areas, by_score, overlaps

# In such a photo the net also marks parts and patterns, so its log odds fall by this much.
_CLUTTER_PENALTY = 1.0
# A segment that holds this many of the net's likely objects is a group of things, and not one.
_GROUP = 8
# An object lies in a segment if this share of it does.
_WITHIN = 0.7
# Above this IoU, two candidates are two outlines of one object.
_SAME = 0.5


def pool(from_net: Sequence[Instance], segments: Sequence[Instance]) -> list[Instance]:
    """One list of candidates, best first."""
    likely = [instance for instance in from_net if instance.score >= 0.5]
    pairs = overlaps(segments, likely)
    is_within = pairs.shared > _WITHIN * areas(likely)[pairs.second]
    held = np.bincount(pairs.first[is_within], minlength=len(segments))
    candidates = [segment for segment, count in zip(segments, held, strict=True) if count < _GROUP]
    for instance in from_net:
        score = special.expit(special.logit(instance.score) - _CLUTTER_PENALTY)
        candidates.append(instance._replace(score=float(score)))
    candidates = by_score([instance for instance in candidates if instance.score >= LEAST_SCORE])

    pairs = overlaps(candidates, candidates)
    is_repeat = (pairs.iou > _SAME) & (pairs.first < pairs.second)
    dropped = set()
    for better, worse in sorted(zip(pairs.first[is_repeat], pairs.second[is_repeat], strict=True)):
        if better not in dropped:
            dropped.add(worse)
    return [instance for index, instance in enumerate(candidates) if index not in dropped]


def pooled_trust(objects: Sequence[Instance], photo_size: tuple[int, int]) -> float:
    """In an everyday photo, sure and large things are usually right, and small ones are guesses."""
    mean_score = np.mean([instance.score for instance in objects])
    mean_side = np.sqrt(areas(objects) / math.prod(photo_size)).mean()  # as a share of the photo's
    return float(mean_score**2 * math.sqrt(mean_side))
