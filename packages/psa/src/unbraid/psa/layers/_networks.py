"""The networks that read and draw pictures for blocks. All are smooth, as the theory needs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, int, int]

_GRID, _MAPS, _CHANNELS = 16, 4, 16


def mlp(inputs: int, hidden: int, depth: int, outputs: int) -> nn.Sequential:
    """`depth` hidden layers."""
    layers = nn.Sequential()
    for width in (inputs, *[hidden] * (depth - 1)):
        layers.extend([nn.Linear(width, hidden), nn.SiLU()])
    return layers.append(nn.Linear(hidden, outputs))


def painter(inputs: int, hidden: int, depth: int, shape: Shape, conv: bool) -> nn.Module:
    """From `(B, inputs)` to flat pictures `(B, C H W)`."""
    if conv:
        return _ConvPainter(inputs, hidden, depth, shape)
    return mlp(inputs, hidden, depth, math.prod(shape))


def reader(shape: Shape, hidden: int, depth: int, outputs: int, conv: bool) -> nn.Module:
    """From flat pictures `(B, C H W)` to `(B, outputs)`."""
    if conv:
        return _ConvReader(shape, hidden, depth, outputs)
    return mlp(math.prod(shape), hidden, depth, outputs)


def _cells(shape: Shape) -> tuple[int, tuple[int, int]]:
    """The side of a cell, and the grid of cells that covers `shape`."""
    cell = -(-max(shape[1:]) // _GRID)
    return cell, (-(-shape[1] // cell), -(-shape[2] // cell))


class _ConvPainter(nn.Module):
    """An MLP draws a coarse picture and a few more maps, and convolutions add the detail."""

    def __init__(self, inputs: int, hidden: int, depth: int, shape: Shape) -> None:
        super().__init__()
        self.shape, (self.cell, grid) = shape, _cells(shape)
        self.maps = (shape[0] + _MAPS, *grid)
        self.coarse = mlp(inputs, hidden, depth, math.prod(self.maps))
        self.detail = nn.Sequential(
            nn.Conv2d(self.maps[0], _CHANNELS, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(_CHANNELS, shape[0] * self.cell**2, 1),
        )

    def forward(self, z: Tensor) -> Tensor:
        maps, (channels, height, width) = self.coarse(z).unflatten(1, self.maps), self.shape
        cells = self.detail(maps).unflatten(1, (channels, -1)) + maps[:, :channels, None]
        drawn = functional.pixel_shuffle(cells.flatten(1, 2), self.cell)
        return drawn[..., :height, :width].flatten(1)


class _ConvReader(nn.Module):
    """Convolutions describe each cell, beside its mean colour, and an MLP reads the grid."""

    def __init__(self, shape: Shape, hidden: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.shape, (self.cell, self.grid) = shape, _cells(shape)
        self.detail = nn.Sequential(
            nn.Conv2d(shape[0], _CHANNELS, self.cell, self.cell),
            nn.SiLU(),
            nn.Conv2d(_CHANNELS, _MAPS, 3, padding=1),
        )
        self.whole = mlp((shape[0] + _MAPS) * math.prod(self.grid), hidden, depth, outputs)

    def forward(self, pictures: Tensor) -> Tensor:
        spare = (0, -self.shape[2] % self.cell, 0, -self.shape[1] % self.cell)
        pictures = functional.pad(pictures.unflatten(1, self.shape), spare)
        maps = torch.cat([functional.avg_pool2d(pictures, self.cell), self.detail(pictures)], 1)
        read: Tensor = self.whole(maps.flatten(1))
        return read
