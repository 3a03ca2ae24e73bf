"""What pruning gets right, and what it saves."""

import copy
import statistics

import numpy as np
import torch

from unbraid.psa.layers._mixture import surviving_slots
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation, add_properties
from unbraid.shared.processes import on_main
from unbraid.shared.progress import track

_HEADINGS = {"count_error": "error in the object count", "work_saved": "decoder work saved"}
_CAPTION = (
    "The count is the surviving slots less one, for the background, and its error is the mean "
    "absolute one. `unpruned` keeps every slot; `median` always says the median true count. Work "
    "is the decoder's floating-point operations."
)


def add_scores(result: Evaluation, model: TrainedPSA, images: ImageSet) -> None:
    """Add those of pruning; and for the sprite decoder, whose slots hold shapes, the properties."""
    if model.config.decoder == "sprite" and images.has_truth:
        add_properties(result, {"model": model, **model.before_training()}, images)
    result.add("Pruning", pruning_scores(model, images), _HEADINGS, _CAPTION)


@on_main
def pruning_scores(model: TrainedPSA, images: ImageSet) -> dict[str, dict[str, float]]:
    """The scores in `_HEADINGS`, or nothing if the model does not prune."""
    if model.config.prune is None and model.config.merge is None:
        return {}
    indices = track(range(len(images)), "Counting", len(images))
    survivors = [_survivors(model, images, index) for index in indices]
    work = {count: _decoder_work(model, images, count) for count in {*survivors, model.num_slots}}
    mean_work = statistics.mean(work[count] for count in survivors)
    scores = {"model": {"work_saved": 1 - mean_work / work[model.num_slots]}}

    true_counts = _true_counts(images)
    if true_counts:
        truth = np.array(list(true_counts.values()))
        guesses = {
            "model": np.array([survivors[index] - 1 for index in true_counts]),
            "unpruned": np.array(model.num_slots - 1),
            "median": np.median(truth),
        }
        for row, guess in guesses.items():
            scores.setdefault(row, {})["count_error"] = float(np.abs(guess - truth).mean())
    return scores


def _survivors(model: TrainedPSA, images: ImageSet, index: int) -> int:
    """How many slots of one image survive."""
    mixture = model.encode(model.cache.get(images, index, model.view)).mixture
    keep = surviving_slots(mixture.weight, model.config.prune, model.config.merge)
    assert keep is not None
    return int(keep.sum())


def _true_counts(images: ImageSet) -> dict[int, int]:
    """The number of objects in each image that has true masks, by its index."""
    if not images.has_truth:
        return {}
    counts = {}
    for index in range(len(images)):
        labels = images.truth(index).instances
        if labels is not None:
            counts[index] = len(labels[labels > 0].unique())
    return counts


@torch.no_grad()
def _decoder_work(model: TrainedPSA, images: ImageSet, count: int) -> int:
    """The floating-point operations that decoding `count` slots takes."""
    from torch.utils.flop_counter import FlopCounterMode  # it imports Triton

    output = model.reconstruct(model.cache.get(images, 0, model.view))
    slots = output.encoded.mixture.mean.cpu()
    keep = torch.arange(model.num_slots)[None] < count
    # The counter does not see inside the fused attention that evaluation mode would take.
    decoder = copy.deepcopy(model.model.decoder).cpu().train()
    with FlopCounterMode(display=False) as counter:
        decoder(slots, keep, output.target.cpu())
    return int(counter.get_total_flops())
