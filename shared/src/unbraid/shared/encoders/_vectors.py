"""Encoders that give one vector per sample. Each has a `width`: the size of that vector."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from unbraid.shared.encoders._backbone import IMAGENET_MEAN, IMAGENET_STD
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained


def _on_thin_maps(inputs: Tensor, reduction: int) -> AbstractContextManager[object]:
    """Float32 on a CPU, if a side of `inputs` over `reduction` is shorter than a kernel."""
    # In bfloat16, oneDNN then adds unset memory to the gradient of a convolution's weights.
    thin = inputs.is_cpu and min(inputs.shape[2:]) <= 2 * reduction
    return torch.autocast("cpu", enabled=False) if thin else nullcontext()


class ConvNet(nn.Sequential):
    """Convolutions with batch norm, over images or (with `dimensions=3`) volumes.

    Args:
        channels: Of the input.
        widths: Of each 3-wide convolution.
        strides: Likewise.
        dimensions: 2 or 3.
        grid: The result is averaged onto this many cells a side. 1 forgets where things are.
    """

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        strides: Sequence[int],
        *,
        dimensions: int = 2,
        grid: int = 1,
    ) -> None:
        super().__init__()
        conv, norm, pool = {
            2: (nn.Conv2d, nn.BatchNorm2d, nn.AdaptiveAvgPool2d),
            3: (nn.Conv3d, nn.BatchNorm3d, nn.AdaptiveAvgPool3d),
        }[dimensions]
        for width, stride in zip(widths, strides, strict=True):
            self.extend(
                [conv(channels, width, 3, stride, 1, bias=False), norm(width), nn.ReLU(True)]
            )
            channels = width
        self.extend([pool(grid), nn.Flatten()])
        self.width: int = channels * grid**dimensions
        self._reduction = math.prod(strides[:-1])

    def forward(self, inputs: Tensor) -> Tensor:
        """From `(B, channels, ...)` to `(B, width)`."""
        maps = inputs.to(next(self.parameters()).dtype)
        with _on_thin_maps(inputs, self._reduction):
            for layer in self:
                maps = layer(maps)
        return maps


class PlainConvNet(nn.Sequential):
    """The authors' net of SepCLR's sprites and of SepVAE. It keeps where things are.

    Args:
        shape: `(C, H, W)` of the input.
        widths: Of each 4-wide convolution, which halves the grid; the last is of a linear layer.
        batch_norm: Normalise after each convolution. The authors do not.
    """

    def __init__(
        self, shape: Sequence[int], widths: Sequence[int], *, batch_norm: bool = False
    ) -> None:
        super().__init__()
        channels, height, width = shape
        for wider in widths[:-1]:
            self.append(nn.Conv2d(channels, wider, 4, 2, 1, bias=not batch_norm))
            if batch_norm:
                self.append(nn.BatchNorm2d(wider))
            self.append(nn.ReLU(True))
            channels = wider
            height = height // 2
            width = width // 2
        self.width: int = widths[-1]
        self.extend([nn.Flatten(), nn.Linear(channels * height * width, self.width), nn.ReLU(True)])


class Mlp(nn.Sequential):
    """Linear layers with batch norm, over rows `(B, F)`."""

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        for width in widths:
            self.extend(
                [nn.Linear(features, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(True)]
            )
            features = width
        self.width = features


class PooledMlp(nn.Sequential):
    """`Mlp` on the standardised mean of a grid of frozen features `(B, C, h, w)`."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        mlp = Mlp(channels, widths)
        super().__init__(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(channels, affine=False), mlp
        )
        self.width = mlp.width


class ResNet18(nn.Module):
    """torchvision's ResNet-18 without its classifier, over RGB images in 0..1.

    `small_stem` puts one 3×3 convolution in place of the stem, for images of about 32 pixels.
    """

    width = 512
    mean: Tensor
    std: Tensor

    def __init__(self, *, small_stem: bool = False) -> None:
        from torchvision.models import resnet18  # takes a second, and only this class needs it

        super().__init__()
        self.net = resnet18()
        self.net.fc = nn.Identity()
        if small_stem:
            self.net.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
            self.net.maxpool = nn.Identity()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)

    def load_pretrained(self, name: str) -> None:
        """Load a hub id such as `timm/resnet18.a1_in1k`, or a local folder or safetensors file."""
        cure = "Check the name and the network, or give a folder that holds model.safetensors."
        file = Path(name).expanduser()
        if not file.is_file():
            file = Pretrained(name, "--pretrained", cure).file("model.safetensors")
        try:
            weights = load_file(file)
            self.net.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
        except (RuntimeError, SafetensorError) as error:
            raise InputError(f"--pretrained: {name} does not hold a standard ResNet-18.") from error

    def forward(self, images: Tensor) -> Tensor:
        """From `(B, 3, H, W)` to `(B, 512)`."""
        with _on_thin_maps(images, 4 * self.net.conv1.stride[0] ** 2):
            vectors: Tensor = self.net((images - self.mean) / self.std)
        return vectors
