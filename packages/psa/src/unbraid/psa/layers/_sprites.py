"""Reading and drawing each slot in a frame of its own, so that a shape is learned once."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.layers._decoders import MaskedDecoder
from unbraid.psa.layers._mixture import Mixture
from unbraid.psa.layers._networks import Shape
from unbraid.shared.encoders.layers import at_least_float32

_FRAME = 3  # numbers that place a slot's frame: its centre's row and column, and its log spread
_OUTLINE = 16  # numbers in the code of its mask
_SIDE = 16  # cells a side of a frame
_REACH = 3.0  # spreads from a frame's centre to its edge
_OUTSIDE = -12.0  # the logit of a slot's mask beyond its frame
_CODE_VAR = 1e-6  # the frame and the code are not uncertain, but a Gaussian needs some variance
_SHARPNESS = 4  # a power of the attention, since faint attention far away would swell the spread
_MASK_GAIN = 4.0  # masks learn faster than other outputs, so that they become crisp
_TEXTURE_GAIN = 0.02  # textures learn slowly, so that the mask draws the shape


class Glimpse(nn.Module):
    """Adds to each slot where its mask lies, how large that is, and a code of its outline.

    A mean of tokens says little of a shape, since EM wants the tokens of one object to be alike.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.code = _mlp(_SIDE**2, hidden, _OUTLINE)

    def forward(self, mixture: Mixture, masks: Tensor) -> Mixture:
        """The same mixture with wider means and variances. `masks` are `(B, K, h, w)`."""
        height, width = masks.shape[2:]
        with torch.autocast(masks.device.type, enabled=False):
            masks = at_least_float32(masks.detach())
            sharp = masks**_SHARPNESS + 1e-12
            y, y_var = _centre_and_variance(sharp.sum(3))
            x, x_var = _centre_and_variance(sharp.sum(2))
            spread = ((y_var + x_var) / 2 + 1 / max(height, width) ** 2).sqrt()

            offsets = _REACH * spread[..., None] * _cell_centres(_SIDE, masks)
            rows = _interpolation(y[..., None] + offsets, height)
            columns = _interpolation(x[..., None] + offsets, width)
            framed_mask = rows @ masks @ columns.mT
            code = self.code(framed_mask.flatten(2) - 0.5)
            frame = torch.stack([y, x, spread.log()], -1)
        return mixture._replace(
            mean=torch.cat([mixture.mean, frame, code], -1),
            var=functional.pad(mixture.var, (0, _FRAME + _OUTLINE), value=_CODE_VAR),
        )


class SpriteDecoder(MaskedDecoder):
    """Draws a small sprite for each slot, and puts it into the frame that `Glimpse` found.

    Its gradients do not reach the tokens, which learn to group under the `guide` instead: a sprite
    is too willing to draw two objects as one.
    """

    def __init__(self, width: int, shape: Shape, *, hidden: int, guide: nn.Module) -> None:
        super().__init__()
        self.width = width
        self.shape = shape
        self.guide = guide
        self.mask = _mlp(_OUTLINE + 1, hidden, _SIDE**2)
        self.colour = _mlp(width, hidden, shape[0] + 1)
        self.texture = _mlp(width, hidden, shape[0] * _SIDE**2)
        nn.init.zeros_(self.texture.get_parameter("2.weight"))

    def _paint(self, slots: Tensor) -> Tensor:
        channels, height, width = self.shape
        with torch.autocast(slots.device.type, enabled=False):
            appearance, frame, code = at_least_float32(slots).split(
                [self.width, _FRAME, _OUTLINE], 1
            )
            appearance = appearance.detach()
            y, x, log_spread = frame.split(1, dim=1)

            colour, depth = self.colour(appearance)[..., None].split([channels, 1], 1)
            outline = self.mask(torch.cat([code, log_spread], 1))[:, None]
            logits = _MASK_GAIN * outline + depth - _OUTSIDE
            texture = _TEXTURE_GAIN * self.texture(appearance).unflatten(1, (-1, _SIDE**2))
            sprite = torch.cat([texture, logits], 1).unflatten(2, (_SIDE, _SIDE))

            reach = _REACH * log_spread.exp()
            rows = _interpolation((_cell_centres(height, frame) - y) / reach, _SIDE)[:, None]
            columns = _interpolation((_cell_centres(width, frame) - x) / reach, _SIDE)[:, None]
            outside = functional.pad(colour, (0, 0, 0, 1), value=_OUTSIDE)
            return torch.add(rows @ sprite @ columns.mT, outside[..., None])


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(), nn.Linear(hidden, outputs))


def _cell_centres(count: int, like: Tensor) -> Tensor:
    """The centres of `count` cells that span -1..1."""
    return (2 * torch.arange(count, device=like.device, dtype=like.dtype) + 1) / count - 1


def _centre_and_variance(profile: Tensor) -> tuple[Tensor, Tensor]:
    """The moments of position, in -1..1, under the weights `profile` `(..., cells)`."""
    shares = profile / profile.sum(-1, keepdim=True)
    positions = _cell_centres(profile.shape[-1], profile)
    centre = shares @ positions
    return centre, shares @ positions**2 - centre**2


def _interpolation(positions: Tensor, count: int) -> Tensor:
    """The weights `(..., n, count)` that interpolate `count` cells linearly at n `positions`."""
    distance_in_cells = (positions[..., None] - _cell_centres(count, positions)).abs() * (count / 2)
    return (1 - distance_in_cells).relu()
