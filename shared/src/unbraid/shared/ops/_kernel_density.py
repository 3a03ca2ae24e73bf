"""The log of a Gaussian kernel density estimate."""

import math
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.errors import InputError
from unbraid.shared.ops._backends import Draw, Op
from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch
from unbraid.shared.ops._fused.density import DENSITY
from unbraid.shared.ops._registry import register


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
        backend: Which implementation to run.

    Returns:
        `(N,)`.
    """
    y = x if y is None else y
    check_shapes("kernel_log_density", x=(x, "ND"), y=(y, "ND" if exclude_self else "MD"))
    if not tau > 0:
        raise InputError(f"kernel_log_density needs a positive tau, not {tau}.")
    if len(y) - exclude_self < 1:
        raise InputError("kernel_log_density has no points to average over.")
    return dispatch(_reference, _registered, backend, (x, y), tau, exclude_self)[0]


def _reference(x: Tensor, y: Tensor | None, tau: float, exclude_self: bool) -> tuple[Tensor]:
    y = x if y is None else y
    logits = -(x[:, None] - y).square().sum(-1) / (2 * tau)
    if exclude_self:
        logits = logits.masked_fill(torch.eye(len(x), dtype=torch.bool, device=x.device), -math.inf)
    return (logits.logsumexp(1) - math.log(len(y) - exclude_self),)


def _trial(
    draw: Draw, count: int, x: Tensor, y: Tensor | None, tau: float, exclude_self: bool
) -> tuple[list[Any], Any]:
    """A kernel so wide that every pair counts."""
    width = x.shape[1]
    return [draw(x, (count, width)), draw(y, (count, width))], [width**0.5, y is None]


_registered = register(
    Op(
        "kernel_log_density",
        ("x", "y"),
        "float tau, bool exclude_self",
        ("log_density",),
        lambda x, y: [x.shape[:1]],
        DENSITY,
        "density.DENSITY",
        _trial,
    )
)
