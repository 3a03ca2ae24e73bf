"""Judging masks without labels: do they survive a flip, and another seed?"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery.objects._instances import painted
from unbraid.shared.discovery.objects._parse import Parse, Segments
from unbraid.shared.report import Report, Table, paint_labels, to_picture

JUDGED = 24
"""How many photos a report judges, by default."""

_SHOWN, _WORST, _SIDE = 12, 6, 384
_ENOUGH = 800  # pixels a side at which a larger photo is judged
_DOUBTFUL, _LITTLE_TRUST = 0.5, 0.3  # half of the masks differ; most objects are wrong


class Verdict(NamedTuple):
    """How far one photo's masks can be trusted."""

    name: str
    flip: float
    """Their agreement with those of its mirror image."""
    seed: float
    """Their agreement with those from another seed."""
    trust: float
    """That of `Parse`."""
    pictures: list[Image.Image]
    """The photo, its objects, its segments, and those of the two other tries."""

    @property
    def agreement(self) -> float:
        """The mean of both."""
        return (self.flip + self.seed) / 2


def overlap(a: Segments, b: Segments) -> float:
    """The best overlap of each segment with one of the other try's, weighted by its score."""
    shape = (len(a.scores), len(b.scores))
    pairs = a.labels.long() * shape[1] + b.labels
    shared = pairs.flatten().bincount(minlength=shape[0] * shape[1]).view(shape)
    iou = shared / (shared.sum(1, True) + shared.sum(0) - shared).clamp_min(1)
    # A speck may not have survived resizing.
    weights = a.scores * shared.any(1), b.scores * shared.any(0)
    return sum(float(iou.amax(1 - i) @ w / w.sum()) for i, w in enumerate(weights)) / 2


def judge(name: str, parse: Parse, reseeded: Finder) -> Verdict:
    """Segment the photo of `parse` again: mirrored, and with the model of another seed."""
    model, pixels, trust = parse.model, parse.pixels, parse.trust
    objects = Image.fromarray(painted(parse.edges.photo, parse.objects))
    if (times := int(math.sqrt(pixels[0].numel()) / _ENOUGH)) > 1:
        height, width = (-(-side // times) for side in pixels.shape[1:])
        smaller = cv2.resize(parse.edges.sharp, (width, height), interpolation=cv2.INTER_AREA)
        pixels = torch.from_numpy(smaller).permute(2, 0, 1)
        parse = Parse(model, parse.inputs, pixels, (parse.raw, parse.cues))
    mirrored = Parse(model, model.cache.compute(pixels.flip(-1), model.view), pixels.flip(-1))
    photo = to_picture(pixels)
    photo.thumbnail((_SIDE, _SIDE))

    def small(segments: Segments) -> Segments:
        labels = segments.labels[None, None]
        labels = functional.interpolate(labels, photo.size[::-1], mode="nearest-exact")
        return segments._replace(labels=labels[0, 0])

    own, flipped, other = (small(one.segments) for one in (parse, mirrored, parse.again(reseeded)))
    flipped = flipped._replace(labels=flipped.labels.flip(-1))
    over = photo if min(photo.size) > 128 else None
    objects = objects.resize(photo.size)
    pictures = [photo, objects, *(paint_labels(one.labels, over) for one in (own, flipped, other))]
    return Verdict(name, overlap(own, flipped), overlap(own, other), trust, pictures)


def add_verdicts(report: Report, verdicts: Sequence[Verdict]) -> list[str]:
    """Show a dozen photos, the least trustworthy, and every agreement. Returns what looks wrong."""

    def rows(chosen: Sequence[Verdict]) -> list[tuple[str, list[Image.Image]]]:
        return [(f"{v.name}: trust {v.trust:.2f}", v.pictures) for v in chosen]

    header = ["photo", "objects", "all segments", "from its mirror image", "from another seed"]
    worst = sorted(verdicts, key=lambda verdict: verdict.trust)
    shown = np.unique(np.linspace(0, len(verdicts) - 1, _SHOWN).round().astype(int))
    mean = float(np.mean([verdict.agreement for verdict in verdicts]))
    report.summary += (
        f" The masks of {len(verdicts)} photo(s) agree with other tries at {mean:.2f}."
    )
    note = "The photos are evenly spaced, not chosen."
    report.gallery("Objects", header, rows([verdicts[index] for index in shown]), note)
    if len(verdicts) > _WORST:
        report.gallery("The least trustworthy photos", header, rows(worst[:_WORST]))
    lines = [[v.name, *(f"{x:.2f}" for x in (v.flip, v.seed, v.trust))] for v in worst]
    caption = (
        "The best overlap of a photo's segments with those of another try, weighted by their "
        "scores; 1 is the same masks. Trust is the F1 that the objects' scores predict, lowered "
        "by edges that lie on no object and by clutter. It is a rough guide."
    )
    report.table("Agreement", Table(["photo", "flip", "seed", "trust"], lines, caption))
    if (trust := float(np.mean([v.trust for v in verdicts]))) < _LITTLE_TRUST:
        return [f"The objects are doubtful (trust {trust:.2f}). Look at them before you use them."]
    if mean < _DOUBTFUL and trust < _DOUBTFUL:
        return [
            f"The masks change with a flip or a seed (agreement {mean:.2f}). Do not trust them."
        ]
    return []
