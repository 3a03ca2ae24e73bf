"""The decoder for images: it draws the salient part, as something that is added to a control."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.model import TwoSpaces
from unbraid.shared.training import Losses

_WIDTHS = (16, 32, 64)
_CODE_WEIGHT, _SIZE_WEIGHT = 0.003, 0.03
_COARSEST, _FINEST = 3, 8  # cells a side of the noise that patches are cut from


def _stage(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.SiLU()),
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
        part: Tensor = self.out(found).float() / 4
        return part


class Pairs(NamedTuple):
    """As many controls as targets, each `(B, 3, H, W)`."""

    controls: Tensor
    targets: Tensor


def joint_codes(model: TwoSpaces, images: Tensor) -> Tensor:
    """c and s side by side, as the losses see them."""
    return torch.cat(model.project(model(images)), 1)


class Restoring(nn.Module):
    """Teaches the decoder without pairs of the same person.

    A control is given something to lose: a random patch, or the part just found in a target. The
    decoder must find exactly that. And a target without its part must have a control's s.

    Args:
        decoder: What is trained.
        model: The frozen encoders, in evaluation mode.
    """

    def __init__(self, decoder: ImageDecoder, model: TwoSpaces) -> None:
        super().__init__()
        self.decoder, self._frozen = decoder, [model]  # in a list, so that it is not saved

    def forward(self, batch: Pairs, step: int = 0) -> Losses:
        """Score one batch."""
        (model,), (controls, targets) = self._frozen, batch
        some = targets[: max(len(targets) // 3, 1)]
        with torch.no_grad():
            own = joint_codes(model, some)
        found = self.decoder(some, own)
        left = model.project(model(some - found)).salient.square().sum(1).mean()
        with torch.no_grad():
            added = _patches(targets - controls)
            added[: len(found)] = found
            added[-max(len(added) // 8, 1) :] = 0
            spoilt = (controls + added).clamp(0, 1)
            codes = joint_codes(model, spoilt)
        error = (self.decoder(spoilt, codes) - (spoilt - controls)).square().mean().sqrt()
        terms = {"error": error, "salient_left": left, "size": found.abs().mean()}
        return Losses(error + _CODE_WEIGHT * left + _SIZE_WEIGHT * terms["size"], terms)


def _patches(differences: Tensor) -> Tensor:
    """Blobs and bands, filled with a plain colour or with a target's pixels: `(B, 3, H, W)`."""
    count, size = len(differences), differences.shape[2:]

    def each(channels: int = 1) -> Tensor:
        return torch.rand(count, channels, 1, 1, device=differences.device)

    cells = int(torch.randint(_COARSEST, _FINEST + 1, ()))
    field, reach = (
        functional.interpolate(
            differences.new_empty(count, 1, n, n).normal_(), size, mode="bicubic"
        )
        for n in (cells, _COARSEST)
    )
    depth = torch.where(each() < 0.5, field - each(), 0.15 + 0.4 * each() - field.abs())
    mask = (8 * torch.minimum(depth, reach + 0.3 - each()) + 0.5).clamp(0, 1)
    tinted = (differences.std(1, keepdim=True).mean() > 0) * each() * (each(3) - 0.5)
    return mask * torch.where(each() < 0.75, each() - 0.5 + 0.4 * tinted, differences)
