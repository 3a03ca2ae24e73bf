"""Scoring a model beside its baselines, one image at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unbraid.shared.data import EvaluationCrop, GroundTruthMasks, ImageSet, cropped, evenly_spaced
from unbraid.shared.discovery._detector import Detector
from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery._segmenter import Segmenter
from unbraid.shared.discovery.objects._instances import Instance, label_image, painted
from unbraid.shared.discovery.objects._parse import Parse, Proposer
from unbraid.shared.discovery.objects._photo import Photo
from unbraid.shared.discovery.objects._truth import as_region, true_objects
from unbraid.shared.discovery.scoring._baselines import (
    THRESHOLDS,
    Threshold,
    grid_masks,
    kmeans_masks,
)
from unbraid.shared.discovery.scoring._detection import Matching, detection_scores, match_objects
from unbraid.shared.discovery.scoring._results import CODA_SIDE, Evaluation, Example
from unbraid.shared.discovery.scoring._trust import JUDGED, Verdict, agreement_with_other_tries
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import SegmentationProtocol, segmentation_scores
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track
from unbraid.shared.report import paint_labels

_EXAMPLES = 8
_CODA_FRAME = EvaluationCrop(CODA_SIDE, CODA_SIDE, crop=True)
# A slot is in use if it wins this share of an image.
_USED_SHARE = 0.01
# On a picture up to this side, labels are shown alone, since a tint would hide it.
_TINY_SIDE = 128
# The grid's blocks are drawn at this size, and resized like any other masks.
_GRID_SIZE = (240, 240)
# The threshold's variant is chosen on this many photos.
_THRESHOLD_PHOTOS = 8


class _Answer(NamedTuple):
    """What one row of the table makes of one image."""

    labels: Tensor
    objects: Callable[[], list[Instance]]


class _Scene(NamedTuple):
    """One image as it is scored, with the model's input if it has one, and each row's answer."""

    photo: Photo
    inputs: Tensor
    answers: dict[str, _Answer]
    verdict: Verdict | None


@dataclass
class _ImageScores:
    """What is kept of one image."""

    slots_in_use: int
    verdict: Verdict | None
    start_agreement: float = 0.0
    true_count: int | None = None
    masks: dict[str, dict[str, float]] = field(default_factory=dict)
    matchings: dict[str, Matching] = field(default_factory=dict)
    example: Example | None = None


def evaluate(
    model: Finder,
    images: ImageSet,
    *,
    protocol: SegmentationProtocol = "standard",
    earlier: Mapping[str, Finder] | None = None,
    baselines: bool = True,
    seed: int = 0,
    judge: bool = False,
) -> Evaluation:
    """Score a model of slots beside baselines with the same number of slots, input and protocol.

    Args:
        model: The row `model`.
        images: Without true masks, only the examples are looked at.
        protocol: As for `segmentation_scores`.
        earlier: More rows, such as `initialised`. One that serves two rows is run once.
        baselines: Add a `grid` of blocks, and `kmeans` on the model's input.
        seed: Of k-means.
        judge: Check some images' objects against other tries. The model must be a `Segmenter`.

    Returns:
        The scores, and some examples.
    """
    view = cropped(model.view) if protocol == "coda" else model.view
    judged = evenly_spaced(len(images), JUDGED if judge else 0)

    def scenes(indices: Sequence[int]) -> Iterable[_Scene]:
        for index in model.cache.ahead(images, indices, [view]):
            whole = Photo(images, index)
            inputs = whole.features(model.cache, view)
            photo = _framed_photo(whole, protocol)
            own = photo.once(model, partial(Parse, model, inputs, photo.pixels))
            parses = _parses(own, earlier or {})
            if baselines:
                parses |= _baseline_parses(own, seed)
            verdict = None
            if index in judged and isinstance(model, Segmenter):
                agreement = agreement_with_other_tries(model, photo)
                verdict = Verdict.of(photo.name, model.detect(photo), agreement)
            answers = {row: _answer_of(parse) for row, parse in parses.items()}
            yield _Scene(photo, inputs, answers, verdict)

    return _score(scenes, images, protocol, judged, model.num_slots, isinstance(model, Proposer))


def evaluate_detector(
    model: Detector,
    images: ImageSet,
    *,
    protocol: SegmentationProtocol = "standard",
    earlier: Mapping[str, Detector] | None = None,
) -> Evaluation:
    """Score a model's objects beside a threshold. Its masks are its objects on one background.

    Args:
        model: The row `model`.
        images: Without true masks, only the examples are looked at.
        protocol: As for `segmentation_scores`.
        earlier: More rows, such as `initialised`. One that serves two rows is run once.

    Returns:
        The scores, and some examples.
    """
    detectors = {"model": model, **(earlier or {})}
    threshold = _best_threshold(images) if images.has_truth else None

    def scenes(indices: Sequence[int]) -> Iterable[_Scene]:
        for index in indices:
            photo = _framed_photo(Photo(images, index), protocol)
            found = {detector: detector.detect(photo) for detector in set(detectors.values())}
            rows = {row: found[detector].objects for row, detector in detectors.items()}
            if threshold is not None:
                rows["threshold"] = threshold.objects(photo.picture)
            answers = {
                row: _Answer(torch.from_numpy(label_image(objects, photo.size)), objects.copy)
                for row, objects in rows.items()
            }
            verdict = None if images.has_truth else Verdict.of(photo.name, found[model], None)
            yield _Scene(photo, torch.empty(0), answers, verdict)

    return _score(scenes, images, protocol, [], 0, detects=True)


def preview(
    model: Detector, earlier: Mapping[str, Detector], images: ImageSet, held_out: bool, command: str
) -> tuple[Evaluation, str]:
    """Examples for a training report, without a look at any label, and a sentence about them."""
    unlabelled = images.subset(range(len(images)))
    unlabelled.has_truth = False
    if not isinstance(model, Segmenter):
        shown = unlabelled.subset(evenly_spaced(len(unlabelled), _EXAMPLES // 2))
        start = {row: other for row, other in earlier.items() if row != "untrained"}
        result = evaluate_detector(model, shown, earlier=start)
        return result, f"For scores against other true masks, run `{command} eval`."
    finders = {row: other for row, other in earlier.items() if isinstance(other, Segmenter)}
    return evaluate(model, unlabelled, earlier=finders, judge=True), (
        f"The images shown were {'held out of' if held_out else 'used in'} training. "
        f"For scores against true masks, run `{command} eval`."
    )


def _score(
    scenes: Callable[[Sequence[int]], Iterable[_Scene]],
    images: ImageSet,
    protocol: SegmentationProtocol,
    judged: Sequence[int],
    num_slots: int,
    detects: bool,
) -> Evaluation:
    """Score the scenes of all images, or without true masks, of those that are shown or judged."""
    shown = evenly_spaced(len(images), _EXAMPLES)

    def score_some(indices: Sequence[int]) -> Iterable[_ImageScores]:
        for index, scene in zip(
            indices, track(scenes(indices), "Scoring", len(indices)), strict=True
        ):
            scores, reference = _score_image(scene, images, index, protocol)
            if index in shown:
                scores.example = _example(images.name(index), scene, reference, detects)
            yield scores

    indices = range(len(images)) if images.has_truth else sorted({*shown, *judged})
    results = distributed_map(score_some, indices)
    true_counts = [result.true_count for result in results if result.true_count is not None]
    if true_counts and not any(true_counts):
        raise InputError(
            f"No image of {images.origin} has a true object, so there is nothing to score. Are its "
            "annotations only boxes, or for other images?"
        )
    return Evaluation(
        scores=_mean_scores(results),
        protocol=protocol,
        num_slots=num_slots,
        images=len(results),
        without_objects=true_counts.count(0),
        slots_in_use=float(np.mean([result.slots_in_use for result in results])),
        examples=[result.example for result in results if result.example is not None],
        start_agreement=float(np.mean([result.start_agreement for result in results])),
        crowded=len([count for count in true_counts if count > num_slots]),
        verdicts=[result.verdict for result in results if result.verdict is not None],
        origin=images.origin,
        detects=detects,
    )


def _score_image(
    scene: _Scene, images: ImageSet, index: int, protocol: SegmentationProtocol
) -> tuple[_ImageScores, Tensor | None]:
    """One image's scores, and its true labels if it has any."""
    labels = {row: answer.labels for row, answer in scene.answers.items()}
    shares = labels["model"].flatten().bincount() / labels["model"].numel()
    scores = _ImageScores(int((shares >= _USED_SHARE).sum()), scene.verdict)
    if "initialised" in labels:
        scores.start_agreement = _rand_index(labels["model"], labels["initialised"])
    if not images.has_truth:
        return scores, None

    whole = images.truth(index)
    truth = whole
    if protocol == "coda":
        truth = GroundTruthMasks(
            *(mask if mask is None else _framed(mask, protocol) for mask in whole)
        )
    reference = truth.classes if truth.instances is None else truth.instances
    assert reference is not None
    scores.true_count = int(reference.unique().count_nonzero())
    scores.masks = {row: _mask_scores(truth, found, protocol) for row, found in labels.items()}
    if protocol == "standard" and truth.instances is not None:
        objects = true_objects(images, index, truth=whole)
        crowd = as_region(truth.crowd)
        for row, answer in scene.answers.items():
            scores.matchings[row] = match_objects(answer.objects(), objects, crowd)
    return scores, reference


def _mask_scores(
    truth: GroundTruthMasks, labels: Tensor, protocol: SegmentationProtocol
) -> dict[str, float]:
    """The scores of one segmentation `(H, W)`. One that the protocol skips is NaN."""
    ignore = truth.ignore
    if protocol == "standard" and truth.crowd is not None:
        ignore = truth.crowd if ignore is None else ignore | truth.crowd
    if ignore is not None:
        ignore = ignore[None]
    scores = {"segments": float(labels.flatten().bincount().count_nonzero())}
    for suffix, true in (("", truth.instances), ("_class", truth.classes)):
        if true is not None:
            values = segmentation_scores(true[None], labels[None], ignore, protocol=protocol)
            scores |= {name + suffix: float(value) for name, value in values._asdict().items()}
    return scores


def _mean_scores(results: Sequence[_ImageScores]) -> dict[str, dict[str, float]]:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    matchings = defaultdict(list)
    for result in results:
        for row, scores in result.masks.items():
            for name, value in scores.items():
                values[row][name].append(value)
        for row, matching in result.matchings.items():
            matchings[row].append(matching)
    return {
        row: {name: _mean(each) for name, each in scores.items()} | detection_scores(matchings[row])
        for row, scores in values.items()
    }


def _mean(values: Sequence[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def _parses(own: Parse, earlier: Mapping[str, Finder]) -> dict[str, Parse]:
    """The model's parse and those of other models. One that serves two rows is run once."""
    by_model = {id(own.model): own}
    for finder in earlier.values():
        if id(finder) not in by_model:
            by_model[id(finder)] = own.again(finder)
    return {"model": own} | {row: by_model[id(finder)] for row, finder in earlier.items()}


def _baseline_parses(own: Parse, seed: int) -> dict[str, Parse]:
    if own.cues is None:
        count = own.model.num_slots
        clusters = kmeans_masks(own.inputs, count, seed)
    else:  # a model that chooses its number of segments meets baselines with as many
        count = len(own.segments.scores)
        distances = kmeans_masks(own.cues.features, count, seed)
        # Masks that are spread along the photo's edges must be shares of one.
        clusters = (4 * distances / distances.std(correction=0).clamp_min(1e-9)).softmax(0)
    return {
        "grid": own.with_masks(grid_masks(count, _GRID_SIZE)),
        "kmeans": own.with_masks(clusters),
    }


def _answer_of(parse: Parse) -> _Answer:
    return _Answer(parse.labels, lambda: parse.objects)


def _best_threshold(images: ImageSet) -> Threshold:
    matchings = defaultdict(list)
    for index in evenly_spaced(len(images), _THRESHOLD_PHOTOS):
        picture = Photo(images, index).picture
        truth = true_objects(images, index)
        for threshold in THRESHOLDS:
            matchings[threshold].append(match_objects(threshold.objects(picture), truth))
    return max(THRESHOLDS, key=lambda each: detection_scores(matchings[each]).get("ap50", 0))


def _rand_index(first: Tensor, second: Tensor) -> float:
    """The adjusted Rand index between two segmentations `(H, W)`."""
    scores = segmentation_scores(first[None].long() + 1, second[None], protocol="standard")
    return float(scores.fg_ari)


def _framed(mask: Tensor, protocol: SegmentationProtocol) -> Tensor:
    if protocol == "standard":
        return mask
    square = _CODA_FRAME.framed(mask)
    # The authors number the labels anew, so without a background the first object becomes it.
    return square if square.dtype == torch.bool else square.unique(return_inverse=True)[1]


def _framed_photo(photo: Photo, protocol: SegmentationProtocol) -> Photo:
    return photo if protocol == "standard" else Photo.of(_CODA_FRAME(photo.pixels))


def _example(name: str, scene: _Scene, truth: Tensor | None, detects: bool) -> Example:
    image = Image.fromarray(scene.photo.picture)
    over = image if min(image.size) > _TINY_SIDE else None
    pictures = {}
    if truth is not None:
        pictures["truth"] = paint_labels(truth - 1, over, blank=truth == 0)
    for row, answer in scene.answers.items():
        if row == "grid":
            continue
        if detects:
            pictures[row] = Image.fromarray(painted(scene.photo.picture, answer.objects()))
        else:
            pictures[row] = paint_labels(answer.labels, over)
    for picture in (image, *pictures.values()):
        picture.thumbnail((CODA_SIDE, CODA_SIDE))
    return Example(name, image, scene.inputs, pictures)
