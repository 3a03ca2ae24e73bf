"""A second device for machines that have none. It goes by the name of Apple's, and has its limits.

Its tensors are the CPU's, with a mark on their storage. Whatever mixes marked and unmarked ones
raises, as it would on a GPU. It cannot see into other processes, threads or backward passes.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch._C import DisableTorchFunction
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import GraphExecGroup

DEVICE = torch.device("mps", 0)

_PLAIN, _SEQUENCES = {Tensor, torch.nn.Parameter}, (list, tuple)
_FACTORISATIONS = {f"linalg_{name}" for name in ("eigh", "svd", "qr", "lstsq", "matrix_exp")}
_TAKE_CPU_INDICES = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_MAY_MIX = {"copy_", "__set__", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}
_MAY_MIX |= {"tensor_split", "backward", "_foreach_copy_"}
_NO_TENSOR_OUT = {"size", "dim", "numel", "stride", "__len__", "is_floating_point", "__hash__"}
_CONVERT = {"to", "cpu", "type_as", "as_tensor", "tensor", "new_tensor", "asarray"}


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _SEQUENCES):
            found += _tensors(value)
    return found


def _is_there(tensor):
    return type(tensor) in _PLAIN and "far" in tensor.untyped_storage().__dict__


def _place(value):
    """True for this device, False for the CPU, and None for what names neither."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value[:3] in {"mps", "cpu"}):
        return {"mps": True, "cpu": False}.get(str(value)[:3])
    return None


def _attribute(function, tensor):
    name = function.__self__.__name__
    if name in {"shape", "ndim", "dtype", "requires_grad"} or not _is_there(tensor):
        return function(tensor)
    own = {"device": DEVICE, "is_cpu": False, "is_mps": True}
    return own[name] if name in own else _marked(function(tensor), name)


def _marked(result, name):
    for tensor in (result,) if type(result) is Tensor else _tensors([result]):
        if tensor.dtype == torch.float64:
            raise TypeError(f"{name} puts float64 on a device that has none")
        tensor.untyped_storage().far = True
    return result


class SecondDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            return _attribute(function, args[0])
        if name in _CONVERT or "device" in kwargs:
            return self._moved(function, name, args, kwargs)
        if name in _NO_TENSOR_OUT:
            return function(*args, **kwargs)
        given = _tensors((*args, *kwargs.values()) if kwargs else args)
        near = [tensor for tensor in given if not _is_there(tensor)]
        if len(near) == len(given) or name == "_parse_to":
            return function(*args, **kwargs)
        if name in {"numpy", "__array__"} or name in _FACTORISATIONS:
            raise TypeError(f"{name} needs a tensor on the CPU")
        if name in _MAY_MIX:
            return function(*args, **kwargs)
        if name in _TAKE_CPU_INDICES and _is_there(args[0]):
            near = [tensor for tensor in _tensors(args[2:]) if not _is_there(tensor)]
            near = near if _tensors(args[1:2]) else []  # into a slice, it is a copy
        if any(tensor.ndim for tensor in near):
            raise RuntimeError(f"{name} was given tensors on two devices")
        return _marked(function(*args, **kwargs), name)

    def _moved(self, function, name, args, kwargs):
        """A call that says where its result goes."""
        given = _tensors((*args, *kwargs.values()))
        named = [place for place in map(_place, (*args, kwargs.get("device"))) if place is not None]
        like = given[-1 if name in {"to", "type_as"} else 0] if given else None
        there = named[0] if named else name != "cpu" and like is not None and _is_there(like)
        args = ["cpu" if _place(value) else value for value in args]
        kwargs = kwargs | ({"device": "cpu"} if _place(kwargs.get("device")) else {})
        result = function(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        kept = any(result.untyped_storage() is tensor.untyped_storage() for tensor in given)
        if kept and _is_there(result) != there:
            result = result.clone()
        return _marked(result, name) if there else result


@contextmanager
def second_device():
    """In this block, `auto` picks the stand-in."""
    stubs = {
        "is_available": lambda: True,
        "manual_seed": lambda seed: None,  # its numbers come from the CPU's generator
        "get_rng_state": lambda *_: None,
        "set_rng_state": lambda *_: None,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.mps, **stubs))
        yield stack.enter_context(SecondDevice())


def _backward(tensors, gradients, _keep, _create, inputs, *_, accumulate_grad, **__):
    """Autograd's engine, which would ask a driver for streams: each node in turn, newest first."""
    waiting, wanted = {}, [get_gradient_edge(tensor) for tensor in inputs]

    def send(node, place, gradient):
        if node is not None and gradient is not None:
            like = node._input_metadata[place]
            assert gradient.device.type == "cuda" or not gradient.ndim, node.name()
            own = waiting.setdefault(node, [None] * len(node._input_metadata))
            gradient = gradient.sum_to_size(like.shape).to(like.dtype)
            own[place] = gradient if own[place] is None else own[place] + gradient

    for tensor, gradient in zip(tensors, gradients, strict=True):
        send(*get_gradient_edge(tensor)[:2], gradient)
    ends = {edge.node for edge in wanted}
    # Without the group, a checkpointed block would be run again for each tensor that it saved.
    with torch.no_grad(), torch.autocast("cuda", enabled=False), GraphExecGroup():
        while inner := [n for n in waiting if n not in ends and not hasattr(n, "variable")]:
            node = max(inner, key=lambda node: node._sequence_nr())
            found = getattr(node, "apply", node)(*waiting.pop(node))
            found = found if isinstance(found, tuple) else (found,)
            if hasattr(node, "apply"):  # it also answers for arguments that are no tensors
                found = [g for g, on in zip(found, node.needs_input_grad, strict=False) if on]
                edges = [edge for edge in node.next_functions if edge[0] is not None]
            else:
                edges = node.next_functions
            for edge, gradient in zip(edges, found, strict=True):
                send(*edge, gradient)
    assert not accumulate_grad
    return tuple(waiting[e.node][e.output_nr] if e.node in waiting else None for e in wanted)


def under_cuda_autocast(objective, batch):
    """The loss and the weights' gradients on fake tensors, by CUDA's own rules for float16."""
    with DisableTorchFunction(), FakeTensorMode(allow_non_fake_inputs=True):

        def fake(x):
            empty = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
            return empty.requires_grad_(x.requires_grad)

        for module in objective.modules():
            for name, weight in module._parameters.items():
                if weight is not None and not weight.is_cuda:
                    module._parameters[name] = fake(weight)
            module._buffers = tree_map_only(Tensor, fake, module._buffers)
        with (
            mock.patch("torch.cuda.is_available", return_value=True),
            mock.patch("torch.autograd._engine_run_backward", _backward),
        ):
            with torch.autocast("cuda", torch.half):
                loss = objective(tree_map_only(Tensor, fake, batch), 0).total
            weights = {n: p for n, p in objective.named_parameters() if p.requires_grad}
            found = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
    return loss, {name: g for name, g in zip(weights, found, strict=True) if g is not None}
