"""The decoder for images: it draws the salient part, as something that is added to a control."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.layers import TwoSpaces

_WIDTHS = (16, 32, 64)


def _stage(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1),
        nn.SiLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.SiLU(),
    )


class ImageDecoder(nn.Module):
    """A small U-Net that both frozen codes steer. It sees the image too: no code keeps its detail.

    Args:
        codes: The width of c and s together.
    """

    def __init__(self, codes: int) -> None:
        super().__init__()
        fine, middle, coarse = _WIDTHS
        self.stem = nn.Sequential(nn.Conv2d(3, fine, 3, padding=1), nn.SiLU())
        self.down = nn.ModuleList([_stage(fine, middle, 2), _stage(middle, coarse, 2)])
        self.steer = nn.Linear(codes + coarse, 2 * coarse)
        self.far = nn.Conv2d(coarse, coarse, 3, padding=2, dilation=2)
        self.up = nn.ModuleList([_stage(coarse + middle, middle), _stage(middle + fine, fine)])
        self.out = nn.Conv2d(fine, 3, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        for parameter in (*self.out.parameters(), *self.steer.parameters()):
            nn.init.zeros_(parameter)

    @classmethod
    def of(cls, config: SepCLRConfig) -> "ImageDecoder":
        """One that takes the codes of a model with these settings."""
        return cls(config.common_dim + (len(config.attributes) or config.salient_dim))

    def forward(self, images: Tensor, codes: Tensor) -> Tensor:
        """The salient part of `images` `(B, 3, H, W)`, whose `codes` are `(B, D)`."""
        maps = [self.stem(4 * images.contiguous(memory_format=torch.channels_last) - 2)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        found = maps.pop()
        whole = torch.cat([codes, found.mean((2, 3))], 1)
        gain, shift = self.steer(whole)[..., None, None].chunk(2, 1)
        found = found + functional.silu(self.far(found) * (1 + gain) + shift)
        for stage in self.up:
            skip = maps.pop()
            found = stage(torch.cat([functional.interpolate(found, skip.shape[2:]), skip], 1))
        part: Tensor = self.out(found)
        return part.to(images.dtype) / 4


def joint_codes(model: TwoSpaces, images: Tensor) -> Tensor:
    """c and s side by side, as the losses see them."""
    return torch.cat(model.project(model(images)), 1)


def restored(decoder: ImageDecoder, model: TwoSpaces, images: Tensor) -> Tensor:
    """`images` `(B, 3, H, W)` without their salient part, in 0..1."""
    part: Tensor = decoder(images, joint_codes(model, images))
    return (images - part).clamp(0, 1)
