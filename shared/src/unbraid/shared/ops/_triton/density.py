"""The kernel density. A program owns `BN` points of x and a span of y, and no pair leaves the chip.

Where x has too few points to fill the GPU, y is split among programs. Their results are added
afterwards, in a fixed order.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._centres import whitened
from unbraid.shared.ops._triton.tiles import (
    OPTIONS,
    Value,
    dot,
    load_rows,
    on_device_of,
    store_rows,
)

_TILE = {"BN": 128, "BM": 32, "BD": 32, "num_warps": 8, **OPTIONS}
_GRADIENT_COLUMNS = 64
_ENOUGH_PROGRAMS = 256
_SIZES = ["N", "M", "span", "tied", "exclude_self"]


@triton.jit
def _logits(
    x: Value, y: Value, x_squares: Value, y_squares: Value, i: Value, j: Value,
    N: Value, M: Value, D: Value, BN: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr,
) -> Value:  # fmt: skip
    """-‖x[i] - y[j]‖² / 2, and -∞ for padding."""
    left = tl.load(x_squares + i, i < N, other=float("inf"))
    right = tl.load(y_squares + j, j < M, other=float("inf"))
    products = tl.zeros((BN, BM), tl.float32)
    for start in range(0, D, BD):
        d = start + tl.arange(0, BD)
        theirs = tl.trans(load_rows(y, j, j < M, d, D))
        products = dot(load_rows(x, i, i < N, d, D), theirs, products)
    return products - (left[:, None] + right[None, :]) / 2


@triton.jit(do_not_specialize=_SIZES)
def _log_sums(
    x: Value, y: Value, x_squares: Value, y_squares: Value, out: Value,
    N: Value, M: Value, D: Value, span: Value, tied: Value, exclude_self: Value,
    BN: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """out[split, i] = log Σ_j exp(logit), over the split's span of j."""
    i = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    split = tl.program_id(1).to(tl.int64)
    top = tl.full((BN,), -3e38, tl.float32)
    total = tl.zeros((BN,), tl.float32)
    for start in range(0, span, BM):
        j = split * span + start + tl.arange(0, BM)
        logits = _logits(x, y, x_squares, y_squares, i, j, N, M, D, BN, BM, BD)
        if tied + exclude_self != 0:
            own = tl.where(exclude_self != 0, -float("inf"), 0.0)
            logits = tl.where(i[:, None] == j[None, :], own, logits)
        higher = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        top = higher
    tl.store(out + split * N + i, top + tl.log(tl.where(total == 0, 1.0, total)), i < N)


@triton.jit(do_not_specialize=[*_SIZES, "by_row", "by_column"])
def _pulls(
    x: Value, y: Value, x_squares: Value, y_squares: Value, out: Value,
    N: Value, M: Value, D: Value, span: Value, tied: Value, exclude_self: Value,
    log_sums: Value, d_out: Value, by_row: Value, by_column: Value,
    BN: tl.constexpr, BM: tl.constexpr, BD: tl.constexpr, BE: tl.constexpr,
) -> None:  # fmt: skip
    """`BE` columns of out[split, i] = Σ_j w[i, j] (y[j] - x[i]), over the split's span of j.

    w is d_out times a softmax: along each row, along each column, or the sum of the two.
    """
    i = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    split = tl.program_id(1).to(tl.int64)
    e = tl.program_id(2) * BE + tl.arange(0, BE)
    row_level = tl.load(log_sums + i, i < N * by_row, other=float("inf"))
    row_scale = tl.load(d_out + i, i < N * by_row, other=0.0)
    pulls = tl.zeros((BN, BE), tl.float32)
    total = tl.zeros((BN,), tl.float32)
    for start in range(0, span, BM):
        j = split * span + start + tl.arange(0, BM)
        level = tl.load(log_sums + j, j < M * by_column, other=float("inf"))
        scale = tl.load(d_out + j, j < M * by_column, other=0.0)
        logits = _logits(x, y, x_squares, y_squares, i, j, N, M, D, BN, BM, BD)
        if tied + exclude_self != 0:
            logits = tl.where(i[:, None] == j[None, :], -float("inf"), logits)
        weights = row_scale[:, None] * tl.exp(logits - row_level[:, None])
        weights += scale[None, :] * tl.exp(logits - level[None, :])
        total += tl.sum(weights, 1)
        pulls = dot(weights, load_rows(y, j, j < M, e, D), pulls)
    pulls -= total[:, None] * load_rows(x, i, i < N, e, D)
    store_rows(out, split * N + i, i < N, e, D, pulls)


def _splits(x: Tensor, y: Tensor, programs_per_tile: int) -> tuple[int, int, int]:
    """The tiles of x, the splits of y, and the points in a split."""
    rows = triton.cdiv(len(x), _TILE["BN"])
    columns = triton.cdiv(len(y), _TILE["BM"])
    span = triton.cdiv(columns, triton.cdiv(_ENOUGH_PROGRAMS, rows * programs_per_tile))
    return rows, triton.cdiv(columns, span), span * _TILE["BM"]


def _points(x: Tensor, y: Tensor | None, tau: float) -> list[Tensor]:
    """Both sets, whitened, and their squared lengths."""
    x, y = whitened(x, y, tau, torch.float32)
    squares = torch.linalg.vecdot(x, x)
    return [x, y, squares, squares if y is x else torch.linalg.vecdot(y, y)]


def _forward(x: Tensor, y: Tensor | None, tau: float, exclude_self: bool) -> list[Tensor]:
    x, y, *squares = _points(x, y, tau)
    rows, splits, span = _splits(x, y, 1)
    out = x.new_empty(splits, len(x))
    sizes = (len(x), len(y), x.shape[1], span, int(y is x), int(exclude_self))
    with on_device_of(x):
        _log_sums[(rows, splits)](x, y, *squares, out, *sizes, **_TILE)
    return [out.logsumexp(0).sub_(math.log(len(y) - exclude_self))]


def _backward(
    inputs: Any, outputs: Any, gradients: Any, tau: float, exclude_self: bool
) -> list[Tensor]:
    x, y, *squares = _points(inputs[0], inputs[1], tau)
    log_sums = (outputs[0] + math.log(len(y) - exclude_self)).contiguous()
    d_out = (gradients[0] * tau**-0.5).contiguous()
    width = x.shape[1]
    blocks = triton.cdiv(width, _GRADIENT_COLUMNS)

    def gradient(a: Tensor, b: Tensor, lengths: list[Tensor], *directions: int) -> Tensor:
        rows, splits, span = _splits(a, b, blocks)
        out = a.new_empty(splits, *a.shape)
        sizes = (len(a), len(b), width, span, int(b is a), int(exclude_self))
        with on_device_of(a):
            _pulls[(rows, splits, blocks)](
                *(a, b, *lengths, out, *sizes, log_sums, d_out, *directions),
                **_TILE,
                BE=_GRADIENT_COLUMNS,
            )
        return out.sum(0)

    if y is x:
        return [gradient(x, x, squares, 1, 1)]
    return [gradient(x, y, squares, 1, 0), gradient(y, x, squares[::-1], 0, 1)]


DENSITY = Passes(_forward, _backward)
