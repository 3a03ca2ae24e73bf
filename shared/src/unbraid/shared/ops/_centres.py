"""Where the ops expand their squares. Far from the origin, the expansion would cancel badly."""

import torch
from torch import Tensor

_SAMPLE = 32


def centre(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """A point amid `tokens` `(..., N, D)`, as `(..., 1, D)`. It reads only a few of them."""
    sample = tokens[..., :: (tokens.shape[-2] // _SAMPLE) | 1, :]
    return sample.mean(-2, keepdim=True, dtype=dtype).contiguous()


def whitened(x: Tensor, y: Tensor | None, tau: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Both sets of points, moved and scaled so that the kernel is exp(-‖x - y‖² / 2)."""
    middle = centre(x if y is None else y, dtype)
    first = (x - middle).mul_(tau**-0.5).contiguous()
    return first, first if y is None else (y - middle).mul_(tau**-0.5).contiguous()
