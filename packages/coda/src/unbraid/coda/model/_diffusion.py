"""The model that puts slots in the place of a prompt."""

import torch
from torch import Tensor, nn

from unbraid.coda.config import CODAConfig
from unbraid.coda.model._denoiser import Condition, Denoiser
from unbraid.coda.model._grouped import GroupedEncoder
from unbraid.coda.model._slots import ForegroundStem, SlotEncoder
from unbraid.shared.encoders import FeatureCache, SlotAttention
from unbraid.shared.training import seeded


class SlotDiffusion(nn.Module):
    """Slots and registers that condition a U-Net. Its state holds no frozen weight of the U-Net.

    Args:
        encoder: Gives the slots.
        registers: `(R, C)`, appended to them. R may be 0.
        denoiser: Finding objects needs none.
        learn_registers: Train them too.
        blank_tokens: How many learned tokens stand in for no slot, if there are no registers.
    """

    registers: Tensor

    def __init__(
        self,
        encoder: SlotEncoder | GroupedEncoder,
        registers: Tensor,
        denoiser: Denoiser | None = None,
        *,
        learn_registers: bool = False,
        blank_tokens: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.denoiser = encoder, denoiser
        self.blank = (
            nn.Parameter(torch.zeros(blank_tokens, registers.shape[1])) if blank_tokens else None
        )
        if learn_registers:
            self.registers = nn.Parameter(registers.clone())
        else:
            self.register_buffer("registers", registers.clone())

    def condition(self, slots: Tensor, keep: Tensor | None = None) -> Condition:
        """Append the registers to the slots. Without any, blank tokens stand in for no slot.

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
            blank = slots.new_zeros(1, slots.shape[2]) if self.blank is None else self.blank
            rest = blank.to(slots.dtype).expand(len(slots), -1, -1)
            attention_mask = ~keep.any(1, keepdim=True).expand(-1, len(blank))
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
    grouped = config.grouping == "fixed" and channels is not None
    return SlotDiffusion(
        GroupedEncoder(channels or 0, config.slot_hidden, registers.shape[1])
        if grouped
        else _slot_encoder(config, channels, registers.shape[1]),
        registers[:0] if config.registers == "none" else registers,
        denoiser,
        learn_registers=config.registers == "learned",
        blank_tokens=config.blank_tokens * (config.registers == "none"),
    )


def _slot_encoder(config: CODAConfig, channels: int | None, out_width: int) -> SlotEncoder:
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
    encoder = SlotEncoder(channels, layer, out_width, stem)
    if config.clustering_start:
        encoder.start_as_clustering()
    return encoder


def new_model(config: CODAConfig, cache: FeatureCache, registers: Tensor) -> SlotDiffusion:
    """The encoder and registers that a run with these settings starts from."""
    if cache.backbone is not None:
        cache.backbone.grid(config.image_size, config.image_size)
    with seeded(config.seed):
        return build_model(config, cache.backbone.width if cache.backbone else None, registers)
