"""Making little footage go further."""

import torch
from torch import Tensor
from torch.nn import functional

_TURN = 3.0  # radians per unit of spread


def jittered(clips: Tensor, background: Tensor, spread: float) -> Tensor:
    """In every other clip, warp what differs from the background, alike in all its frames."""
    changes = (clips[::2] - background).flatten(1, 2)
    turn, zoom, *shift = spread * torch.randn(4, len(changes), device=clips.device)
    cos, sin = zoom.exp() * (_TURN * turn).cos(), zoom.exp() * (_TURN * turn).sin()
    warp = torch.stack([cos, -sin, shift[0], sin, cos, shift[1]], 1).view(-1, 2, 3)
    with torch.autocast(clips.device.type, enabled=False):
        grid = functional.affine_grid(warp, list(changes.shape), align_corners=False)
        moved = functional.grid_sample(changes, grid, padding_mode="border", align_corners=False)
    result = clips.clone()
    result[::2] = moved.view_as(clips[::2]).add_(background).clamp_(0, 1)
    return result
