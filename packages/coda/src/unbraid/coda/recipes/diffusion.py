"""Slots that condition a frozen diffusion model: how they are built and trained."""

from torch import Tensor

from unbraid.coda.config import CODAConfig
from unbraid.coda.data import CachedPairs
from unbraid.coda.layers import Denoiser, SlotDiffusion, SlotEncoder
from unbraid.coda.layers._grouped import GroupedEncoder
from unbraid.coda.layers._slots import ForegroundStem
from unbraid.coda.losses import ContrastiveAlignment
from unbraid.coda.pretrained.pipeline import Decoder
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.components import Prior
from unbraid.shared.encoders.layers import SlotAttention
from unbraid.shared.training import Run, fit_samples, seeded

_PHOTOS_FOR_PRIOR = 32  # enough for the leading components of a backbone's features


class Objective(ContrastiveAlignment):
    """The `ContrastiveAlignment` that `train` minimises.

    Args:
        model: From `build_model`, with its denoiser.
        config: The settings.
    """

    def __init__(self, model: SlotDiffusion, config: CODAConfig) -> None:
        super().__init__(
            model,
            (config.num_slots, config.slot_width),
            weight=config.contrastive_weight,
            warmup=config.contrastive_warmup,
            swap_rate=config.swap_rate,
            drop_rate=config.drop_rate,
            timestep_power=config.timestep_power,
        )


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


def fit(
    model: SlotDiffusion,
    config: CODAConfig,
    run: Run,
    cache: FeatureCache,
    decoder: Decoder,
    used: ImageSet,
    held_out: ImageSet,
) -> None:
    """Train on `used`, and validate on `held_out`."""
    pairs = CachedPairs(used, (False, True) if config.flip else (False,), config, cache, decoder)
    held = CachedPairs(held_out, (False,), config, cache, decoder)

    def initialise() -> None:
        if isinstance(model.encoder, GroupedEncoder) and cache.backbone and config.init is None:
            sample = pairs.batch(evenly_spaced(len(pairs), _PHOTOS_FOR_PRIOR)).inputs
            prior = Prior.shipped(cache.backbone.fingerprint)
            model.encoder.use(prior or Prior.fit(sample, sample.shape[1] - 1))

    if config.gradient_checkpointing:
        decoder.denoiser.unet.enable_gradient_checkpointing()
    rehearse = config.contrastive_warmup if config.contrastive_weight else None
    objective = Objective(model, config)
    fit_samples(objective, config, run, pairs, held, initialise=initialise, rehearse=rehearse)
