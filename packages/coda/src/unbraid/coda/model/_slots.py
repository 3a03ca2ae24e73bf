"""The slot encoder, and the model that puts its slots in the place of a prompt."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.coda.config import CODAConfig
from unbraid.coda.model._denoiser import Condition, Denoiser
from unbraid.shared.encoders import FeatureCache, SlotAttention, grid_positions
from unbraid.shared.training import seeded

_OCTAVES, _GAIN = 3, 20.0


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

    Args:
        channels: Of the features, which are the input unless there is a `stem`.
        layer: Groups tokens of that width.
        out_width: C, the width of the U-Net's condition.
        stem: Turns pixels into features.
    """

    def __init__(
        self, channels: int, layer: SlotAttention, out_width: int, stem: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.stem, self.layer = stem or nn.Identity(), layer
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
        layer, gru, width = self.layer, self.layer.update.gru, self.layer.width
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


class SlotDiffusion(nn.Module):
    """Slots and registers that condition a U-Net. Its state holds no frozen weight of the U-Net.

    Args:
        encoder: Gives the slots.
        registers: `(R, C)`, appended to them. R may be 0.
        denoiser: Finding objects needs none.
        learn_registers: Train them too.
    """

    registers: Tensor

    def __init__(
        self,
        encoder: SlotEncoder,
        registers: Tensor,
        denoiser: Denoiser | None = None,
        *,
        learn_registers: bool = False,
    ) -> None:
        super().__init__()
        self.encoder, self.denoiser = encoder, denoiser
        if learn_registers:
            self.registers = nn.Parameter(registers.clone())
        else:
            self.register_buffer("registers", registers.clone())

    def condition(self, slots: Tensor, keep: Tensor | None = None) -> Condition:
        """Append the registers to the slots. Without any, a zero token stands in for no slot.

        Args:
            slots: `(B, K, C)`.
            keep: `(B, K)`: the slots that the U-Net may attend to. By default all.

        Returns:
            `tokens` `(B, K + R, C)` and their `attention_mask` `(B, K + R)`.
        """
        keep = slots.new_ones(slots.shape[:2], dtype=torch.bool) if keep is None else keep
        if len(self.registers):
            rest = self.registers.to(slots.dtype).expand(len(slots), -1, -1)
            attention_mask = keep.new_ones(rest.shape[:2])
        else:
            rest, attention_mask = (
                slots.new_zeros(len(slots), 1, slots.shape[2]),
                ~keep.any(1, keepdim=True),
            )
        return Condition(torch.cat([slots, rest], 1), torch.cat([keep, attention_mask], 1))


def build_model(
    config: CODAConfig, channels: int | None, registers: Tensor, denoiser: Denoiser | None = None
) -> SlotDiffusion:
    """Make a new model.

    Args:
        config: The settings.
        channels: Of the frozen features, or None for pixels.
        registers: `(R, C)`, whose width is that of the slots that come out.
        denoiser: The U-Net. Finding objects needs none.

    Returns:
        The model, with random weights.
    """
    stem = None
    if channels is None:
        channels = config.encoder_width
        stem = ForegroundStem(channels)
    layer = SlotAttention(
        channels,
        config.slot_width,
        hidden=config.slot_hidden,
        iterations=config.iterations,
        eps=config.slot_eps,
    )
    encoder = SlotEncoder(channels, layer, registers.shape[1], stem)
    if config.clustering_start:
        encoder.start_as_clustering()
    return SlotDiffusion(
        encoder,
        registers[:0] if config.registers == "none" else registers,
        denoiser,
        learn_registers=config.registers == "learned",
    )


def new_model(config: CODAConfig, cache: FeatureCache, registers: Tensor) -> SlotDiffusion:
    """The encoder and registers that a run with these settings starts from."""
    if cache.backbone is not None:
        cache.backbone.grid(config.image_size, config.image_size)
    with seeded(config.seed):
        return build_model(config, cache.backbone.width if cache.backbone else None, registers)
