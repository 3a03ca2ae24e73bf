"""Scoring a model beside its baselines, one image at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor

from unbraid.shared.data import EvaluationCrop, GroundTruthMasks, ImageSet, cropped, evenly_spaced
from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery._segmenter import Segmenter
from unbraid.shared.discovery.objects._instances import painted
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.scoring._baselines import grid_masks, kmeans_masks
from unbraid.shared.discovery.scoring._detection import (
    Entries,
    detection_scores,
    found_entries,
    true_entries,
)
from unbraid.shared.discovery.scoring._results import CODA_SIDE, Evaluation, Example
from unbraid.shared.discovery.scoring._stability import JUDGED, Verdict, judge
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import SegmentationProtocol, segmentation_scores
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track
from unbraid.shared.report import paint_labels, to_picture

_EXAMPLES = 8
_CODA_FRAME = EvaluationCrop(CODA_SIDE, CODA_SIDE, crop=True)


def evaluate(
    model: Finder,
    images: ImageSet,
    *,
    protocol: SegmentationProtocol = "standard",
    earlier: Mapping[str, Finder] | None = None,
    baselines: bool = True,
    seed: int = 0,
    reseeded: Finder | None = None,
) -> Evaluation:
    """Score a model beside baselines that have the same number of slots, input and protocol.

    Args:
        model: The row `model`.
        images: Without true masks, only the examples are looked at.
        protocol: As for `segmentation_scores`.
        earlier: More rows, such as `initialised`. One that serves two rows is run once.
        baselines: Add a `grid` of blocks, and `kmeans` on the model's input.
        seed: Of k-means.
        reseeded: The model under another seed. Without true masks, it judges the model's.

    Returns:
        The scores, and some examples.
    """
    finders = {"model": model, **(earlier or {})}
    view = cropped(model.view) if protocol == "coda" else model.view
    shown = evenly_spaced(len(images), _EXAMPLES)
    judged = [] if images.has_truth or reseeded is None else evenly_spaced(len(images), JUDGED)

    def score(indices: Sequence[int]) -> list[_Totals]:
        totals = _Totals()
        for index in track(model.cache.ahead(images, indices, [view]), "Scoring", len(indices)):
            inputs, pixels = model.cache.get(images, index, view), _pixels(images, index, protocol)
            parses = _parses(finders, Parse(model, inputs, pixels), seed if baselines else None)
            labels = {row: parse.labels for row, parse in parses.items()}
            if "initialised" in labels:
                totals.agreement += agreement(labels["model"], labels["initialised"])
            areas = labels["model"].flatten().bincount()
            totals.in_use += int((areas >= 0.01 * labels["model"].numel()).sum())
            reference = None
            if images.has_truth:
                masks = images.truth(index)
                truth = GroundTruthMasks(*(m if m is None else _framed(m, protocol) for m in masks))
                reference = truth.classes if truth.instances is None else truth.instances
                assert reference is not None
                totals.without_objects += not reference.any()
                totals.crowded += int((reference.unique() > 0).sum()) > model.num_slots
                totals.add(truth, labels, protocol)
                if protocol == "standard" and truth.instances is not None:
                    totals.truth.append(true_entries(images.object_masks(index), truth.crowd))
                    for row, parse in parses.items():
                        totals.found[row].append(found_entries(parse.objects, pixels.shape[1:]))
            if index in judged and reseeded is not None:
                totals.verdicts.append(judge(images.name(index), parses["model"], reseeded))
            if index in shown:
                example = _example(images.name(index), pixels, inputs, reference, parses)
                totals.examples.append(example)
        return [totals]

    indices = range(len(images)) if images.has_truth else sorted({*shown, *judged})
    parts = distributed_map(score, indices)
    if sum(part.without_objects for part in parts) == len(images):
        raise InputError(
            f"No image of {images.origin} has a true object, so there is nothing to score. Are its "
            "annotations only boxes, or for other images?"
        )
    scores, truth = _means(parts), [entries for part in parts for entries in part.truth]
    for row in scores if truth else ():
        scores[row] |= detection_scores(truth, [e for part in parts for e in part.found[row]])
    return Evaluation(
        scores,
        protocol,
        model.num_slots,
        len(indices),
        sum(part.without_objects for part in parts),
        sum(part.in_use for part in parts) / len(indices),
        [example for part in parts for example in part.examples],
        sum(part.agreement for part in parts) / len(indices),
        sum(part.crowded for part in parts),
        [verdict for part in parts for verdict in part.verdicts],
        images.origin,
        hasattr(model, "detect"),
    )


def _parses(finders: Mapping[str, Finder], first: Parse, seed: int | None) -> dict[str, Parse]:
    """Each row's view of one image; with a `seed`, the baselines' too."""
    unique = {id(first.model): first}
    for finder in finders.values():
        unique[id(finder)] = unique.get(id(finder)) or first.again(finder)
    parses = {row: unique[id(finder)] for row, finder in finders.items()}
    if seed is not None:
        # A model that chooses its number of segments meets baselines with as many.
        cues = first.cues
        count = first.model.num_slots if cues is None else len(first.segments.scores)
        clusters = kmeans_masks(first.inputs if cues is None else cues.features, count, seed)
        if cues is not None:  # what flows along the edges must be shares
            clusters = (4 * clusters / clusters.std(correction=0).clamp_min(1e-9)).softmax(0)
        parses["grid"] = first.with_masks(grid_masks(count, (240, 240)))
        parses["kmeans"] = first.with_masks(clusters)
    return parses


def agreement(a: Tensor, b: Tensor) -> float:
    """The adjusted Rand index between two segmentations `(H, W)`."""
    return float(segmentation_scores(a[None].long() + 1, b[None], protocol="standard").fg_ari)


def preview(
    model: Segmenter, earlier: Mapping[str, Finder], images: ImageSet, held_out: bool, command: str
) -> tuple[Evaluation, str]:
    """Examples for a training report, without a look at any label, and a sentence about them."""
    unlabelled = images.subset(range(len(images)))
    unlabelled.has_truth = False
    return evaluate(model, unlabelled, earlier=earlier, reseeded=model.reseeded()), (
        f"The images shown were {'held out of' if held_out else 'used in'} training. "
        f"For scores against true masks, run `{command} eval`."
    )


class _Totals:
    """What one process has found. A score's sum leaves out the images that it skips."""

    def __init__(self) -> None:
        self.sums: dict[tuple[str, str], float] = defaultdict(float)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.in_use = self.without_objects = self.crowded = 0
        self.agreement = 0.0
        self.examples: list[Example] = []
        self.verdicts: list[Verdict] = []
        self.truth: list[Entries] = []
        self.found: dict[str, list[Entries]] = defaultdict(list)

    def add(
        self, truth: GroundTruthMasks, labels: Mapping[str, Tensor], protocol: SegmentationProtocol
    ) -> None:
        predictions = torch.stack(list(labels.values()))
        for row, found in labels.items():
            self.sums[row, "segments"] += int(found.flatten().bincount().count_nonzero())
            self.counts[row, "segments"] += 1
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


def _framed(mask: Tensor, protocol: SegmentationProtocol) -> Tensor:
    if protocol == "standard":
        return mask
    square = _CODA_FRAME.framed(mask)
    # The authors number the labels anew, so without a background the first object becomes it.
    return square if square.dtype == torch.bool else square.unique(return_inverse=True)[1]


def _pixels(images: ImageSet, index: int, protocol: SegmentationProtocol) -> Tensor:
    pixels = images.pixels(index)
    return pixels if protocol == "standard" else _CODA_FRAME(pixels)


def _example(
    name: str,
    pixels: Tensor,
    inputs: Tensor,
    truth: Tensor | None,
    parses: Mapping[str, Parse],
) -> Example:
    image = to_picture(pixels)
    over = image if min(image.size) > 128 else None
    pictures = {} if truth is None else {"truth": paint_labels(truth - 1, over, blank=truth == 0)}
    detects = hasattr(parses["model"].model, "detect")
    for row, parse in ((row, parse) for row, parse in parses.items() if row != "grid"):
        drawn = Image.fromarray(painted(parse.edges.photo, parse.objects)) if detects else None
        pictures[row] = drawn or paint_labels(parse.labels, over)
    for picture in (image, *pictures.values()):
        picture.thumbnail((CODA_SIDE, CODA_SIDE))
    return Example(name, image, inputs, pictures)
