"""Launching the density's kernels."""

import math
from ctypes import c_int64
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._centres import whitened
from unbraid.shared.ops._compiled.library import call, record

_BITS = math.log2(math.e)
_POINTS_PER_GROUP = 256
_MOST_GROUPS = 64
_AS_IS, _ZERO, _LEFT_OUT = range(3)  # what becomes of the pairs i = j


def _launch(kernel: str, x: Tensor, y: Tensor, diagonal: int, *arguments: Any) -> None:
    halves = [points.square().sum(1).mul_(-0.5) for points in (x, y)]
    sets = [record(p, half, len(p)) for p, half in zip((x, y), halves, strict=True)]
    call(kernel, x.numel() * len(y), *sets, *arguments, c_int64(x.shape[1]), diagonal)


def _forward(x: Tensor, y: Tensor | None, tau: float, exclude_self: bool) -> list[Tensor]:
    x, y = whitened(x, y, tau, torch.float32)
    if y is x and not exclude_self:
        groups = min(max(len(x) // _POINTS_PER_GROUP, 1), _MOST_GROUPS)
        sums = x.new_zeros(groups, len(x))
        _launch("own_density", x, x, _ZERO, sums, c_int64(groups))
        return [sums.sum(0).log_().sub_(math.log(len(x)))]
    tops = x.new_empty(len(x))
    sums = x.new_empty(len(x))
    _launch("density", x, y, _LEFT_OUT if exclude_self else _AS_IS, tops, sums)
    return [sums.log_().add_(tops, alpha=1 / _BITS).sub_(math.log(len(y) - exclude_self))]


def _backward(
    inputs: Any, outputs: Any, gradients: Any, tau: float, exclude_self: bool
) -> list[Tensor]:
    x, y = whitened(inputs[0], inputs[1], tau, torch.float32)
    log_sums = ((outputs[0] + math.log(len(y) - exclude_self)) * _BITS).contiguous()
    d_out = (gradients[0] * tau**-0.5).contiguous()
    pull = record(log_sums, d_out)
    none = record(None, None)

    def gradient(a: Tensor, b: Tensor, *pulls: Any) -> Tensor:
        out = a.new_empty(a.shape)
        diagonal = _LEFT_OUT if exclude_self or a is b else _AS_IS
        _launch("density_backward", a, b, diagonal, *pulls, out)
        return out

    if y is x and not exclude_self:  # every sum is 1 or more, so dividing by it is safe
        pull = record(None, d_out.div_(log_sums.exp2()))
    if y is x:
        return [gradient(x, x, pull, pull)]
    return [gradient(x, y, pull, none), gradient(y, x, none, pull)]


DENSITY = Passes(_forward, _backward)
