"""The networks of an autoencoder of blocks. All are smooth, as the theory needs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, int, int]
"""`(C, H, W)`."""

_MOST_CELLS = 16  # a side, of the grid that a conv network's MLP works on
_FEATURE_MAPS = 4  # that the grid has beside its colours
_CONV_CHANNELS = 16


def decoder_network(inputs: int, hidden: int, depth: int, shape: Shape, conv: bool) -> nn.Module:
    """From `(B, inputs)` to flat pictures `(B, C H W)`."""
    if conv:
        return _ConvDecoder(inputs, hidden, depth, shape)
    return _mlp(inputs, hidden, depth, math.prod(shape))


def encoder_network(shape: Shape, hidden: int, depth: int, outputs: int, conv: bool) -> nn.Module:
    """From flat pictures `(B, C H W)` to `(B, outputs)`."""
    if conv:
        return _ConvEncoder(shape, hidden, depth, outputs)
    return _mlp(math.prod(shape), hidden, depth, outputs)


def _mlp(inputs: int, hidden: int, depth: int, outputs: int) -> nn.Sequential:
    """An MLP with `depth` hidden layers."""
    layers = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU())
    for _ in range(depth - 1):
        layers.extend([nn.Linear(hidden, hidden), nn.SiLU()])
    return layers.append(nn.Linear(hidden, outputs))


def _cells(shape: Shape) -> tuple[int, tuple[int, int]]:
    """The side of a cell in pixels, and the rows and columns of cells that cover `shape`."""
    _, height, width = shape
    cell = math.ceil(max(height, width) / _MOST_CELLS)
    return cell, (math.ceil(height / cell), math.ceil(width / cell))


class _ConvDecoder(nn.Module):
    """An MLP draws a coarse picture and a few feature maps, and convolutions add the detail."""

    def __init__(self, inputs: int, hidden: int, depth: int, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.cell, grid = _cells(shape)
        self.maps = (shape[0] + _FEATURE_MAPS, *grid)
        self.coarse = _mlp(inputs, hidden, depth, math.prod(self.maps))
        self.detail = nn.Sequential(
            nn.Conv2d(self.maps[0], _CONV_CHANNELS, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(_CONV_CHANNELS, shape[0] * self.cell**2, 1),
        )

    def forward(self, z: Tensor) -> Tensor:
        channels, height, width = self.shape
        maps = self.coarse(z).unflatten(1, self.maps)
        cells = self.detail(maps).unflatten(1, (channels, -1)) + maps[:, :channels, None]
        drawn = functional.pixel_shuffle(cells.flatten(1, 2), self.cell)
        return drawn[..., :height, :width].flatten(1)


class _ConvEncoder(nn.Module):
    """Convolutions describe each cell, beside its mean colour, and an MLP reads the grid."""

    def __init__(self, shape: Shape, hidden: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.shape = shape
        self.cell, grid = _cells(shape)
        self.detail = nn.Sequential(
            nn.Conv2d(shape[0], _CONV_CHANNELS, self.cell, self.cell),
            nn.SiLU(),
            nn.Conv2d(_CONV_CHANNELS, _FEATURE_MAPS, 3, padding=1),
        )
        self.whole = _mlp((shape[0] + _FEATURE_MAPS) * math.prod(grid), hidden, depth, outputs)

    def forward(self, pictures: Tensor) -> Tensor:
        _, height, width = self.shape
        to_whole_cells = (0, -width % self.cell, 0, -height % self.cell)
        pictures = functional.pad(pictures.unflatten(1, self.shape), to_whole_cells)
        maps = torch.cat([functional.avg_pool2d(pictures, self.cell), self.detail(pictures)], 1)
        latents: Tensor = self.whole(maps.flatten(1))
        return latents
