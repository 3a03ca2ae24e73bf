"""Telling a network where each cell of a grid lies."""

from collections.abc import Sequence

import torch
from torch import Tensor


def grid_positions(shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Row and column of each cell's centre in -1..1, `(rows * columns, 2)`, row by row."""
    axes = ((torch.arange(n, device=device) + 0.5) * (2 / n) - 1 for n in shape)
    return torch.cartesian_prod(*axes)
