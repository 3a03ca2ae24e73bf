"""Launching the slot ops' kernels. Python's part is short, since a call may take a millisecond."""

from collections.abc import Sequence
from ctypes import c_float
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._compiled.library import call, record

_SPAN = 1024  # tokens in a thread's job. It is fixed, so that sums are added in one order.
_WIDEST_TILE = 32


def _dense(tensor: Any) -> Any:
    ready = tensor is None or (tensor.dtype is torch.float32 and tensor.is_contiguous())
    return tensor if ready else tensor.float().contiguous()


def _launch(kernel: str, k: Tensor, v: Tensor | None, rest: list[Any], *options: float) -> None:
    """`rest` are the fields of `Call` in slots.h, from `q` on."""
    sides = [
        t if t.dtype is torch.float32 and t.stride(2) == 1 else _dense(t)
        for t in ((k,) if v is None else (k, v))
    ]
    keys = sides[0]
    values = sides[-1]
    batch, count, width = keys.shape
    slots = rest[0].shape[1]
    other = values.shape[2]
    spans = -(-count // _SPAN)
    partial = None
    if spans > 1:
        partial = keys.new_empty(batch * spans * slots * (2 * max(width, other) + 3 * _WIDEST_TILE))
    fields = record(
        *(batch, count, slots, _SPAN, spans, v is None),
        *(keys, *keys.stride()[:2], width, values, *values.stride()[:2], other),
        *(partial, *rest),
    )
    call(kernel, batch * count * slots * width, fields, *map(c_float, options))


def _mixture(
    q: Tensor, var: Any, log_weight: Any, k: Tensor, v: Tensor | None, eps: float, floor: float
) -> list[Any]:
    """Without `var` and `log_weight`, this is slot attention."""
    q, (batch, slots, _), width = _dense(q), q.shape, (k if v is None else v).shape[2]
    outputs = [
        q.new_empty(batch, slots, width),
        None if var is None else q.new_empty(batch, slots, width),
        q.new_empty(batch, slots),
        q.new_empty(batch, slots, k.shape[1]),
    ]
    _launch("share", k, v, [q, _dense(var), _dense(log_weight), *outputs], eps, floor)
    return outputs


def _mixture_backward(
    inputs: Any, outputs: Any, gradients: Any, eps: float, floor: float
) -> list[Tensor]:
    made = [None if t is None else outputs[0].new_empty(t.shape) for t in inputs]
    given = map(_dense, (*inputs[:3], *outputs, *gradients))
    _launch("share_backward", inputs[3], inputs[4], [*given, *made], eps, floor)
    return [tensor for tensor in made if tensor is not None]


def _attention(q: Tensor, k: Tensor, v: Tensor | None, eps: float) -> Sequence[Tensor]:
    updates, _, *others = _mixture(q, None, None, k, v, eps, 0)
    return updates, *others


def _attention_backward(inputs: Any, outputs: Any, gradients: Any, eps: float) -> list[Tensor]:
    return _mixture_backward(
        (inputs[0], None, None, *inputs[1:]),
        (outputs[0], None, *outputs[1:]),
        (gradients[0], None, *gradients[1:]),
        eps,
        0,
    )


ATTENTION = Passes(_attention, _attention_backward)
MIXTURE = Passes(_mixture, _mixture_backward)
