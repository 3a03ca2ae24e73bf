"""Whether the slots of separate runs agree, and whether they are the true factors."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.psa.data import true_factors
from unbraid.psa.recipes.base import TRUTH, PairScores, Trained
from unbraid.shared import metrics
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Parse
from unbraid.shared.progress import track

_GRID = 16


class _Slots(NamedTuple):
    values: Any
    """`(M, K, D)`, NaN where pruned."""
    masks: Tensor | None


def _coarse(masks: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(masks.float().cpu(), _GRID)


def _slots(model: Trained, images: ImageSet) -> _Slots:
    slots, masks = [], []
    for index in track(range(len(images)), "Encoding", len(images)):
        found = Parse(model, model.cache.get(images, index, model.view), images.pixels(index)).found
        slots.append(found.slots.where(found.masks.flatten(1).any(1)[:, None], torch.nan).cpu())
        masks.append(_coarse(found.masks))
    return _Slots(torch.stack(slots), torch.stack(masks))


def _true_slots(images: ImageSet) -> _Slots | None:
    factors = true_factors(images)
    if factors is None or not images.has_truth:
        return None if factors is None else _Slots(factors, None)
    labels, masks = torch.arange(1, factors.shape[1] + 1)[:, None, None], []
    for index in range(len(images)):
        instances = images.truth(index).instances
        assert instances is not None
        masks.append(_coarse(instances == labels))
        factors[index, ~masks[-1].flatten(1).any(1).numpy()] = np.nan  # it is out of sight
    return _Slots(factors, torch.stack(masks))


def compare(models: Mapping[str, Trained], images: ImageSet) -> PairScores:
    """SMCC, chance, R² and SIS of every two models, and of each against any true factors."""
    found = {name: _slots(model, images) for name, model in models.items()}
    names = list(itertools.combinations(found, 2))
    if (truth := _true_slots(images)) is not None:
        found[TRUTH], names = truth, names + [(TRUTH, name) for name in models]
    pairs = {}
    for pair in track(names, "Comparing", len(names)):
        (a, left), (b, right) = (found[name] for name in pair)
        masks = None if left is None or right is None else (left, right)
        score, chance = metrics.slot_mcc(a, b, masks=masks)
        pairs[pair] = {
            "smcc": score,
            "chance": chance,
            "r2": metrics.slot_r2(a, b, masks=masks),
            "sis": metrics.slot_identifiability(a, b, masks=masks),
        }
    return pairs
