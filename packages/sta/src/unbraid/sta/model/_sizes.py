"""How far a frame's subject spreads: sums over all its pixels, which see growth that none shows."""

import torch
from torch import Tensor, nn

_REACHES = (0.2, 0.35, 0.6)  # of Gaussian windows, in half sides; they ignore what leaves the frame
_CUES = 6 + len(_REACHES)


@torch.no_grad()
def size_cues(ink: Tensor) -> Tensor:
    """Logarithms `(..., 9)` of moments of `ink` `(..., size, size)` that turning leaves alone."""
    line = torch.linspace(-1, 1, ink.shape[-1], device=ink.device, dtype=ink.dtype)
    y, x = (axis.flatten() for axis in torch.meshgrid(line, line, indexing="ij"))
    ink = (ink.flatten(-2) - 0.1).clamp_min(0) + 1e-6  # a decoder's haze is no ink
    mass = ink.sum(-1)
    share = ink / mass[..., None]
    x, y = (axis - (share * axis).sum(-1, keepdim=True) for axis in (x, y))
    squares = x * x + y * y
    weights = [squares.sqrt(), squares, squares.square(), ink]
    weights += [(squares / (-2 * reach**2)).exp() for reach in _REACHES]
    cues = [(share * weight).sum(-1) for weight in weights]
    stretch = torch.hypot((share * (x * x - y * y)).sum(-1), 2 * (share * x * y).sum(-1))
    return torch.stack([mass, cues[1] + stretch, *cues], -1).clamp_min(1e-8).log()


class SizeReader(nn.Module):
    """Turns the `size_cues` of neighbouring frames into `width` features of each pair."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.BatchNorm1d(2 * _CUES), nn.Linear(2 * _CUES, width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)),
        )

    def forward(self, ink: Tensor) -> Tensor:
        """From `(B, T + 1, size, size)` to `(B T, width)`."""
        cues = size_cues(ink)
        features: Tensor = self.layers(
            torch.cat([cues[:, :-1], cues.diff(dim=1)], -1).flatten(0, 1)
        )
        return features
