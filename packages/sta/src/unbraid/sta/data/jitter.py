"""Augmenting clips, for footage that is short."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.processes import rows_of

_TURN = 3.0  # radians per unit of spread


def jittered(clips: Tensor, background: Tensor, spread: float) -> Tensor:
    """Shift, zoom and turn what differs from the background, in every other clip.

    Args:
        clips: `(B, T, 3, H, W)`. All the frames of a clip are warped alike.
        background: `(3, H, W)`, which stays where it is.
        spread: The standard deviation of the shift and of the log of the zoom.

    Returns:
        The clips, of the same shape.
    """
    # The draws are those of the whole batch, so that dividing it among processes changes nothing.
    rows = rows_of(clips)
    draws = spread * torch.randn(4, (rows.total + 1) // 2, device=clips.device)
    turn, zoom, *shift = draws[:, (rows.start + 1) // 2 : (rows.stop + 1) // 2]
    chosen = slice(rows.start % 2, None, 2)
    changes = (clips[chosen] - background).flatten(1, 2)
    if not len(changes):
        return clips
    cos = zoom.exp() * (_TURN * turn).cos()
    sin = zoom.exp() * (_TURN * turn).sin()
    warp = torch.stack([cos, -sin, shift[0], sin, cos, shift[1]], 1).view(-1, 2, 3)
    with torch.autocast(clips.device.type, enabled=False):
        grid = functional.affine_grid(warp, list(changes.shape), align_corners=False)
        moved = functional.grid_sample(changes, grid, padding_mode="border", align_corners=False)
    result = clips.clone()
    result[chosen] = moved.view_as(clips[chosen]).add_(background).clamp_(0, 1)
    return result
