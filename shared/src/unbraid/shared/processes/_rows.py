"""Holding some rows of a batch, and computing as if one held them all.

A loss that is a mean over samples needs nothing from here but its noise: the trainer weighs each
process by its rows. Whatever ties samples together goes through `gathered` or `batch_sum`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.processes._group import add_up


@dataclass(frozen=True)
class Rows:
    """The rows `start` to `stop` of a batch of `total`."""

    start: int
    stop: int
    total: int

    @classmethod
    def of(cls, total: int, rank: int, count: int) -> "Rows":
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


_shared: Rows | None = None  # not a context variable, which torch.compile cannot trace


@contextmanager
def sharing(rows: Rows | None) -> Iterator[None]:
    """In this block, tensors hold `rows` of a batch, and the other processes hold the rest."""
    global _shared
    before, _shared = _shared, rows if rows is not None and len(rows) < rows.total else None
    try:
        yield
    finally:
        _shared = before


def is_shared() -> bool:
    """Whether other processes hold a part of the batch."""
    return _shared is not None


def rows_of(part: Tensor) -> Rows:
    """Which rows of the batch `part` is."""
    return Rows(0, len(part), len(part)) if _shared is None else _shared


def own(whole: Tensor, dim: int = 0) -> Tensor:
    """This process's rows of something that every process has for the whole batch."""
    return whole if _shared is None else whole.narrow(dim, _shared.start, len(_shared))


def normal_like(part: Tensor) -> Tensor:
    """Standard normal noise. A sample's does not depend on how the batch is divided."""
    shape = (rows_of(part).total, *part.shape[1:])
    return own(torch.randn(shape, dtype=part.dtype, device=part.device))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        return add_up(part.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return add_up(gradient.clone(memory_format=torch.contiguous_format))


def _summed(part: Tensor) -> Tensor:
    total: Tensor = _Sum.apply(part)
    return total


def batch_sum(part: Tensor) -> Tensor:
    """From a sum over this process's rows to that over the batch. Gradients flow back to all."""
    return part if _shared is None else _summed(part)


def batch_mean(part: Tensor) -> Tensor:
    """From a mean over this process's rows to that over the batch."""
    return part if _shared is None else _summed(part * (len(_shared) / _shared.total))


def gathered(part: Tensor, dim: int = 0) -> Tensor:
    """Every process's rows, in order along `dim`. Gradients flow back to each row's owner."""
    if _shared is None:
        return part
    margins = (_shared.start, _shared.total - _shared.stop)
    return _summed(functional.pad(part, (0, 0) * (part.ndim - 1 - dim) + margins))
