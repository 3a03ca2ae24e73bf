"""The log of a Gaussian kernel density estimate."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unbraid.shared.errors import InputError
from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch

_CPU_TILE, _DEVICE_TILE = 1 << 18, 1 << 24  # pairs at once; a CPU's share stays in its cache
_FEWEST_ROWS = 32


def kernel_log_density(
    x: Tensor,
    y: Tensor | None = None,
    *,
    tau: float,
    exclude_self: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """How crowded with points of `y` the place of each point of `x` is.

        out[i] = log mean_j exp(-‖x[i] - y[j]‖² / 2τ)

    Args:
        x: `(N, D)`.
        y: `(M, D)`; by default `x` itself.
        tau: The kernel's variance τ.
        exclude_self: Leave j = i out, and average over the other N - 1.
        backend: Which implementation to run. Only `reference` has second derivatives.

    Returns:
        `(N,)`.
    """
    y = x if y is None else y
    check_shapes("kernel_log_density", x=(x, "ND"), y=(y, "ND" if exclude_self else "MD"))
    if not tau > 0:
        raise InputError(f"kernel_log_density needs a positive tau, not {tau}.")
    if len(y) - exclude_self < 1:
        raise InputError("kernel_log_density has no points to average over.")
    kernels = {"reference": _reference, "fused": _fused}
    return dispatch(kernels, backend, (x, y), tau, exclude_self)[0]


def _reference(x: Tensor, y: Tensor, tau: float, exclude_self: bool) -> tuple[Tensor]:
    logits = -(x[:, None] - y).square().sum(-1) / (2 * tau)
    if exclude_self:
        logits = logits.masked_fill(torch.eye(len(x), dtype=torch.bool, device=x.device), -math.inf)
    return (logits.logsumexp(1) - math.log(len(y) - exclude_self),)


def _fused(x: Tensor, y: Tensor, tau: float, exclude_self: bool) -> tuple[Tensor]:
    centre = y.detach().mean(0)  # the expanded square cancels badly far from the origin
    a = (x - centre) / math.sqrt(tau)
    b = a if y is x else (y - centre) / math.sqrt(tau)
    diagonal = -math.inf if exclude_self else 0.0 if y is x else None
    return (_TiledLogSum.apply(a, b, diagonal) - math.log(len(y) - exclude_self),)


def _tiles(x: Tensor, y: Tensor, diagonal: float | None) -> Iterator[tuple[slice, Tensor]]:
    """-‖x[i] - y[j]‖² / 2 for a few rows i at a time, each from one product."""
    left = torch.cat([x, x.square().sum(1, keepdim=True) / -2, torch.ones_like(x[:, :1])], 1)
    right = torch.cat([y, torch.ones_like(y[:, :1]), y.square().sum(1, keepdim=True) / -2], 1)
    size = max((_CPU_TILE if x.is_cpu else _DEVICE_TILE) // len(y), _FEWEST_ROWS)
    space = x.new_empty(min(size, len(x)), len(y))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        logits = torch.mm(left[rows], right.T, out=space[: len(left[rows])])
        if diagonal is not None:
            logits.diagonal(start).fill_(diagonal)
        yield rows, logits


class _TiledLogSum(torch.autograd.Function):
    """log Σ_j exp(-‖x[i] - y[j]‖² / 2). The backward pass makes the tiles again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, diagonal: float | None) -> Tensor:
        out = x.new_empty(len(x))
        for rows, logits in _tiles(x, y, diagonal):
            top = logits.amax(1, keepdim=True)
            out[rows] = _exp_(logits.sub_(top)).sum(1).log_() + top[:, 0]
        ctx.diagonal = diagonal
        ctx.save_for_backward(x, y, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        x, y, out = ctx.saved_tensors
        with torch.autocast(x.device.type, enabled=False):
            # With p the softmax over j: d_x[i] = d_out[i] Σ_j p[i, j] (y[j] - x[i]), and the
            # mirror of that for y. A column of ones makes the same products give the sums of p.
            padded_x, padded_y = (torch.cat([t, torch.ones_like(t[:, :1])], 1) for t in (x, y))
            weighted = padded_x * d_out[:, None]
            to_x, to_y = torch.empty_like(padded_x), torch.zeros_like(padded_y)
            for rows, logits in _tiles(x, y, ctx.diagonal):
                p = _exp_(logits.sub_(out[rows, None]))
                torch.mm(p, padded_y, out=to_x[rows])
                to_y.addmm_(p.T, weighted[rows])
            d_x = (to_x[:, :-1] - to_x[:, -1:] * x) * d_out[:, None]
            return d_x, to_y[:, :-1] - to_y[:, -1:] * y, None


def _exp_(logits: Tensor) -> Tensor:
    """In place. The clamp is far below rounding, and keeps out denormals, which are slow."""
    return logits.clamp_min_(-60).exp_()
