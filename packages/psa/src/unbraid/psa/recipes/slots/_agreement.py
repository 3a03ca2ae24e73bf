"""Whether the slots of separate runs agree, and whether they are the true factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.psa.data import true_factors
from unbraid.psa.recipes.base import TRUTH, Pair, PairScores, Trained
from unbraid.shared import metrics
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Parse
from unbraid.shared.progress import track

_MASK_SIDE = 16  # masks only start the matching of slots, so coarse ones do


@dataclass(frozen=True)
class _Slots:
    """The slots of M images, or the true factors of their objects."""

    values: Tensor
    """`(M, K, D)`, NaN where a slot is pruned or an object is absent."""
    masks: Tensor | None
    """`(M, K, 16, 16)`."""


def compare(models: Mapping[str, Trained], images: ImageSet, pairs: Sequence[Pair]) -> PairScores:
    """SMCC, its chance, R² and SIS of each pair."""
    slots = {name: _model_slots(model, images) for name, model in models.items()}
    truth = _true_slots(images) if any(TRUTH in pair for pair in pairs) else None
    if truth is not None:
        slots[TRUTH] = truth
    known = [(first, second) for first, second in pairs if first in slots]
    return {
        (first, second): _agreement(slots[first], slots[second])
        for first, second in track(known, "Comparing", len(known))
    }


def _agreement(first: _Slots, second: _Slots) -> dict[str, float]:
    masks = None
    if first.masks is not None and second.masks is not None:
        masks = first.masks, second.masks
    smcc, chance = metrics.slot_mcc(first.values, second.values, masks=masks)
    return {
        "smcc": smcc,
        "chance": chance,
        "r2": metrics.slot_r2(first.values, second.values, masks=masks),
        "sis": metrics.slot_identifiability(first.values, second.values, masks=masks),
    }


def _model_slots(model: Trained, images: ImageSet) -> _Slots:
    slots = []
    masks = []
    for index in track(range(len(images)), "Encoding", len(images)):
        inputs = model.cache.get(images, index, model.view)
        found = Parse(model, inputs, images.pixels(index)).found
        is_present = found.masks.flatten(1).any(1)
        slots.append(found.slots.where(is_present[:, None], torch.nan).cpu())
        masks.append(_coarse(found.masks))
    return _Slots(torch.stack(slots), torch.stack(masks))


def _true_slots(images: ImageSet) -> _Slots | None:
    factors = true_factors(images)
    if factors is None:
        return None
    values = torch.from_numpy(factors)
    if not images.has_truth:
        return _Slots(values, None)
    labels = torch.arange(1, values.shape[1] + 1)[:, None, None]
    masks = []
    for index in range(len(images)):
        instances = images.truth(index).instances
        assert instances is not None
        masks.append(_coarse(instances == labels))
        is_visible = masks[-1].flatten(1).any(1)
        values[index, ~is_visible] = torch.nan
    return _Slots(values, torch.stack(masks))


def _coarse(masks: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(masks.float().cpu(), _MASK_SIDE)
