"""How much of a digit's speed of growth two frames hold.

Run `python benchmarks/generated/growth.py MNIST`.

A step adds a tenth of the *first* size, times the speed. Two frames show the ratio of their sizes,
and not how far the digit has grown already. Each reader here is taught the true speeds, which `sta`
never sees, and is scored on other digits.
"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.shared.data import MovingDigits, read_mnist
from unbraid.sta.layers import MotionEncoder

STEPS = 3000


@torch.no_grad()
def size_cues(ink: Tensor) -> Tensor:
    """Logarithms `(..., 9)` of moments of `ink` `(..., size, size)` that turning leaves alone."""
    line = torch.linspace(-1, 1, ink.shape[-1], device=ink.device, dtype=ink.dtype)
    y, x = (axis.flatten() for axis in torch.meshgrid(line, line, indexing="ij"))
    ink = (ink.flatten(-2) - 0.1).clamp_min(0) + 1e-6
    mass = ink.sum(-1)
    share = ink / mass[..., None]
    x, y = (axis - (share * axis).sum(-1, keepdim=True) for axis in (x, y))
    squares = x * x + y * y
    weights = [squares.sqrt(), squares, squares.square(), ink]
    weights += [(squares / (-2 * reach**2)).exp() for reach in (0.2, 0.35, 0.6)]
    cues = [(share * weight).sum(-1) for weight in weights]
    stretch = torch.hypot((share * (x * x - y * y)).sum(-1), 2 * (share * x * y).sum(-1))
    return torch.stack([mass, cues[1] + stretch, *cues], -1).clamp_min(1e-8).log()


class Readers(nn.Module):
    """`sta`'s motion encoder on the pixels; and an MLP on that and on the moments."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = MotionEncoder(28, 256, 9)
        layers = nn.Linear(26, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 1)
        self.both = nn.Sequential(nn.BatchNorm1d(26), *layers)

    def forward(self, frames: Tensor) -> Tensor:
        """Two speeds for each pair, `(B, T, 2)`."""
        read = self.pixels(frames)
        cues = size_cues(frames.amax(2))
        given = torch.cat([read[..., 1:], cues[:, :-1], cues.diff(dim=1)], -1)
        both = self.both(given.flatten(0, 1)).view_as(read[..., :1])
        return 1 + 0.2 * torch.cat([read[..., :1], both], -1)


if __name__ == "__main__":
    torch.manual_seed(0)
    parts = read_mnist(sys.argv[1])
    readers = Readers()
    digits = MovingDigits(parts.train.images)
    optimiser = torch.optim.Adam(readers.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for step in range(STEPS):
        frames, spikes, speeds = digits.draw(32, 8, 28, [1, step])
        optimiser.zero_grad()
        ((readers(frames) - speeds[..., :1]).square() * spikes[..., :1]).mean().backward()
        optimiser.step()
        schedule.step()
    frames, spikes, speeds = MovingDigits(parts.test.images).draw(1024, 8, 28, 0)
    sizes = 1 + 0.1 * nn.functional.pad((spikes * speeds)[..., 0].cumsum(1), (1, 0))
    with torch.no_grad():
        found = [sizes[:, 1:] / sizes[:, :-1], *readers.eval()(frames).unbind(-1)]
    on = spikes[..., 0] > 0
    for name, own in zip(("exact ratio", "pixels", "pixels and moments"), found, strict=True):
        print(f"{name}: r = {np.corrcoef(own[on], speeds[..., 0][on])[0, 1]:.3f}")
