"""The two walks over the tokens. What concerns the slots alone is left to `_fused`."""

from collections.abc import Sequence
from ctypes import c_float
from typing import Any

from torch import Tensor

from unbraid.shared.ops._compiled.library import call, record
from unbraid.shared.ops._fused.slots import Features, Walks, passes_of

_SPAN = 1024  # tokens in a thread's job. It is fixed, so that sums are added in one order.


class _Launch:
    def __init__(self, probes: Tensor, keys: Features, values: Features) -> None:
        self.tied, (self.batch, self.slots, _) = values is keys, probes.shape
        self.count, self.probes = keys.tokens.shape[1], probes.contiguous()
        self.spans, self.work = -(-self.count // _SPAN), probes.numel() * self.count
        self.tokens = (
            [_rows(keys.tokens)] * 2 if self.tied else [*map(_rows, (keys.tokens, values.tokens))]
        )
        self.sides = [
            record(tokens, side.centre, *tokens.stride()[:2], side.width)
            for tokens, side in zip(self.tokens, (keys, values), strict=True)
        ]

    def by_span(self, *last: int) -> Tensor:
        return self.probes.new_empty(self.batch, self.spans, self.slots, *last)

    def total(self, by_span: Tensor) -> Tensor:
        return by_span[:, 0] if self.spans == 1 else by_span.sum(1)

    def __call__(self, kernel: str, *arguments: Any) -> None:
        shape = record(self.batch, self.count, self.slots, _SPAN, self.spans, self.tied)
        call(kernel, self.work, shape, *self.sides, self.probes, *arguments)


def _rows(tokens: Tensor) -> Tensor:
    return tokens.float() if tokens.stride(2) == 1 else tokens.float().contiguous()


def _forward(
    probes: Tensor, bias: Tensor | None, keys: Features, values: Features, eps: float
) -> tuple[Tensor, Tensor]:
    launch = _Launch(probes, keys, values)
    r, sums = probes.new_empty(*probes.shape[:2], launch.count), launch.by_span(values.size)
    launch("share", None if bias is None else bias.contiguous(), r, sums, c_float(eps))
    return r, launch.total(sums)


def _backward(
    probes: Tensor, keys: Features, values: Features, eps: float, given: Sequence[Any]
) -> list[Tensor]:
    launch = _Launch(probes, keys, values)
    d_slots = launch.by_span(keys.size), launch.by_span()
    d_tokens = [probes.new_empty(tokens.shape) for tokens in launch.tokens[launch.tied :]]
    dense = [None if tensor is None else tensor.float().contiguous() for tensor in given]
    launch("share_backward", *dense, *d_slots, d_tokens[0], d_tokens[-1], c_float(eps))
    return [*map(launch.total, d_slots), *d_tokens]


ATTENTION, MIXTURE = passes_of(Walks(_forward, _backward))
