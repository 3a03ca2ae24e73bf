"""A small U-Net that predicts foreground, depth and affinities."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")
"""The pretrained weights, which `benchmarks/objects_pretraining.py` makes."""
CELL = 2
"""The side, in pixels, of one cell of the net's maps."""
STRIDE = 16
"""The input's sides must be multiples of this."""
OFFSETS = (
    *((0, 2), (2, 2), (2, 0), (2, -2)),
    *((0, 5), (4, 4), (5, 0), (4, -4)),
    *((0, 9), (3, 8), (6, 6), (8, 3), (9, 0), (8, -3), (6, -6), (3, -8)),
)
"""Rows and columns from a cell to each cell that it has an affinity with.

The near ones separate objects that touch. The far ones join the halves of an object that
another one crosses.
"""

_WIDTHS = (16, 32, 64, 96)
_HEAD_WIDTH = 32
# People outline long, thin things more generously than the generated scenes do. At one half, the
# worms of a training set had 0.83 of their labelled area.
_LONG_LEVEL = 0.25
# Where the fit of `calibration` starts: a region scores by its mean foreground alone.
_FIRST_CALIBRATION = (-8.0, 10.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


class Maps(NamedTuple):
    """The net's logits, at one cell for each 2 by 2 pixels."""

    foreground: Tensor
    """Whether the cell is in an object, `(B, h, w)`."""
    depth: Tensor
    """Its distance to the object's boundary, over the object's greatest, `(B, h, w)`."""
    affinity: Tensor
    """Whether the foreground cell at each of `OFFSETS` is in the same object, `(B, 16, h, w)`."""


class ConvBlock(nn.Module):
    """A convolution, batch norm and ReLU. The kernel is stored as a matrix, as Muon needs."""

    def __init__(self, inputs: int, outputs: int, *, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.size = size
        self.stride = stride
        self.kernel = nn.Parameter(torch.empty(outputs, size * size * inputs))
        nn.init.kaiming_normal_(self.kernel)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel.unflatten(1, (self.size, self.size, -1)).permute(0, 3, 1, 2)
        padding = self.size // 2
        if self.norm.training:
            return F.relu(self.norm(F.conv2d(x, kernel, None, self.stride, padding)), inplace=True)
        # Fixed statistics fold into the kernel, which saves a pass over the features.
        assert self.norm.running_mean is not None
        assert self.norm.running_var is not None
        gain = self.norm.weight * torch.rsqrt(self.norm.running_var + self.norm.eps)
        bias = self.norm.bias - gain * self.norm.running_mean
        kernel = kernel * gain[:, None, None, None]
        return F.relu(F.conv2d(x, kernel, bias, self.stride, padding), inplace=True)


class ObjectNet(nn.Module):
    """A U-Net of four levels with added skips, on pixels unshuffled by 2.

    Attributes:
        calibration: The coefficients that score the objects in its maps. They are fitted after it
            has been trained, and take no part in `forward`.
        long_level: The probability of foreground at which a long object's outline is drawn. For
            others it is one half.
    """

    calibration: Tensor
    long_level: Tensor

    def __init__(self) -> None:
        super().__init__()
        first = _WIDTHS[0]
        self.stem = nn.Sequential(ConvBlock(4 * CELL**2, first), ConvBlock(first, first))
        self.down = nn.ModuleList()
        self.narrow = nn.ModuleList()
        self.up = nn.ModuleList()
        for fine, coarse in pairwise(_WIDTHS):
            self.down.append(
                nn.Sequential(ConvBlock(fine, coarse, stride=2), ConvBlock(coarse, coarse))
            )
            self.narrow.append(ConvBlock(coarse, fine, size=1))
            outputs = _HEAD_WIDTH if fine == first else fine
            self.up.append(nn.Sequential(ConvBlock(fine, fine), ConvBlock(fine, outputs)))
        self.bottom = ConvBlock(_WIDTHS[-1], _WIDTHS[-1])
        self.head = nn.Linear(_HEAD_WIDTH, 2 + len(OFFSETS))
        self.register_buffer("calibration", torch.tensor(_FIRST_CALIBRATION))
        self.register_buffer("long_level", torch.tensor(_LONG_LEVEL))

    @classmethod
    def pretrained(cls) -> Self:
        """The net as it ships, trained on generated scenes alone."""
        net = cls()
        net.load_state_dict(load_file(WEIGHTS))
        return net.eval()

    def forward(self, pixels: Tensor) -> Maps:
        """Predict the maps of a batch.

        Args:
            pixels: What `net_input` returns, `(B, H, W, 4)`. H and W are multiples of `STRIDE`.

        Returns:
            The logits, at half the resolution.
        """
        cells = pixels.unflatten(1, (-1, CELL)).unflatten(3, (-1, CELL)).transpose(2, 3)
        x = self.stem(cells.flatten(3).permute(0, 3, 1, 2))
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = x + self.bottom(x)
        for level in reversed(range(len(skips))):
            x = F.interpolate(self.narrow[level](x), scale_factor=2.0)
            x = self.up[level](x + skips[level])
        logits = self.head(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format)
        return Maps(logits[:, 0], logits[:, 1], logits[:, 2:])
