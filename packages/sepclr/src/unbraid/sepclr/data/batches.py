"""Batches that hold both groups, however unequal they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.geometry import Floats, Labels, Mask
from unbraid.sepclr.layers import Flattened
from unbraid.shared import processes
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError
from unbraid.shared.training import Batches, BatchShard, Epochs, Sampled

_FEWEST_PER_GROUP = 2  # the terms compare pairs of samples
_MOST_FLATTENED = 4000  # rows of each side, which is plenty for a linear fit


class Batch(NamedTuple):
    """Background samples, then target samples."""

    inputs: Tensor
    background: int
    """How many rows of the whole batch come before its first target."""
    attributes: Tensor
    """`(B, A)`, NaN where unknown."""
    controls: Tensor | None = None
    """The whole batch's background samples, if `inputs` are only one process's images."""


@dataclass(frozen=True)
class TrainingSet:
    """A cohort's M rows as a recipe trains on them."""

    kind: str
    samples: Callable[[], Features]
    """Gives each row's input, which is computed when first asked for."""
    is_target: Mask
    training: Mask
    attributes: Tensor
    """`(M, A)`, NaN where unknown."""
    categorical: list[bool]
    shape: tuple[int, ...] = ()
    """Of one input."""
    encoder: nn.Module | None = None
    """The user's own, if there is one."""

    def sides(self) -> list[Floats]:
        """Up to 4,000 flattened training rows of the controls, and of the targets."""
        random = np.random.default_rng(0)
        samples = self.samples()
        sides = []
        for side in (~self.is_target, self.is_target):
            rows = np.sort(
                random.permutation(np.flatnonzero(self.training & side))[:_MOST_FLATTENED]
            )
            batches = (samples.batch(part.tolist()) for part in torch.from_numpy(rows).split(64))
            sides.append(torch.cat([Flattened()(batch) for batch in batches]).double().numpy())
        return sides


def group_batches(data: TrainingSet, rows: Mask, config: SepCLRConfig) -> Batches:
    """Each group fills its share of a batch from its own shuffled passes, or gives all its rows."""
    samples = data.samples()
    attributes = data.attributes
    is_target = data.is_target
    groups = [np.flatnonzero(rows & side) for side in (~is_target, is_target)]
    controls = int(config.batch_size * config.background_share)
    controls = min(max(controls, _FEWEST_PER_GROUP), config.batch_size - _FEWEST_PER_GROUP)
    shares = (controls, config.batch_size - controls)
    orders = [
        Epochs(len(group), min(share, len(group)), 2 * config.seed + side)
        for side, (group, share) in enumerate(zip(groups, shares, strict=True))
    ]
    load = partial(_load, samples, attributes.numpy(), orders[0].batch_size)
    batches = Sampled(load, partial(_members, groups, orders))
    lends_pixels = config.encoder in {"conv", "plain", "resnet18"} and not config.attributes
    if config.borrow and lends_pixels and processes.count() > 1:
        return partial(_with_controls, batches, samples, groups[0], orders[0])
    return batches


def _with_controls(
    batches: Sampled, samples: Features, controls: Labels, order: Epochs, number: int
) -> BatchShard:
    """Each process reads the controls that it borrows from, so that no image is sent to it."""
    batch, rows = batches(number)
    return BatchShard(
        batch._replace(controls=samples.batch(controls[order(number)].tolist())), rows
    )


def _members(groups: Sequence[Labels], orders: Sequence[Epochs], number: int) -> Labels:
    return np.concatenate([g[order(number)] for g, order in zip(groups, orders, strict=True)])


def _load(samples: Features, attributes: Floats, background: int, rows: list[int]) -> Batch:
    return Batch(samples.batch(rows), background, torch.from_numpy(attributes[rows]))


def supervision(cohort: Cohort, training: Mask, config: SepCLRConfig) -> tuple[Tensor, list[bool]]:
    """The values `(M, A)` of `config.attributes`, NaN where unknown, and which are categories."""
    columns = []
    categorical = []
    for name in cohort.supervised:
        attribute = cohort.attributes[name]
        usable = attribute.known & training & cohort.is_target
        if len(np.unique(attribute.values[usable])) < 2:
            raise InputError(
                f"--attributes: {name} does not vary among the target's training rows."
            )
        values = attribute.values
        if attribute.categorical:
            values = np.unique(values, return_inverse=True)[1]
        elif config.scale_attributes:
            values = (values - values[usable].min()) / np.ptp(values[usable])
        columns.append(np.where(attribute.known, values, np.nan))
        categorical.append(attribute.categorical)
    return torch.tensor(np.reshape(columns, (-1, len(cohort))).T, dtype=torch.float32), categorical
