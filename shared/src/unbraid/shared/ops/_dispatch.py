"""What the ops' public functions have in common: checking arguments, and their precision."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from unbraid.shared.errors import InputError

Backend = Literal["auto", "reference", "fused", "compiled", "triton"]
Implementation = Callable[..., Sequence[Tensor] | Tensor]

_BACKENDS = ("auto", "reference", "fused", "compiled", "triton")


def check_shapes(op: str, **tensors: tuple[Tensor, str]) -> None:
    """Refuse tensors that disagree with their axis letters, as in `q=(q, "BKD")`."""
    sizes: dict[str, int] = {}
    for tensor, axes in tensors.values():
        if tensor.ndim != len(axes) or any(
            sizes.setdefault(axis, size) != size
            for axis, size in zip(axes, tensor.shape, strict=True)
        ):
            wanted = ", ".join(f"{name} ({','.join(a)})" for name, (_, a) in tensors.items())
            given = ", ".join(f"{name} {tuple(t.shape)}" for name, (t, _) in tensors.items())
            raise InputError(f"{op} takes {wanted}, but was given {given}.")


def working_dtype(*tensors: Tensor | None) -> torch.dtype:
    """What the ops compute in: float32, or float64 if any input is."""
    double = any(tensor is not None and tensor.dtype == torch.float64 for tensor in tensors)
    return torch.float64 if double else torch.float32


def dispatch(
    reference: Implementation,
    registered: Implementation,
    backend: Backend,
    tensors: Sequence[Tensor],
    *options: object,
) -> list[Tensor]:
    """Run one backend in float32 or better.

    Results have the inputs' common dtype, except under autocast, where they stay in float32 as
    softmax's do. If the last two tensors are one, the last is passed as None, to share work.
    """
    if backend not in _BACKENDS:
        raise InputError(f"This op has no {backend!r} backend; choose from {', '.join(_BACKENDS)}.")
    device = tensors[0].device
    working = working_dtype(*tensors)
    given = tensors[0].dtype
    for tensor in tensors[1:]:
        if tensor.dtype is not given:
            given = torch.promote_types(given, tensor.dtype)
        if tensor.device != device:
            raise InputError(f"This op was given tensors on both {device} and {tensor.device}.")

    tied = tensors[-1] is tensors[-2]
    distinct = tensors[:-1] if tied else tensors
    rest = [None] if tied else []
    if backend == "reference" or _needs_plain_operations():
        with torch.autocast(device.type, enabled=False):
            results = reference(*[tensor.to(working) for tensor in distinct], *rest, *options)
    else:
        floats = [t if t.is_floating_point() else t.to(working) for t in distinct]
        results = registered(*floats, *rest, *options, backend)

    results = [results] if isinstance(results, Tensor) else results
    if given is working or torch.is_autocast_enabled(device.type) or not given.is_floating_point:
        return list(results)
    return [result.to(given) for result in results]


def _needs_plain_operations() -> bool:
    """Whether forward-mode derivatives are being taken, or any transform of `torch.func`.

    The kernels have a backward pass alone, and PyTorch would take their tangents for zero.
    """
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
