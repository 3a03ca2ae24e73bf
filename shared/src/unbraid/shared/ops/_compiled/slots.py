"""Launching the slot ops' kernels. Slot attention's few sums over slots are left to `_fused`."""

from collections.abc import Sequence
from ctypes import c_float
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._compiled.library import call, record
from unbraid.shared.ops._fused.slots import Features, Walks, both_sides, or_zeros, passes_of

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


def _per_slot(kernel: str, like: Tensor, *arguments: Any) -> None:
    """Run a kernel on each slot of `like` `(B, K, D)`."""
    batch, slots, width = like.shape
    dense = [a.float().contiguous() if isinstance(a, Tensor) else a for a in arguments]
    call(kernel, 16 * like.numel(), record(batch * slots, slots, width), *dense)


def _probes(q: Tensor, var: Tensor, keys: Features, log_weight: Tensor | None) -> list[Tensor]:
    made = [q.new_empty(*q.shape[:2], size, dtype=torch.float32) for size in (keys.size, 1)]
    _per_slot("gaussians", q, q, var, keys.centre, log_weight, *made)
    return made


def _mixture(
    q: Tensor,
    var: Tensor,
    log_weight: Tensor,
    k: Tensor,
    v: Tensor | None,
    eps: float,
    floor: float,
) -> Sequence[Tensor]:
    keys, values = both_sides(k, v, torch.float32, squared=True)
    probes, bias = _probes(q, var, keys, log_weight)
    r, sums = _forward(probes, bias, keys, values, eps)
    weight, made = r.mean(-1), [r.new_empty(*q.shape[:2], values.width) for _ in range(2)]
    totals = (weight + eps) * r.shape[2]
    _per_slot("moments", made[0], sums, totals, values.centre, *made, c_float(floor))
    return *made, weight, r


def _mixture_backward(
    inputs: Any, outputs: Any, gradients: Any, eps: float, floor: float
) -> list[Tensor]:
    (q, var, _, k, v), (mean, spread, weight, r) = inputs, outputs
    keys, values = both_sides(k, v, torch.float32, squared=True)
    d_sums, level = (r.new_empty(*q.shape[:2], size) for size in (values.size, 1))
    given = mean, spread, (weight + eps) * r.shape[2], values.centre
    d_moments = map(or_zeros, gradients[:2], outputs[:2])
    _per_slot("moments_backward", mean, *given, *d_moments, d_sums, level, c_float(floor))
    if gradients[2] is not None:
        level.add_(gradients[2][..., None], alpha=1 / r.shape[2])
    probes, pulls = _probes(q, var, keys, None)[0], (r, d_sums, level, gradients[3])
    d_probes, d_bias, *d_tokens = _backward(probes, keys, values, eps, pulls)
    made = [r.new_empty(q.shape) for _ in range(2)]
    _per_slot("gaussians_backward", q, q, var, keys.centre, d_probes, d_bias, *made)
    return [*made, d_bias, *d_tokens]


ATTENTION, MIXTURE = passes_of(Walks(_forward, _backward))[0], Passes(_mixture, _mixture_backward)
