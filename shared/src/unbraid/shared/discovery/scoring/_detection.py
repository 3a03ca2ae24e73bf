"""Class-agnostic scores of ranked objects, by COCO's rules and for any number of objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.discovery.objects._instances import Instance, by_score
from unbraid.shared.discovery.objects._overlaps import areas, overlaps

OBJECT_HEADINGS = {
    "ap50": "mask AP50",
    "f1": "F1",
    "pq": "PQ",
    "relative_count_error": "count error",
    "area_ratio": "area ratio",
    "ar": "AR",
    "corloc": "CorLoc",
}
CAPTION = (
    "The objects without the background, by score, in one class. F1 is at an IoU of 0.5, and the "
    "panoptic quality (PQ) is F1 times the mean IoU of the matches. The count error is the sum of "
    "the photos' absolute errors over the true total. The area ratio is the median, over matches, "
    "of the found area over the true one. AR is the recall of 100 objects, over IoUs of 0.5 to "
    "0.95. CorLoc is the share of photos whose top box has an IoU of 0.5 with a true one."
)

# These three are COCO's.
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_RECALLED_OBJECTS = 100


class Matching(NamedTuple):
    """How the objects that were found in one photo match its true ones."""

    true_count: int
    scores: NDArray[np.float64]
    """Of the n found objects that count, best first."""
    iou: NDArray[np.float64]
    """Of each with its match, or 0 if it has none, `(n,)`."""
    area_ratios: NDArray[np.float64]
    """Found area over true area, for each match."""
    recalled: float
    """How many true objects the best 100 match, on average over the thresholds of IoU."""
    top_box_hits: bool


def match_objects(
    found: Sequence[Instance], truth: Sequence[Instance], unknown: Sequence[Instance] = ()
) -> Matching:
    """Give each found object, best first, the free true one that it overlaps most.

    Args:
        found: A model's objects.
        truth: The true ones.
        unknown: Regions such as crowds. An unmatched object that lies mostly in one is not counted.

    Returns:
        What `detection_scores` needs of this photo.
    """
    found = by_score(found)
    pairs = overlaps(found, truth)
    in_turn = np.lexsort((-pairs.iou, pairs.first))

    def matched_pairs(threshold: float) -> list[int]:
        chosen = []
        used_found = set()
        used_true = set()
        for pair in in_turn[pairs.iou[in_turn] >= threshold].tolist():
            if pairs.first[pair] not in used_found and pairs.second[pair] not in used_true:
                used_found.add(pairs.first[pair])
                used_true.add(pairs.second[pair])
                chosen.append(pair)
        return chosen

    by_threshold = [matched_pairs(threshold) for threshold in _IOU_THRESHOLDS]
    recalled = [np.sum(pairs.first[chosen] < _RECALLED_OBJECTS) for chosen in by_threshold]
    matches = by_threshold[0]
    iou = np.zeros(len(found))
    iou[pairs.first[matches]] = pairs.iou[matches]

    found_areas = areas(found)
    in_unknown = overlaps(found, unknown)
    counts = np.ones(len(found), bool)
    counts[in_unknown.first[in_unknown.shared >= found_areas[in_unknown.first] / 2]] = False
    counts[iou > 0] = True
    return Matching(
        true_count=len(truth),
        scores=np.array([instance.score for instance in found])[counts],
        iou=iou[counts],
        area_ratios=found_areas[pairs.first[matches]] / areas(truth)[pairs.second[matches]],
        recalled=float(np.mean(recalled)),
        top_box_hits=bool(found) and any(_box_iou(found[0], true) >= 0.5 for true in truth),
    )


def detection_scores(photos: Sequence[Matching]) -> dict[str, float]:
    """The scores that `OBJECT_HEADINGS` names, less any for which there is no evidence."""
    true_count = sum(photo.true_count for photo in photos)
    if not true_count:
        return {}
    order = np.argsort(-np.concatenate([photo.scores for photo in photos]), kind="stable")
    iou = np.concatenate([photo.iou for photo in photos])[order]
    hits = np.cumsum(iou > 0)
    precision = hits / np.arange(1, len(hits) + 1)
    # At each recall, the best precision at that recall or a higher one; 0 if it is never reached.
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    area_ratios = np.concatenate([photo.area_ratios for photo in photos])
    miscounted = sum(abs(len(photo.scores) - photo.true_count) for photo in photos)
    scores = {
        "ap50": float(envelope[np.searchsorted(hits / true_count, _RECALLS)].mean()),
        "f1": 2 * int(np.count_nonzero(iou)) / (len(iou) + true_count),
        "pq": 2 * float(iou.sum()) / (len(iou) + true_count),
        "relative_count_error": miscounted / true_count,
        "ar": sum(photo.recalled for photo in photos) / true_count,
        "corloc": float(np.mean([photo.top_box_hits for photo in photos if photo.true_count])),
    }
    if len(area_ratios):
        scores["area_ratio"] = float(np.median(area_ratios))
    return scores


def _box_iou(first: Instance, second: Instance) -> float:
    shared = 1
    for own, other in zip(first.window, second.window, strict=True):
        shared *= max(min(own.stop, other.stop) - max(own.start, other.start), 0)
    return shared / (first.mask.size + second.mask.size - shared)
