"""Layers that must know of the other processes: batch norm and dropout.

On CUDA, batch norm is torch's SyncBatchNorm. That refuses CPU tensors, which get ours.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from unbraid.shared.processes._group import all_reduce_sum, count
from unbraid.shared.processes._shards import batch_mean, is_sharded, local_rng, rows_of


@contextmanager
def distributed_layers(module: nn.Module, device: torch.device) -> Iterator[None]:
    """In this block, batch norms see the whole batch, and dropout differs between processes."""
    with ExitStack() as undo:
        for parent in list(module.modules()) if count() > 1 else ():
            for name, layer in list(parent.named_children()):
                if isinstance(layer, _BatchNorm) and device.type == "cuda":
                    setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))
                    undo.callback(_put_back, parent, name, layer)
                elif isinstance(layer, _BatchNorm):
                    undo.enter_context(_forward_as(layer, _forward))
                elif isinstance(layer, _DropoutNd) and layer.p:
                    undo.enter_context(_forward_as(layer, _drop))
        yield


def _put_back(parent: nn.Module, name: str, norm: nn.Module) -> None:
    """The two share their weights and statistics, so only the mode has to be carried over."""
    setattr(parent, name, norm.train(parent.get_submodule(name).training))


@contextmanager
def _forward_as(layer: nn.Module, forward: Callable[[Any, Tensor], Any]) -> Iterator[None]:
    vars(layer)["forward"] = partial(forward, layer)
    try:
        yield
    finally:
        vars(layer).pop("forward", None)


def _drop(dropout: Any, x: Tensor) -> Any:
    if dropout.training:
        torch.rand(())  # `local_rng` puts the state back, and the next layer must not repeat this
    with local_rng(x.device):
        return type(dropout).forward(dropout, x)


def _forward(norm: Any, x: Tensor) -> Any:
    if not is_sharded() or not (norm.training or norm.running_mean is None):
        return type(norm).forward(norm, x)
    rows = rows_of(x)
    dtype = torch.promote_types(x.dtype, torch.float32)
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
        d_weight = (standard * d_out).sum(_others(x))
        d_bias = d_out.sum(_others(x), dtype=mean.dtype)
        slope, level = all_reduce_sum(torch.stack([d_weight, d_bias])).view(2, *shape) / ctx.samples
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
