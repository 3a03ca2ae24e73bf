"""Making little footage go further."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.processes import rows_of

_TURN = 3.0  # radians per unit of spread


def jittered(clips: Tensor, background: Tensor, spread: float) -> Tensor:
    """In every other clip, warp what differs from the background, alike in all its frames."""
    rows = rows_of(clips)
    draws = spread * torch.randn(4, (rows.total + 1) // 2, device=clips.device)
    turn, zoom, *shift = draws[:, (rows.start + 1) // 2 : (rows.stop + 1) // 2]
    chosen = slice(rows.start % 2, None, 2)
    changes = (clips[chosen] - background).flatten(1, 2)
    if not len(changes):
        return clips
    cos, sin = zoom.exp() * (_TURN * turn).cos(), zoom.exp() * (_TURN * turn).sin()
    warp = torch.stack([cos, -sin, shift[0], sin, cos, shift[1]], 1).view(-1, 2, 3)
    with torch.autocast(clips.device.type, enabled=False):
        grid = functional.affine_grid(warp, list(changes.shape), align_corners=False)
        moved = functional.grid_sample(changes, grid, padding_mode="border", align_corners=False)
    result = clips.clone()
    result[chosen] = moved.view_as(clips[chosen]).add_(background).clamp_(0, 1)
    return result
