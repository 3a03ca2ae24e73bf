"""The slot encoder and the registers that a config describes."""

from torch import Tensor

from unbraid.coda.config import CODAConfig
from unbraid.coda.layers import Denoiser, SlotDiffusion, SlotEncoder
from unbraid.coda.layers._grouped import GroupedEncoder
from unbraid.coda.layers._slots import ForegroundStem
from unbraid.shared.encoders.layers import SlotAttention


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
    out_width = registers.shape[1]
    encoder: GroupedEncoder | SlotEncoder
    if config.grouping == "fixed" and channels is not None:
        encoder = GroupedEncoder(channels, config.slot_hidden, out_width)
    else:
        encoder = _slot_encoder(config, channels, out_width)
    if config.registers == "none":
        return SlotDiffusion(encoder, registers[:0], denoiser, blank_tokens=config.blank_tokens)
    learn_registers = config.registers == "learned"
    return SlotDiffusion(encoder, registers, denoiser, learn_registers=learn_registers)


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
