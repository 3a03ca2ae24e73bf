"""Judging masks without labels: do they survive a flip, and another seed?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.metrics import segmentation_scores
from unbraid.shared.report import Report, Table, paint_labels, to_picture

JUDGED = 24
"""How many photos a report judges, by default."""

_SHOWN, _WORST, _SIDE = 12, 6, 384
_DOUBTFUL = 0.5


class Verdict(NamedTuple):
    """How far one photo's masks can be trusted."""

    name: str
    flip: float
    """Their agreement with those of its mirror image."""
    seed: float
    """Their agreement with those from another seed."""
    pictures: list[Image.Image]
    """The photo, its objects, its segments, and those of the two other tries."""

    @property
    def agreement(self) -> float:
        """The mean of both."""
        return (self.flip + self.seed) / 2


def overlap(a: Tensor, b: Tensor) -> float:
    """The mean best overlap of the segments of `a` `(H, W)` with those of `b`, both ways."""
    pair = torch.stack([a, b]).long()
    return float(segmentation_scores(pair + 1, pair.flip(0), protocol="standard").mbo.mean())


def judge(name: str, parse: Parse, reseeded: Finder) -> Verdict:
    """Segment the photo of `parse` again: mirrored, and with the model of another seed."""
    model, pixels = parse.model, parse.pixels
    mirrored = Parse(model, model.cache.compute(pixels.flip(-1), model.view), pixels.flip(-1))
    tries = parse.labels, mirrored.labels.flip(-1), parse.again(reseeded).labels
    photo = to_picture(pixels)
    photo.thumbnail((_SIDE, _SIDE))
    segments, *small = (
        functional.interpolate(labels[None, None], photo.size[::-1], mode="nearest-exact")[0, 0]
        for labels in (parse.segments.labels, *tries)
    )
    over = photo if min(photo.size) > 128 else None
    objects = paint_labels(segments, over, blank=~parse.segments.objects[segments.long()])
    pictures = [photo, objects, *(paint_labels(labels, over) for labels in small)]
    return Verdict(name, overlap(small[0], small[1]), overlap(small[0], small[2]), pictures)


def add_verdicts(report: Report, verdicts: Sequence[Verdict]) -> list[str]:
    """Show a dozen photos, the least trustworthy, and every agreement. Returns what looks wrong."""

    def rows(chosen: Sequence[Verdict]) -> list[tuple[str, list[Image.Image]]]:
        return [(f"{v.name}: agreement {v.agreement:.2f}", v.pictures) for v in chosen]

    header = ["photo", "objects", "all segments", "from its mirror image", "from another seed"]
    worst = sorted(verdicts, key=lambda verdict: verdict.agreement)
    shown = np.unique(np.linspace(0, len(verdicts) - 1, _SHOWN).round().astype(int))
    mean = float(np.mean([verdict.agreement for verdict in verdicts]))
    report.summary += (
        f" The masks of {len(verdicts)} photo(s) agree with other tries at {mean:.2f}."
    )
    note = "The photos are evenly spaced, not chosen. The background is dark."
    report.gallery("Objects", header, rows([verdicts[index] for index in shown]), note)
    if len(verdicts) > _WORST:
        report.gallery("The least trustworthy photos", header, rows(worst[:_WORST]))
    lines = [[v.name, *(f"{x:.2f}" for x in (v.flip, v.seed, v.agreement))] for v in worst]
    caption = (
        "The mean best overlap between a photo's segments and those of another try. 1 is the same "
        "masks. Masks that agree can still be wrong, but those that do not are seldom right."
    )
    report.table("Agreement", Table(["photo", "flip", "seed", "mean"], lines, caption))
    if mean < _DOUBTFUL:
        return [
            f"The masks change with a flip or a seed (agreement {mean:.2f}). Do not trust them."
        ]
    return []
