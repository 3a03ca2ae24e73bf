"""Getting batches to the loop: whole, or only this process's rows of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from unbraid.shared import processes
from unbraid.shared.losses import Losses
from unbraid.shared.processes import Shard
from unbraid.shared.training._signals import ignore_signals

Batches = Callable[[int], Any]
"""Gives batch number i, the same one every time: a `BatchShard`, or else the whole batch."""


class BatchShard(NamedTuple):
    """Some `rows` of a batch. The other processes have the rest."""

    batch: Any
    rows: Shard


class Sampled:
    """`Batches` of which each process loads only its own rows.

    Args:
        load: From the indices of some samples to a batch of them.
        order: From a batch's number to the indices of all its samples, as `Epochs` gives.
    """

    def __init__(self, load: Callable[[list[int]], Any], order: Callable[[int], Any]) -> None:
        self._load = load
        self._order = order
        self._place = processes.rank(), processes.count()  # a loader's worker could not tell

    def __call__(self, number: int) -> BatchShard:
        indices = self._order(number)
        rows = Shard.of(len(indices), *self._place)
        return BatchShard(self._load(np.asarray(indices[rows.chosen]).tolist()), rows)


def eval_batches(
    load: Callable[[list[int]], Any], count: int, batch_size: int
) -> Iterator[BatchShard]:
    """Samples 0 to `count` - 1, in nearly equal batches of at most `batch_size`."""
    parts: Sequence[Any] = np.array_split(np.arange(count), math.ceil(count / batch_size))
    return map(Sampled(load, parts.__getitem__), range(len(parts)))


def apply(
    objective: Callable[[Any, int], Losses], item: Any, step: int, device: torch.device
) -> tuple[Losses, float]:
    """The losses of what `Batches` gave, and this process's weight in their mean over all."""
    from accelerate.utils import send_to_device

    batch, rows = item if isinstance(item, BatchShard) else (item, None)
    if device.type != "cpu":
        batch = send_to_device(batch, device, non_blocking=device.type == "cuda")
    with processes.sharded(rows):
        losses = objective(batch, step)
    if rows is None or len(rows) == rows.total:
        return losses, 1 / processes.count()
    return losses, len(rows) / rows.total


class LossMeter:
    """Weighted means of losses, over batches and processes. Only `means` waits for the device."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._values: list[Tensor] = []
        self._weights: list[float] = []
        self._weight = 0.0
        self.broken: str | None = None
        """After `means`, the term that was first not finite. It soon spoils the others."""

    def add(self, losses: Losses, weight: float) -> None:
        named = {**losses.terms, "loss": losses.total}
        self._names += named
        self._values.append(torch.stack([value.detach() for value in named.values()]))
        self._weights += [weight] * len(named)
        self._weight += weight

    def means(self) -> dict[str, float]:
        sums = dict.fromkeys(self._names, 0.0)
        finite_batches = dict.fromkeys(self._names, 0)  # how long each term's sum stayed finite
        values = torch.cat(self._values).tolist()
        for name, value, weight in zip(self._names, values, self._weights, strict=True):
            sums[name] += weight * value
            if math.isfinite(sums[name]):
                finite_batches[name] += 1

        # All three travel between the processes in one message.
        numbers = [*sums.values(), *finite_batches.values(), self._weight]
        totals = torch.tensor(numbers, dtype=torch.float64)
        if processes.count() > 1:
            processes.all_reduce_sum(totals)
        all_sums, all_finite = totals[:-1].chunk(2)
        means = dict(zip(sums, (all_sums / totals[-1]).tolist(), strict=True))
        lasted = dict(zip(sums, all_finite.tolist(), strict=True))
        broken = (name for name, mean in means.items() if not math.isfinite(mean))
        self.broken = min(broken, key=lasted.__getitem__, default=None)
        return means


def mean_losses(objective: nn.Module, batches: Iterable[Any]) -> dict[str, float]:
    """An objective's loss and terms over `batches`: the usual way to `validate`.

    Each sample of a `BatchShard` counts once. Batches given whole count alike.

    Args:
        objective: As for `fit`.
        batches: What its `batches` would give.

    Returns:
        The mean of each, by name.
    """
    device = next(objective.parameters()).device
    meter = LossMeter()
    for item in batches:
        losses, share = apply(objective, item, 0, device)
        meter.add(losses, share * (item.rows.total if isinstance(item, BatchShard) else 1))
    return meter.means()


class _Numbered(Dataset[Any]):
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, index: int) -> Any:
        return self.batches(index)


@contextmanager
def streaming(
    batches: Batches, numbers: range, workers: int, device: torch.device
) -> Iterator[Iterator[Any]]:
    """Those batches in order, loaded ahead by `workers` and pinned for a GPU."""
    if not workers and device.type != "cuda":
        yield map(batches, numbers)
        return
    loader = DataLoader(
        _Numbered(batches),
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        worker_init_fn=ignore_signals,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
    # Workers ignore SIGTERM. Closing the generator drops their iterator, which ends them.
    with closing(batch for batch in loader) as stream:
        yield stream
