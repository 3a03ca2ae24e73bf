"""Batch norm over the rows of all processes.

torch's SyncBatchNorm refuses CPU tensors, and on a GPU it makes the host wait in every layer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.processes._group import add_up, count
from unbraid.shared.processes._rows import batch_mean, is_shared, rows_of


@contextmanager
def global_batch_norm(module: nn.Module) -> Iterator[None]:
    """In this block, the batch norms within `module` take their statistics from the whole batch."""
    kind = nn.modules.batchnorm._BatchNorm
    norms = [norm for norm in module.modules() if isinstance(norm, kind) and count() > 1]
    for norm in norms:
        vars(norm)["forward"] = partial(_forward, norm)
    try:
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


def _forward(norm: Any, x: Tensor) -> Any:
    if not is_shared() or not (norm.training or norm.running_mean is None):
        return type(norm).forward(norm, x)
    rows, dtype = rows_of(x), torch.promote_types(x.dtype, torch.float32)
    samples = x.numel() // x.shape[1] // len(rows) * rows.total
    var, mean = torch.var_mean(x.detach().to(dtype), _others(x), correction=0)
    # In float64, since the mean's square may dwarf the variance.
    mean, square = batch_mean(torch.stack([mean.double(), var + mean.double().square()]))
    mean, var = mean.to(dtype), (square - mean.square()).clamp_min(0).to(dtype)
    if norm.training and norm.running_mean is not None:
        _record(norm, mean, var, samples)
    return _Normalise.apply(x, norm.weight, norm.bias, mean, var, norm.eps, samples)


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


class _Normalise(torch.autograd.Function):
    """Keeps only x, as torch's own does. Autograd would keep two more copies, in float32."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, eps: float, n: int
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt())
        ctx.samples = n
        return functional.batch_norm(x, mean, var, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse = ctx.saved_tensors
        shape = (-1, *[1] * (x.ndim - 2))
        standard = (x - mean.view(shape)).mul_(inverse.view(shape))
        d_weight, d_bias = (
            (standard * d_out).sum(_others(x)),
            d_out.sum(_others(x), dtype=mean.dtype),
        )
        slope, level = add_up(torch.stack([d_weight, d_bias])).view(2, *shape) / ctx.samples
        scale = inverse if weight is None else inverse * weight
        d_x = (d_out - standard.mul_(slope).add_(level)).mul_(scale.view(shape)).to(x.dtype)
        wanted = zip((d_x, d_weight, d_bias), ctx.needs_input_grad, strict=False)
        return (*(d if needed else None for d, needed in wanted), None, None, None, None)


@torch.no_grad()
def _record(norm: Any, mean: Tensor, var: Tensor, samples: int) -> None:
    norm.num_batches_tracked += 1
    rate = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, rate)
    norm.running_var.lerp_(var * (samples / (samples - 1)), rate)
