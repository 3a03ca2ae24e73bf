"""What the ops have in common: choosing a backend, checking shapes, and their precision."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from unbraid.shared.errors import InputError

Backend = Literal["auto", "reference", "fused", "triton"]
Kernel = Callable[..., Sequence[Tensor]]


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


def dispatch(
    kernels: Mapping[str, Kernel], backend: Backend, tensors: Sequence[Tensor], *options: object
) -> list[Tensor]:
    """Run one backend in float32 or better.

    Results have the inputs' common dtype, except under autocast, where they stay in float32 as
    softmax's do. A tensor passed twice reaches the kernel as one object, so it can share work.
    """
    name = "fused" if backend == "auto" else backend
    if name not in kernels:
        known = ", ".join(["auto", *kernels])
        raise InputError(f"This op has no {backend!r} backend; choose one of {known}.")
    device = tensors[0].device.type
    given = functools.reduce(torch.promote_types, (t.dtype for t in tensors))
    working = torch.promote_types(given, torch.float32)
    keep = torch.is_autocast_enabled(device) or not given.is_floating_point
    cast: list[Tensor] = []
    for i, tensor in enumerate(tensors):
        twins = [cast[j] for j in range(i) if tensors[j] is tensor]
        cast.append(twins[0] if twins else tensor.to(working))
    with torch.autocast(device, enabled=False):
        results = kernels[name](*cast, *options)
    return [result.to(working if keep else given) for result in results]
