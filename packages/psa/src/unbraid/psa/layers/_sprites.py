"""Reading and drawing each slot in a frame of its own, so that a shape is learned once."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.layers._decoders import MaskedDecoder
from unbraid.psa.layers._mixture import Mixture
from unbraid.psa.layers._networks import Shape

FRAME, OUTLINE = 3, 16
"""What `Glimpse` adds to a slot: its centre and its log spread, and a code of its mask."""

_SIDE, _REACH = 16, 3.0  # a frame has this many cells a side, out to this many spreads
_OUTSIDE = -12.0  # the logit of a slot's mask beyond its frame
_CODE_VAR = 1e-6


def _line(count: int, like: Tensor) -> Tensor:
    return (2 * torch.arange(count, device=like.device, dtype=like.dtype) + 1) / count - 1


def _tents(places: Tensor, count: int) -> Tensor:
    """The weights `(..., n, count)` that interpolate `count` cells at `places` in -1..1."""
    return (1 - (places[..., None] - _line(count, places)).abs() * (count / 2)).relu()


class Glimpse(nn.Module):
    """Adds to each slot where its mask lies, how large that is, and a code of its outline.

    A mean of tokens says little of a shape, since EM wants the tokens of one object to be alike.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.code = nn.Sequential(
            nn.Linear(_SIDE**2, hidden), nn.LeakyReLU(), nn.Linear(hidden, OUTLINE)
        )

    def forward(self, mixture: Mixture, masks: Tensor) -> Mixture:
        """The same mixture with wider means and variances. `masks` are `(B, K, h, w)`."""
        with torch.autocast(masks.device.type, enabled=False):
            masks = masks.detach().float()
            sharp = masks**4 + 1e-12  # faint attention far away would swell the spread
            profiles = [sharp.sum(axis) / sharp.sum((2, 3))[..., None] for axis in (3, 2)]
            lines = [_line(side, masks) for side in masks.shape[2:]]
            centres = [p @ line for p, line in zip(profiles, lines, strict=True)]
            squares = [p @ line**2 for p, line in zip(profiles, lines, strict=True)]
            variance = (squares[0] + squares[1] - centres[0] ** 2 - centres[1] ** 2) / 2
            spread = (variance + 1 / max(masks.shape[2:]) ** 2).sqrt()
            offsets = _REACH * spread[..., None] * _line(_SIDE, masks)
            rows, columns = (
                _tents(centre[..., None] + offsets, side)
                for centre, side in zip(centres, masks.shape[2:], strict=True)
            )
            code = self.code((rows @ masks @ columns.mT).flatten(2) - 0.5)
            more = torch.cat([torch.stack([*centres, spread.log()], -1), code], -1)
        var = functional.pad(mixture.var, (0, FRAME + OUTLINE), value=_CODE_VAR)
        return mixture._replace(mean=torch.cat([mixture.mean, more], -1), var=var)


class SpriteDecoder(MaskedDecoder):
    """Draws a small sprite for each slot, and puts it into the frame that `Glimpse` found.

    Its gradients do not reach the tokens, which learn to group under the `guide` instead: a sprite
    is too willing to draw two objects as one.
    """

    def __init__(self, width: int, shape: Shape, *, hidden: int, guide: nn.Module) -> None:
        super().__init__()
        self.width, self.shape, self.guide = width, shape, guide
        self.mask, self.colour, self.texture = (
            nn.Sequential(nn.Linear(given, hidden), nn.LeakyReLU(), nn.Linear(hidden, made))
            for given, made in (
                (OUTLINE + 1, _SIDE**2),
                (width, shape[0] + 1),
                (width, shape[0] * _SIDE**2),
            )
        )
        nn.init.zeros_(self.texture.get_parameter("2.weight"))

    def _paint(self, slots: Tensor) -> Tensor:
        with torch.autocast(slots.device.type, enabled=False):
            look, frame, code = slots.float().split([self.width, FRAME, OUTLINE], 1)
            look = look.detach()
            colour, level = self.colour(look)[..., None].split([self.shape[0], 1], 1)
            logits = 4 * self.mask(torch.cat([code, frame[:, 2:]], 1))[:, None] + level - _OUTSIDE
            texture = 0.02 * self.texture(look).unflatten(1, (-1, _SIDE**2))
            sprite = torch.cat([texture, logits], 1).unflatten(2, (_SIDE, _SIDE))
            reach = _REACH * frame[:, 2:].exp()
            rows, columns = (
                _tents((_line(side, frame) - frame[:, axis, None]) / reach, _SIDE)[:, None]
                for axis, side in enumerate(self.shape[1:])
            )
            ground = functional.pad(colour, (0, 0, 0, 1), value=_OUTSIDE)
            return torch.add(rows @ sprite @ columns.mT, ground[..., None])
