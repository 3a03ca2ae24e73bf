"""Holding some rows of a batch, and computing as if one held them all.

A loss that is a mean over samples needs nothing from here but its noise: the trainer weighs each
process by its rows. Whatever ties samples together goes through `all_gather` or `batch_sum`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from unbraid.shared.processes._group import all_reduce_sum, count, group_for
from unbraid.shared.processes._network import communicating


@dataclass(frozen=True)
class Shard:
    """The rows `start` to `stop` of a batch of `total`."""

    start: int
    stop: int
    total: int

    @classmethod
    def of(cls, total: int, rank: int, count: int) -> "Shard":
        """Those of one of `count` processes. If there are fewer rows than that, each takes all."""
        if total < count:
            return cls(0, total, total)
        return cls(total * rank // count, total * (rank + 1) // count, total)

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def chosen(self) -> slice:
        """To index the whole batch with."""
        return slice(self.start, self.stop)


_shared: Shard | None = None  # not a context variable, which torch.compile cannot trace


@contextmanager
def sharded(rows: Shard | None) -> Iterator[None]:
    """In this block, tensors hold `rows` of a batch, and the other processes hold the rest."""
    global _shared
    before = _shared
    _shared = rows if rows is not None and len(rows) < rows.total else None
    try:
        yield
    finally:
        _shared = before


def is_sharded() -> bool:
    """Whether other processes hold a part of the batch."""
    return _shared is not None


def rows_of(part: Tensor) -> Shard:
    """Which rows of the batch `part` is.

    Args:
        part: This process's rows, `(B, ...)`.

    Returns:
        Their `start` and `stop`, and the batch's `total`.
    """
    return Shard(0, len(part), len(part)) if _shared is None else _shared


def local_shard(whole: Tensor, dim: int = 0) -> Tensor:
    """This process's rows of something that every process has for the whole batch.

    Args:
        whole: For the whole batch.
        dim: The axis of the rows.

    Returns:
        A view of it.
    """
    return whole if _shared is None else whole.narrow(dim, _shared.start, len(_shared))


def normal_like(part: Tensor) -> Tensor:
    """Standard normal noise. A sample's does not depend on how the batch is divided.

    Args:
        part: This process's rows, `(B, ...)`.

    Returns:
        The same shape, dtype and device.
    """
    shape = (rows_of(part).total, *part.shape[1:])
    return local_shard(torch.randn(shape, dtype=part.dtype, device=part.device))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return all_reduce_sum(part.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return all_reduce_sum(gradient.clone(memory_format=torch.contiguous_format))


def _summed(part: Tensor) -> Tensor:
    total: Tensor = _Sum.apply(part)
    return total


def batch_sum(part: Tensor) -> Tensor:
    """From a sum over this process's rows to that over the batch. Gradients flow back to all.

    Args:
        part: This process's sum, of any shape.

    Returns:
        The same shape.
    """
    return part if _shared is None else _summed(part)


def batch_mean(part: Tensor) -> Tensor:
    """From a mean over this process's rows to that over the batch."""
    return part if _shared is None else _summed(part * (len(_shared) / _shared.total))


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, shard: Shard) -> Tensor:
        ctx.shard = shard
        sizes = [len(Shard.of(shard.total, r, count())) for r in range(count())]
        padded = part.new_zeros(max(sizes), *part.shape[1:])
        padded[: len(part)] = part
        parts = [torch.empty_like(padded) for _ in sizes]
        with communicating():
            distributed.all_gather(parts, padded, group_for(part))
        return torch.cat([rows[:size] for rows, size in zip(parts, sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        summed = all_reduce_sum(gradient.clone(memory_format=torch.contiguous_format))
        return summed[ctx.shard.chosen], None


def all_gather(part: Tensor, dim: int = 0) -> Tensor:
    """Every process's rows, in order. Gradients flow back to each row's owner.

    Args:
        part: This process's rows.
        dim: The axis of the rows.

    Returns:
        The same shape, but with the whole batch along `dim`.
    """
    if _shared is None:
        return part
    whole: Tensor = _AllGather.apply(part.movedim(dim, 0), _shared)
    return whole.movedim(0, dim).contiguous()


@contextmanager
def forked_rng(device: torch.device) -> Iterator[None]:
    """Put the random state, of the CPU and of `device`, back after the block."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type):
        yield


@contextmanager
def local_rng(device: torch.device) -> Iterator[None]:
    """In this block each process draws noise of its own, as dropout should.

    Outside it all draw alike, so that `local_shard` can cut up noise for the whole batch.
    """
    if _shared is None:
        yield
        return
    with forked_rng(device):
        seed = int(torch.randint(1 << 62, ()).numpy()) + _shared.start
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index or 0].manual_seed(seed)
        yield
