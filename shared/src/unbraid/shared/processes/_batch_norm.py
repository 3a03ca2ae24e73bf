"""Batch norm over the rows of all processes.

torch's SyncBatchNorm refuses CPU tensors, and on a GPU it makes the host wait in every layer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.shared.processes._group import count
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
    values = x.to(torch.promote_types(x.dtype, torch.float32))
    var, mean = torch.var_mean(values, [0, *range(2, x.ndim)], correction=0)
    # In float64, since the mean's square may dwarf the variance.
    mean, square = batch_mean(torch.stack([mean.double(), var + mean.double().square()]))
    mean, var = mean.to(values.dtype), (square - mean.square()).clamp_min(0).to(values.dtype)
    if norm.training and norm.running_mean is not None:
        rows = rows_of(x)
        _record(norm, mean, var, x.numel() // len(mean) // len(rows) * rows.total)
    shape = (-1, *[1] * (x.ndim - 2))
    scale = (var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = torch.zeros_like(mean) if norm.bias is None else norm.bias
    return torch.addcmul(shift.view(shape), values - mean.view(shape), scale.view(shape)).to(
        x.dtype
    )


@torch.no_grad()
def _record(norm: Any, mean: Tensor, var: Tensor, samples: int) -> None:
    norm.num_batches_tracked += 1
    rate = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, rate)
    norm.running_var.lerp_(var * (samples / (samples - 1)), rate)
