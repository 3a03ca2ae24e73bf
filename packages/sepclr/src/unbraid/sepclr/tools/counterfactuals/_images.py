"""How the decoder for images is taught."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.decoder import ImageDecoder, joint_codes
from unbraid.sepclr.layers import TwoSpaces
from unbraid.shared.training import Losses

_CODE_WEIGHT = 0.003  # on what is left of s once a target's part is removed
_SIZE_WEIGHT = 0.03  # on the size of that part, so that no more is removed than needs to be
_COARSEST = 3  # cells a side of the noise that patches are cut from
_FINEST = 8


class Pairs(NamedTuple):
    """As many controls as targets, each `(B, 3, H, W)`."""

    controls: Tensor
    targets: Tensor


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
        self.decoder = decoder
        self._frozen = [model]  # in a list, so that it is not saved

    def forward(self, batch: Pairs, step: int = 0) -> Losses:
        """Score one batch."""
        model = self._frozen[0]
        controls, targets = batch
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
    count = len(differences)
    size = differences.shape[2:]

    def each(channels: int = 1) -> Tensor:
        return torch.rand(count, channels, 1, 1, device=differences.device)

    cells = int(torch.randint(_COARSEST, _FINEST + 1, ()))
    field, reach = (
        functional.interpolate(
            differences.new_empty(count, 1, n, n).normal_(), size, mode="bicubic"
        )
        for n in (cells, _COARSEST)
    )
    is_blob = each() < 0.5
    blob = field - each()
    band = 0.15 + 0.4 * each() - field.abs()
    depth = torch.where(is_blob, blob, band)
    mask = (8 * torch.minimum(depth, reach + 0.3 - each()) + 0.5).clamp(0, 1)
    in_colour = differences.std(1, keepdim=True).mean() > 0
    tint = torch.where(in_colour, each() * (each(3) - 0.5), 0)
    is_plain = each() < 0.75
    return mask * torch.where(is_plain, each() - 0.5 + 0.4 * tint, differences)
