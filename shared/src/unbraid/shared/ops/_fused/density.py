"""The kernel density, a tile of pairs at a time. Each tile is one matrix product."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._centres import whitened
from unbraid.shared.ops._dispatch import working_dtype

# Pairs of points at once. A CPU's share stays in its cache.
_CPU_TILE = 1 << 19
_DEVICE_TILE = 1 << 24
_FEWEST_ROWS = 32
_BITS = math.log2(math.e)  # logits are in bits, since a CPU's exp2 is twice as quick as its exp
_LEAST_LOGIT = -86  # far below rounding, and above the denormals, which are slow
_LEAST_LOG_SUM = -43  # from here up, the clamp's error is below rounding without a shift per row


def _tiles(x: Tensor, y: Tensor, diagonal: float | None) -> Iterator[tuple[slice, Tensor]]:
    """-‖x[i] - y[j]‖² / 2 in bits, for a few rows i at a time."""
    left, right = _lifted(x, y)
    size = max((_CPU_TILE if x.is_cpu else _DEVICE_TILE) // len(y), _FEWEST_ROWS)
    space = x.new_empty(min(size, len(x)), len(y))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        logits = torch.mm(left[rows], right.T, out=space[: len(left[rows])])
        if diagonal is not None:
            logits.diagonal(start).fill_(diagonal)
        yield rows, logits


def _half_tiles(x: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """exp(-‖x[i] - x[j]‖² / 2) in square tiles on and above the diagonal, which is left 0."""
    left, right = _lifted(x, x)
    size = math.isqrt(_CPU_TILE) // 64 * 64
    space = x.new_empty(min(size, len(x)) ** 2)
    parts = [slice(start, start + size) for start in range(0, len(x), size)]
    for number, rows in enumerate(parts):
        for columns in parts[number:]:
            a = left[rows]
            b = right[columns]
            tile = _exp_(torch.mm(a, b.T, out=space[: len(a) * len(b)].view(len(a), len(b))))
            yield rows, columns, tile.fill_diagonal_(0) if rows == columns else tile


def _lifted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Two more columns each, which bring the squared lengths into the product."""
    left = torch.cat([x, x.square().sum(1, keepdim=True) / -2, torch.ones_like(x[:, :1])], 1)
    right = torch.cat([y, torch.ones_like(y[:, :1]), y.square().sum(1, keepdim=True) / -2], 1)
    return left.mul_(_BITS), right


def _padded(x: Tensor) -> Tensor:
    """A column of ones makes a product with it give the sum of the weights too."""
    return torch.cat([x, torch.ones_like(x[:, :1])], 1)


def _exp_(logits: Tensor) -> Tensor:
    return logits.clamp_min_(_LEAST_LOGIT).exp2_()


def _symmetric(x: Tensor, y: Tensor, log_sums: Tensor) -> bool:
    """Whether half the pairs serve. That takes a look at the sums, which a GPU would wait for."""
    return y is x and x.is_cpu and bool((log_sums > _LEAST_LOG_SUM).all())


def _forward(x: Tensor, y: Tensor | None, tau: float, exclude_self: bool) -> list[Tensor]:
    x, y = whitened(x, y, tau, working_dtype(x, y))
    out = x.new_full((len(x),), float(not exclude_self))
    if _symmetric(x, y, out):
        for rows, columns, tile in _half_tiles(x):
            out[rows] += tile.sum(1)
            if rows != columns:
                out[columns] += tile.sum(0)
    if not _symmetric(x, y, out.log2_()):
        diagonal = None
        if exclude_self:
            diagonal = -math.inf
        elif y is x:
            diagonal = 0.0
        for rows, logits in _tiles(x, y, diagonal):
            top = logits.amax(1, keepdim=True)
            out[rows] = _exp_(logits.sub_(top)).sum(1).log2_() + top[:, 0]
    return [out.div_(_BITS).sub_(math.log(len(y) - exclude_self))]


def _backward(
    inputs: Any, outputs: Any, gradients: Any, tau: float, exclude_self: bool
) -> list[Tensor]:
    """With p the softmax over j, d_x[i] = d_out[i] Σ_j p[i, j] (y[j] - x[i]); d_y mirrors it."""
    x, y = whitened(inputs[0], inputs[1], tau, outputs[0].dtype)
    log_sums = (outputs[0] + math.log(len(y) - exclude_self)) * _BITS
    d_out = gradients[0][:, None] * tau**-0.5
    padded_x = _padded(x)
    padded_y = _padded(y)
    to_x = torch.zeros_like(padded_x)
    to_y = torch.zeros_like(padded_y)
    if _symmetric(x, y, log_sums):
        scale = d_out * log_sums[:, None].neg().exp2()
        for rows, columns, tile in _half_tiles(x):
            tile.mul_(scale[rows] + scale[columns].T)
            to_x[rows].addmm_(tile, padded_x[columns])
            if rows != columns:
                to_x[columns].addmm_(tile.T, padded_x[rows])
        return [to_x[:, :-1] - to_x[:, -1:] * x]
    weighted = padded_x * d_out
    for rows, logits in _tiles(x, y, -math.inf if exclude_self or y is x else None):
        p = _exp_(logits.sub_(log_sums[rows, None]))
        torch.mm(p, padded_y, out=to_x[rows])
        to_y.addmm_(p.T, weighted[rows])
    d_x = (to_x[:, :-1] - to_x[:, -1:] * x) * d_out
    d_y = to_y[:, :-1] - to_y[:, -1:] * y
    return [d_x + d_y] if y is x else [d_x, d_y]


DENSITY = Passes(_forward, _backward)
