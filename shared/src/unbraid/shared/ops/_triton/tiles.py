"""What the kernels are built from. Offsets are 64-bit, and all arithmetic is float32."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Value: TypeAlias = tl.tensor
"""Inside a kernel: a pointer, a number or a block of them."""


OPTIONS = {"num_stages": 2, "enable_fp_fusion": True}
"""For every launch."""


def on_device_of(tensor: Tensor) -> AbstractContextManager[object]:
    """Triton launches on the current device, which need not be that of the inputs."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


@triton.jit
def dot(a: Value, b: Value, total: Value) -> Value:
    """total + a @ b. Three passes of the tensor cores give float32's precision; one gives 10⁻³."""
    return tl.dot(a, b, total, input_precision="tf32x3")


@triton.jit
def load_rows(matrix: Value, rows: Value, real: Value, columns: Value, width: Value) -> Value:
    """A block of a contiguous matrix. It is 0 beyond `width`, and in rows that are not `real`."""
    inside = real[:, None] & (columns < width)[None, :]
    places = matrix + rows[:, None] * width + columns[None, :]
    return tl.load(places, inside, other=0.0).to(tl.float32)


@triton.jit
def store_rows(
    matrix: Value, rows: Value, real: Value, columns: Value, width: Value, block: Value
) -> None:
    """The inverse of `load_rows`."""
    inside = real[:, None] & (columns < width)[None, :]
    places = matrix + rows[:, None] * width + columns[None, :]
    tl.store(places, block.to(matrix.dtype.element_ty), inside)
