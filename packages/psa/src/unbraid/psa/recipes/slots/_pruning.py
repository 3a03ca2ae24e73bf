"""What pruning gets right, and what it saves."""

import copy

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
    config, kept, true = model.config, [], []
    if config.prune is None and config.merge is None:
        return {}
    for index in track(range(len(images)), "Counting", len(images)):
        mixture = model.encode(model.cache.get(images, index, model.view)).mixture
        keep = surviving_slots(mixture.weight, config.prune, config.merge)
        assert keep is not None
        kept.append(int(keep.sum()))
        if images.has_truth and (labels := images.truth(index).instances) is not None:
            true.append((index, len(labels[labels > 0].unique())))
    work = {count: _decoder_work(model, images, count) for count in {*kept, model.num_slots}}
    saved = 1 - sum(work[count] for count in kept) / (len(kept) * work[model.num_slots])
    scores = {"model": {"work_saved": saved}}
    if true:
        places, counts = torch.tensor(true).T
        guesses = {
            "model": torch.tensor(kept)[places] - 1,
            "unpruned": torch.tensor(model.num_slots - 1),
            "median": counts.median(),
        }
        for row, guess in guesses.items():
            scores.setdefault(row, {})["count_error"] = float(
                (guess - counts).abs().double().mean()
            )
    return scores


@torch.no_grad()
def _decoder_work(model: TrainedPSA, images: ImageSet, count: int) -> int:
    from torch.utils.flop_counter import FlopCounterMode  # it imports Triton

    output = model.reconstruct(model.cache.get(images, 0, model.view))
    slots = output.encoded.mixture.mean.cpu()
    keep = torch.arange(model.num_slots)[None] < count
    # The counter does not see inside the fused attention that evaluation mode would take.
    decoder = copy.deepcopy(model.model.decoder).cpu().train()
    with FlopCounterMode(display=False) as counter:
        decoder(slots, keep, output.target.cpu())
    return int(counter.get_total_flops())
