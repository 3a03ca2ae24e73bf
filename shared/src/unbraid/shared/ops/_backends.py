"""Choosing a backend, and proving a Triton kernel before `auto` trusts it."""

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.errors import InputError
from unbraid.shared.ops._compiled.library import library

MOST_SLOTS = 64
MOST_WIDTH = 1024

_TOLERANCES = {torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 2e-2}
_TRIAL_TOKENS = 2192  # enough that every loop of every kernel comes round again

Draw = Callable[[Tensor | None, Sequence[int]], Tensor | None]
"""Gives random values of a shape, with the dtype and the `_layout` of a tensor; None for None."""


class Passes(NamedTuple):
    """One backend of an op. All results are new, contiguous, and in the working dtype or better."""

    forward: Callable[..., Sequence[Tensor]]
    """From the inputs and options to the outputs."""
    backward: Callable[..., Sequence[Tensor]]
    """From lists of the inputs, outputs and the outputs' gradients, and the options, to the
    gradients of the inputs that are not None. Those may also be in their inputs' dtypes."""


class Op(NamedTuple):
    """What there is to know of an op. Its last input is None if it is the one before."""

    name: str
    inputs: tuple[str, ...]
    options: str
    """The other arguments, as part of a `torch.library` schema."""
    outputs: tuple[str, ...]
    shapes: Callable[..., Sequence[Sequence[int]]]
    """Of the outputs, from the inputs."""
    fused: Passes
    kernels: str
    """The module in `_triton` or `_compiled` and the `Passes` in it, as `module.name`."""
    trial: Callable[..., tuple[list[Tensor | None], Sequence[Any]]]
    """From a `Draw`, a number of tokens, the inputs and the options to small ones of their kind."""


_verdicts: dict[Hashable, bool] = {}


def passes(op: Op, backend: str, tensors: Sequence[Any], options: Sequence[Any]) -> Passes:
    """The implementation that `backend` means for these inputs."""
    if backend == "triton":
        if obstacle := _device_obstacle(tensors[0].device) or _input_obstacle(tensors):
            raise InputError(f'{op.name} cannot use Triton: {obstacle}. Use backend="auto".')
        return _triton(op)
    if backend == "auto" and _wants_triton(tensors[0].device) and not _input_obstacle(tensors):
        return _triton(op) if _proven(op, tensors, options) else op.fused
    if backend == "fused":
        return op.fused
    if not (obstacle := _compiled_obstacle(tensors)):
        return _kernels("_compiled", op.kernels)
    if backend == "compiled":
        raise InputError(f'{op.name} cannot use the C++ kernels: {obstacle}. Use backend="auto".')
    return op.fused


def _triton(op: Op) -> Passes:
    return _kernels("_triton", op.kernels)


@functools.cache
def _kernels(package: str, place: str) -> Passes:
    module, name = place.split(".")
    found: Passes = getattr(importlib.import_module(f"{__package__}.{package}.{module}"), name)
    return found


def _compiled_obstacle(tensors: Sequence[Tensor | None]) -> str | None:
    for tensor in (tensor for tensor in tensors if tensor is not None):
        if not tensor.is_cpu or tensor.dtype not in _TOLERANCES or not tensor.numel():
            return "they take float32, bfloat16 and float16 on the CPU, and nothing empty"
    found = library()
    return found if isinstance(found, str) else None


def _wants_triton(device: torch.device) -> bool:
    return device.type == "cuda" and not _device_obstacle(device)


@functools.cache
def _device_obstacle(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "it is not installed"
    if device.type != "cuda":
        interpreting = importlib.import_module("triton").knobs.runtime.interpret
        return None if interpreting else f"the tensors are on {device}, and it needs CUDA"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "the kernels need an NVIDIA GPU of compute capability 8.0 or more"
    return None


def _input_obstacle(tensors: Sequence[Tensor | None]) -> str | None:
    for tensor in (tensor for tensor in tensors if tensor is not None):
        if tensor.dtype not in _TOLERANCES:
            return f"it takes float32, bfloat16 and float16, not {tensor.dtype}"
        if not tensor.numel():
            return "an input is empty"
        if tensor.shape[-1] > MOST_WIDTH:
            return f"a width of {tensor.shape[-1]} is over its limit of {MOST_WIDTH}"
    first = tensors[0]
    if first is not None and first.ndim == 3 and first.shape[1] > MOST_SLOTS:
        return f"{first.shape[1]} slots are over its limit of {MOST_SLOTS}"
    return None


def _layout(tensor: Tensor) -> tuple[bool, int, int]:
    """What Triton compiles apart: whether rows are dense, and their offset and pitch modulo 16."""
    pitch = tensor.stride(-2) if tensor.ndim > 1 else len(tensor)
    return tensor.stride(-1) == 1, tensor.data_ptr() % 16 // tensor.element_size(), pitch % 16


def _proven(op: Op, tensors: Sequence[Any], options: Sequence[Any]) -> bool:
    """Whether the kernels that inputs of this kind are compiled into have matched `fused`."""
    first = tensors[0]
    odd = tensors[-2].shape[-2] % 16 != 0
    kinds = (t if t is None else (t.dtype, t.shape[-1], _layout(t)) for t in tensors)
    key = (op.name, first.device, first.shape[1:], odd, *kinds)
    if key not in _verdicts:
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            return False  # a verdict has to be read on the host
        try:
            fault = _fault(op, _TRIAL_TOKENS + 5 * odd, tensors, options)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's compiler and driver raise many types
            fault = f"{type(error).__name__}: {str(error).strip()[:300]}"
        if fault:
            message = f"The Triton kernel of {op.name} failed its check on {first.device} ({fault})"
            warnings.warn(f"{message}. The fused backend is used.", RuntimeWarning, stacklevel=2)
        _verdicts[key] = not fault
    return _verdicts[key]


def _fault(op: Op, count: int, tensors: Sequence[Any], options: Sequence[Any]) -> str | None:
    """How the kernels differ from `fused` in float64, on a small input. No user's noise is used."""
    generator = torch.Generator().manual_seed(0)

    def draw(like: Tensor | None, shape: Sequence[int]) -> Tensor | None:
        if like is None:
            return None
        values = torch.randn(shape, generator=generator, device="cpu").to(like)
        dense, shift, pitch = _layout(like)
        if not dense:
            return values.mT.contiguous().mT
        padded = functional.pad(values, (0, (pitch - shape[-1]) % 16))
        moved = functional.pad(padded.flatten(), (shift, 0))[shift:]
        return moved.view(padded.shape)[..., : shape[-1]]

    def doubled(values: Sequence[Tensor | None]) -> list[Tensor | None]:
        return [value if value is None else value.double() for value in values]

    small, options = op.trial(draw, count, *tensors, *options)
    outputs = _triton(op).forward(*small, *options)
    gradients = [torch.randn(o.shape, generator=generator, device="cpu").to(o) for o in outputs]
    actual = [*outputs, *_triton(op).backward(small, outputs, gradients, *options)]
    exact = op.fused.forward(*doubled(small), *options)
    wanted = [*exact, *op.fused.backward(doubled(small), exact, doubled(gradients), *options)]
    for number, (found, truth) in enumerate(zip(actual, wanted, strict=True)):
        error = float((found - truth).abs().max() / truth.abs().max().clamp_min(1e-2))
        if not error <= _TOLERANCES[found.dtype]:
            return f"{'a value' if number < len(outputs) else 'a gradient'} is off by {error:.1e}"
    return None
