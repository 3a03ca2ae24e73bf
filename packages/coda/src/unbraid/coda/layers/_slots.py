"""The slot encoder."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.shared.encoders.layers import SlotAttention, grid_positions

_OCTAVES = 3  # of the waves that code a position
_GAIN = 20.0  # brings the features of a new stem to about unit size


class Encoded(NamedTuple):
    """`slots` `(B, K, C)`, as wide as a prompt's tokens, and their attention `(B, K, h, w)`."""

    slots: Tensor
    masks: Tensor


class ForegroundStem(nn.Module):
    """Features at half resolution of what differs from an image's median colour.

    Twelve channels are waves of the position, scaled by the strength of the others. A slot that
    averages one object with any amount of plain ground therefore still says where the object is.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width // 2, 4, 2, 1, bias=False),
            nn.LeakyReLU(inplace=True),
            nn.Conv2d(width // 2, width - 4 * _OCTAVES, 1, bias=False),
        )

    def forward(self, images: Tensor) -> Tensor:
        """From `(B, 3, H, W)` in 0..1 to `(B, width, H / 2, W / 2)`."""
        look = _GAIN * self.layers(images - images.flatten(2).median(2).values[..., None, None])
        rates = math.pi / 2 * 2 ** torch.arange(_OCTAVES, device=look.device)
        angles = (grid_positions(look.shape[2:], look.device)[..., None] * rates).flatten(1)
        waves = torch.cat([angles.sin(), angles.cos()], 1).T.unflatten(1, look.shape[2:])
        strength = (2 * look.square().mean(1, keepdim=True) + 1e-6).sqrt()
        return torch.cat([look, strength * waves], 1)


class SlotEncoder(nn.Module):
    """Adds a code of each cell's position, then applies an MLP, slot attention and a linear map.

        s = W LayerNorm(SlotAttention(MLP(x + P position)))

    Nguyen et al. (2026), https://arxiv.org/abs/2601.01224. Features are `(B, channels, h, w)`.

    Args:
        channels: Of the features, which are the input unless there is a `stem`.
        layer: Groups tokens of that width.
        out_width: C, the width of the U-Net's condition.
        stem: Turns pixels into features.

    Examples:
        >>> encoder = SlotEncoder(8, SlotAttention(8, 16), out_width=32)
        >>> encoder(torch.randn(2, 8, 6, 6), noise=torch.randn(2, 5, 16)).slots.shape
        torch.Size([2, 5, 32])
    """

    def __init__(
        self, channels: int, layer: SlotAttention, out_width: int, stem: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.stem = stem or nn.Identity()
        self.layer = layer
        self.place = nn.Linear(4, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, channels),
            nn.ReLU(inplace=True),
            nn.Linear(channels, channels),
        )
        self.out = nn.Sequential(nn.LayerNorm(layer.width), nn.Linear(layer.width, out_width))

    @torch.no_grad()
    def start_as_clustering(self) -> None:
        """Set the weights so that a round moves each slot to the mean of the tokens most like it.

        From random weights the decoder first learns to ignore the slots, and takes long to recover.
        """
        layer = self.layer
        gru = self.layer.update.gru
        width = self.layer.width
        nn.init.orthogonal_(layer.key.weight, gain=max(width / layer.key.in_features, 1) ** 0.5)
        layer.value.weight.copy_(0.7 * layer.key.weight)
        layer.query.weight.copy_(0.5 * torch.eye(width))
        for weight in (gru.weight_ih, gru.weight_hh, self.place.weight):
            weight *= 0.2
        gru.weight_ih[2 * width :] += torch.eye(width)  # the candidate state is the update,
        gru.bias_ih[width : 2 * width] = -2  # and it replaces most of the old one
        layer.update.mlp.get_parameter("3.weight").mul_(0.1)
        for name in ("place", "mlp.1", "mlp.3"):
            self.get_parameter(f"{name}.bias").zero_()

    def forward(self, inputs: Tensor, noise: Tensor) -> Encoded:
        """Find the slots of a batch.

        Args:
            inputs: Features or pixels, `(B, channels, H, W)`.
            noise: Standard normal, `(B, K, D)`.

        Returns:
            `slots` `(B, K, C)`, and their attention as `masks` `(B, K, h, w)`.
        """
        features = self.stem(inputs)
        grid = features.shape[2:]
        centres = (grid_positions(grid, features.device) + 1) / 2
        place = self.place(torch.cat([centres, 1 - centres], -1).to(self.place.weight.dtype))
        slots, attention = self.layer(self.mlp(features.flatten(2).mT + place), noise)
        return Encoded(self.out(slots), attention.mT.unflatten(2, grid))
