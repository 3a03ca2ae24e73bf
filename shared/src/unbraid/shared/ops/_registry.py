"""Making an op known to `torch.library`, so that autograd and `torch.compile` see it whole."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Op, passes
from unbraid.shared.ops._dispatch import Implementation, working_dtype

_PLAIN = (Tensor, torch.nn.Parameter)


def register(op: Op) -> Implementation:
    """Define `unbraid::NAME` and `unbraid::NAME_backward`, and return what calls the first."""
    name = f"unbraid::{op.name}"
    count = len(op.inputs)
    inputs = ", ".join(f"Tensor {name}" for name in op.inputs[:-1])
    results = ", ".join(f"Tensor {name}" for name in op.outputs)
    torch.library.define(
        name,
        f"({inputs}, Tensor? {op.inputs[-1]}, {op.options}, str backend) -> ({results})",
        tags=torch.Tag.pt2_compliant_tag,
    )
    torch.library.define(
        f"{name}_backward",
        f"(Tensor?[] inputs, Tensor[] outputs, Tensor?[] gradients, {op.options}, str backend)"
        " -> Tensor[]",
        tags=torch.Tag.pt2_compliant_tag,
    )

    def forward(*arguments: Any) -> Any:
        tensors = arguments[:count]
        (*options, backend) = arguments[count:]
        with _full_precision(tensors[0]):
            return _returned(passes(op, backend, tensors, options).forward(*tensors, *options))

    def backward(tensors: Any, outputs: Any, gradients: Any, *rest: Any) -> list[Tensor]:
        *options, backend = rest
        with _full_precision(tensors[0]):
            chosen = passes(op, backend, tensors, options)
            found = chosen.backward(tensors, outputs, gradients, *options)
        pairs = zip(found, _given(tensors), strict=True)
        return [d if d.dtype is t.dtype else d.to(t.dtype) for d, t in pairs]

    def fake_forward(*arguments: Any) -> Any:
        tensors = arguments[:count]
        dtype = working_dtype(*tensors)
        return _returned([tensors[0].new_empty(size, dtype=dtype) for size in op.shapes(*tensors)])

    def fake_backward(tensors: Any, *_: Any) -> list[Tensor]:
        return [tensor.new_empty(tensor.shape) for tensor in _given(tensors)]

    def keep(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[:count], *([output] if len(op.outputs) == 1 else output))
        ctx.set_materialize_grads(False)
        ctx.rest = inputs[count:]

    def differentiate(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        found = list[Tensor]()
        if _given(gradients):
            known = torch.is_grad_enabled() or _watched(_given([*saved, *gradients]))
            run = getattr(torch.ops.unbraid, f"{op.name}_backward") if known else backward
            found = run(saved[:count], saved[count:], list(gradients), *ctx.rest)
        return (*found, *[None] * (count - len(found) + len(ctx.rest)))

    def refuse(*_: Any) -> Any:
        raise RuntimeError(f'{op.name} has second derivatives only with backend="reference".')

    torch.library.impl(name, "default", forward)
    torch.library.impl(f"{name}_backward", "default", backward)
    torch.library.register_fake(name, fake_forward)
    torch.library.register_fake(f"{name}_backward", fake_backward)
    torch.library.register_autograd(name, differentiate, setup_context=keep)
    torch.library.register_autograd(f"{name}_backward", refuse)
    registered: Implementation = getattr(torch.ops.unbraid, op.name).default

    class Eager(torch.autograd.Function):
        """The same without the dispatcher, which takes as long as a small call's arithmetic."""

        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = forward(*arguments)
            keep(ctx, arguments, output)
            return output

        backward = staticmethod(differentiate)

    def call(*arguments: Any) -> Any:
        return (registered if _watched(_given(arguments[:count])) else Eager.apply)(*arguments)

    return call


def _watched(tensors: Sequence[Tensor]) -> bool:
    """Whether anything traces, transforms or fakes this call, and so has to see the op whole."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
        or any(type(tensor) not in _PLAIN or tensor.is_meta for tensor in tensors)
    )


def _full_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    kind = tensor.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def _returned(outputs: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _given(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]
