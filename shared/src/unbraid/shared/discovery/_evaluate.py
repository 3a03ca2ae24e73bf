"""Scoring a model beside its baselines, one image at a time."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import GroundTruthMasks, ImageSet, centre_square, evenly_spaced
from unbraid.shared.discovery._baselines import grid_masks, kmeans_masks
from unbraid.shared.discovery._finder import Finder, to_labels
from unbraid.shared.metrics import SegmentationProtocol, segmentation_scores
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track
from unbraid.shared.report import Report, Table, paint_labels, score_table, to_picture

_CODA_SIDE = 512
_EXAMPLES = 8
_LEAST_GAIN, _UNCHANGED = 0.01, 0.9
_HEADINGS = {
    "fg_ari": "FG-ARI",
    "mbo": "mBO",
    "miou": "mIoU",
    "mbo_class": "class mBO",
    "miou_class": "class mIoU",
}


class Example(NamedTuple):
    """One image, kept for the report."""

    name: str
    image: Image.Image
    inputs: Tensor
    pictures: Mapping[str, Image.Image]
    """The truth and each row's masks."""


@dataclass(frozen=True)
class Evaluation:
    """How a model and its baselines did."""

    scores: dict[str, dict[str, float]]
    """Row, then score, to the mean over images. It is what `metrics.json` holds."""
    protocol: SegmentationProtocol
    num_slots: int
    images: int
    without_objects: int
    """Images with no true object, which the protocol may skip."""
    slots_in_use: float
    """The mean number of slots that win at least 1% of an image."""
    examples: list[Example]
    start_agreement: float = 0.0
    """The mean adjusted Rand index between the model's masks and those of `initialised`."""
    _others: dict[str, Table] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def add(
        self,
        title: str,
        scores: Mapping[str, Mapping[str, float]],
        headings: Mapping[str, str],
        caption: str,
    ) -> None:
        """Take in scores of another kind, which get a table of their own."""
        for row, more in scores.items():
            self.scores.setdefault(row, {}).update(more)
        self._others[title] = score_table(scores, headings, caption)

    def tables(self) -> dict[str, Table]:
        """A table for each kind of score that was taken, by title."""
        tables = {"Segmentation": self.table(), **self._others}
        return {title: table for title, table in tables.items() if table.rows}

    def table(self) -> Table:
        """The scores of the masks, and how they were taken."""
        frame = "whole frame" if self.protocol == "standard" else f"{_CODA_SIDE} px centre crop"
        caption = (
            f"{self.images} images, {self.num_slots} slots, {self.protocol} protocol, {frame}."
        )
        if self.without_objects:
            caption += f" Images with no object: {self.without_objects}"
            caption += " (skipped)." if self.protocol == "standard" else "."
        return score_table(self.scores, _HEADINGS, caption)

    @property
    def warnings(self) -> list[str]:
        """What looks wrong, in plain words."""
        found = []
        if self.num_slots > 1 and self.slots_in_use < 1.5:
            found.append(
                "The slots have collapsed: one of them takes nearly all of each image. "
                "Train for longer, or with another seed."
            )
        model = self.scores.get("model", {})
        names = [name for name in ("fg_ari", "mbo") if name in model]
        start = self.scores.get("initialised", {})
        if names and all(start.get(n, -1) + _LEAST_GAIN > model[n] for n in names):
            pairs = (f"{_HEADINGS[n]} {start[n]:.3f}, now {model[n]:.3f}" for n in names)
            found.append(
                "Training adds nothing to the masks. Before its first gradient step, the model "
                f"had {'; '.join(pairs)}."
            )
        elif not names and self.start_agreement > _UNCHANGED:
            found.append(
                "Training adds next to nothing to the masks: they are those that the model gave "
                f"before its first gradient step (adjusted Rand index {self.start_agreement:.2f})."
            )
        for row, scores in self.scores.items():
            if (
                row not in {"model", "initialised"}
                and names
                and all(scores.get(n, -1) >= model[n] for n in names)
            ):
                found.append(f"The model does no better than the `{row}` baseline.")
        return found

    def add_pictures(self, report: Report, note: str = "") -> None:
        """Show each example beside its true masks, the model's and the baselines'."""
        header = ["image", *self.examples[0].pictures]
        rows = [(e.name, [e.image, *e.pictures.values()]) for e in self.examples]
        report.gallery("Masks", header, rows, f"{note} The images are evenly spaced, not chosen.")


def evaluate(
    model: Finder,
    images: ImageSet,
    *,
    protocol: SegmentationProtocol = "standard",
    earlier: Mapping[str, Finder] | None = None,
    baselines: bool = True,
    seed: int = 0,
) -> Evaluation:
    """Score a model beside baselines that have the same number of slots, input and protocol.

    Args:
        model: The row `model`.
        images: Without true masks, only the examples are looked at.
        protocol: As for `segmentation_scores`.
        earlier: More rows, such as `initialised`. One that serves two rows is run once.
        baselines: Add a `grid` of blocks, and `kmeans` on the model's input.
        seed: Of k-means.

    Returns:
        The scores, and some examples.
    """
    finders = {"model": model, **(earlier or {})}
    masks = {id(finder): partial(_masks, finder) for finder in finders.values()}
    rows: dict[str, Callable[[Tensor], Tensor]] = {r: masks[id(f)] for r, f in finders.items()}
    if baselines:
        blocks = grid_masks(model.num_slots, (240, 240))
        rows["grid"] = lambda _: blocks
        rows["kmeans"] = lambda x: kmeans_masks(x, model.num_slots, seed)

    view = dataclasses.replace(model.view, crop=protocol == "coda")
    shown = evenly_spaced(len(images), _EXAMPLES)

    def score(indices: Sequence[int]) -> list[_Totals]:
        totals = _Totals()
        for index in track(indices, "Scoring", len(indices)):
            inputs = model.cache.get(images, index, view)
            truth = images.truth(index) if images.has_truth else None
            if truth is not None:
                truth = GroundTruthMasks(*(m if m is None else _framed(m, protocol) for m in truth))
            picture = _picture(images, index, protocol) if index in shown else None
            reference = None if truth is None else _finest(truth)
            if reference is not None:
                size = tuple(reference.shape)
            else:
                assert picture is not None
                size = picture.size[::-1]
            found = {find: to_labels(find(inputs), size).cpu() for find in set(rows.values())}
            labels = {row: found[find] for row, find in rows.items()}
            if "initialised" in labels:
                totals.agreement += agreement(labels["model"], labels["initialised"])
            areas = labels["model"].flatten().bincount()
            totals.in_use += int((areas >= 0.01 * math.prod(size)).sum())
            if truth is not None and reference is not None:
                totals.without_objects += not reference.any()
                totals.add(truth, labels, protocol)
            if picture is not None:
                totals.examples.append(
                    _example(images.name(index), picture, inputs, reference, labels)
                )
        return [totals]

    indices = range(len(images)) if images.has_truth else shown
    parts = distributed_map(score, indices)
    return Evaluation(
        _means(parts),
        protocol,
        model.num_slots,
        len(indices),
        sum(part.without_objects for part in parts),
        sum(part.in_use for part in parts) / len(indices),
        [example for part in parts for example in part.examples],
        sum(part.agreement for part in parts) / len(indices),
    )


def agreement(a: Tensor, b: Tensor) -> float:
    """The adjusted Rand index between two segmentations `(H, W)`."""
    return float(segmentation_scores(a[None].long() + 1, b[None], protocol="standard").fg_ari)


def preview(
    model: Finder, earlier: Mapping[str, Finder], images: ImageSet, held_out: bool, command: str
) -> tuple[Evaluation, str]:
    """Examples for a training report, without a look at any label, and a sentence about them."""
    unlabelled = images.subset(range(len(images)))
    unlabelled.has_truth = False
    return evaluate(model, unlabelled, earlier=earlier), (
        f"The images shown were {'held out of' if held_out else 'used in'} training. "
        f"For scores against true masks, run `{command} eval`."
    )


class _Totals:
    """What one process has found. A score's sum leaves out the images that it skips."""

    def __init__(self) -> None:
        self.sums: dict[tuple[str, str], float] = defaultdict(float)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.in_use = self.without_objects = 0
        self.agreement = 0.0
        self.examples: list[Example] = []

    def add(
        self, truth: GroundTruthMasks, labels: Mapping[str, Tensor], protocol: SegmentationProtocol
    ) -> None:
        predictions = torch.stack(list(labels.values()))
        ignore = truth.ignore
        if protocol == "standard" and truth.crowd is not None:
            ignore = truth.crowd if ignore is None else ignore | truth.crowd
        if ignore is not None:
            ignore = ignore.expand_as(predictions)
        for suffix, true in (("", truth.instances), ("_class", truth.classes)):
            if true is None:
                continue
            true = true.expand_as(predictions)
            scores = segmentation_scores(true, predictions, ignore, protocol=protocol)
            for name, values in scores._asdict().items():
                for row, value in zip(labels, values.tolist(), strict=True):
                    self.sums[row, name + suffix] += 0 if math.isnan(value) else value
                    self.counts[row, name + suffix] += not math.isnan(value)


def _means(parts: Sequence[_Totals]) -> dict[str, dict[str, float]]:
    means: dict[str, dict[str, float]] = {}
    for key in dict.fromkeys(key for part in parts for key in part.sums):
        total = sum(part.sums.get(key, 0) for part in parts)
        count = sum(part.counts[key] for part in parts)
        means.setdefault(key[0], {})[key[1]] = total / (count or math.nan)
    return means


def _masks(finder: Finder, inputs: Tensor) -> Tensor:
    return finder.find(inputs).masks


def _finest(truth: GroundTruthMasks) -> Tensor | None:
    return truth.classes if truth.instances is None else truth.instances


def _framed(mask: Tensor, protocol: SegmentationProtocol) -> Tensor:
    if protocol == "standard":
        return mask
    square = centre_square(mask)[None, None].double()
    return functional.interpolate(square, _CODA_SIDE, mode="nearest-exact")[0, 0].to(mask.dtype)


def _picture(images: ImageSet, index: int, protocol: SegmentationProtocol) -> Image.Image:
    if protocol == "standard":
        return to_picture(images.pixels(index))
    return to_picture(centre_square(images.pixels(index))).resize((_CODA_SIDE, _CODA_SIDE))


def _example(
    name: str,
    image: Image.Image,
    inputs: Tensor,
    truth: Tensor | None,
    labels: Mapping[str, Tensor],
) -> Example:
    over = image if min(image.size) > 128 else None
    pictures = {} if truth is None else {"truth": paint_labels(truth - 1, over, blank=truth == 0)}
    pictures |= {row: paint_labels(found, over) for row, found in labels.items() if row != "grid"}
    for picture in (image, *pictures.values()):
        picture.thumbnail((_CODA_SIDE, _CODA_SIDE))
    return Example(name, image, inputs, pictures)
