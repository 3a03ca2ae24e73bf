"""Judging a photo's objects without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._overlaps import best_ious
from unbraid.shared.discovery.objects._photo import DOUBTFUL_TRUST, Detection, Photo
from unbraid.shared.report import Report, Table

if TYPE_CHECKING:
    from unbraid.shared.discovery._detector import Detector

JUDGED = 24
"""How many photos a model of slots is checked on by default."""

# Slots see a larger photo no better than one of this side, so they are judged on a smaller copy.
_JUDGED_SIDE = 800
# With less agreement, more than half of the objects' area changes between tries.
_LEAST_AGREEMENT = 0.5
_PHOTOS_LISTED = 10


@dataclass(frozen=True)
class Verdict:
    """How far one photo's objects can be trusted."""

    name: str
    count: int
    trust: float
    flagged: bool
    reason: str
    agreement: float | None
    """With the objects of other tries, if the photo was judged."""

    @classmethod
    def of(cls, name: str, detection: Detection, agreement: float | None) -> "Verdict":
        """Flag a photo that has little trust, or whose objects change between tries."""
        reason = detection.reason
        flagged = detection.trust < DOUBTFUL_TRUST
        if flagged and not reason:
            reason = "Many of its objects are probably wrong or missing."
        if not flagged and agreement is not None and agreement < _LEAST_AGREEMENT:
            flagged = True
            reason = "Its objects change with a flip or a seed."
        return cls(name, len(detection.objects), detection.trust, flagged, reason, agreement)


def agreement_with_other_tries(model: "Detector", photo: Photo) -> float:
    """How well a photo's objects agree with those of its mirror image and of another seed."""
    if model.made_of_slots:
        photo = photo.reduced(_JUDGED_SIDE)
    objects = model.detect(photo).objects
    in_mirror = model.detect(Photo.of(photo.pixels.flip(-1))).objects
    tries = [[_mirrored(instance, photo.size[1]) for instance in in_mirror]]
    reseeded = model.reseeded()
    if reseeded is not model:
        tries.append(reseeded.at_score(model.min_score).detect(photo).objects)
    return float(np.mean([agreement(objects, other) for other in tries]))


def agreement(first: Sequence[Instance], second: Sequence[Instance]) -> float:
    """Each object's best IoU in the other list, averaged by score. Two empty lists agree."""
    if not first and not second:
        return 1.0
    best = np.concatenate([best_ious(first, second), best_ious(second, first)])
    return float(np.average(best, weights=[instance.score for instance in (*first, *second)]))


def _mirrored(instance: Instance, photo_width: int) -> Instance:
    left = photo_width - instance.left - instance.mask.shape[1]
    return instance._replace(left=left, mask=instance.mask[:, ::-1])


def add_verdicts(report: Report, verdicts: Sequence[Verdict]) -> list[str]:
    """Add the mean trust, and a table of the least trusted photos. Return what looks wrong."""
    report.summary += f" The mean trust is {np.mean([each.trust for each in verdicts]):.2f}."
    agreements = [each.agreement for each in verdicts if each.agreement is not None]
    if agreements:
        report.summary += (
            f" The objects of {len(agreements)} photo(s) agree with those of other tries at "
            f"{np.mean(agreements):.2f}."
        )
    worst = sorted(verdicts, key=lambda verdict: (not verdict.flagged, verdict.trust))
    rows = [
        [verdict.name, str(verdict.count), f"{verdict.trust:.2f}", verdict.reason]
        for verdict in worst[:_PHOTOS_LISTED]
    ]
    caption = (
        f"Trust is a rough estimate of a photo's F1. A photo under {DOUBTFUL_TRUST} is flagged. "
        "Correct these photos' files in objects/labels/, and give that folder to "
        "`psa train --labelled`. objects/photos.csv lists every photo."
    )
    report.table(
        "Photos to correct first", Table(["photo", "objects", "trust", "note"], rows, caption)
    )

    flagged = [verdict for verdict in worst if verdict.flagged]
    if not flagged:
        return []
    return [
        f"{len(flagged)} of {len(verdicts)} photo(s) are flagged, so look at their overlays before "
        f"you use their objects. The least trusted is {flagged[0].name}. {flagged[0].reason}"
    ]
