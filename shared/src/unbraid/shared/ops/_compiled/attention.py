"""Attention for a frozen transformer in bfloat16, which PyTorch does no faster than in float32."""

import ctypes
import functools

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.ops._compiled.library import attempt

_HEAD = 64


@functools.cache
def _kernel() -> ctypes.CDLL | str:
    if not getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
        return "this processor has no bfloat16"
    flags = ("-mavx512f", "-mavx512dq", "-mfma", "-mavx512bf16", "-fno-strict-aliasing")
    return attempt(flags, ("vectors.h", "attention.h"))


def frozen_attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    """softmax(scale q kᵀ) v of each head, with no gradient. All are `(B, N, heads, D)`."""
    suits = q.is_cpu and q.dtype == torch.bfloat16 and q.shape[-1] == _HEAD
    kernel = _kernel() if suits else "the inputs do not suit it"
    if isinstance(kernel, str):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(q, k, v, scale=scale).transpose(1, 2)
    tensors = [q.contiguous(), k.contiguous(), v.contiguous(), q.new_empty(q.shape)]
    kernel.attention(
        *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors),
        *map(ctypes.c_int64, q.shape[:3]),
        ctypes.c_float(scale),
        torch.get_num_threads(),
    )
    return tensors[-1]
