"""Building and training the autoencoder of slots."""

from functools import partial

from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import (
    BroadcastDecoder,
    MlpDecoder,
    NoADecoder,
    PlainSlotAttention,
    ProbabilisticSlotAttention,
    SlotAutoencoder,
    TransformerDecoder,
)
from unbraid.psa.layers._networks import Shape
from unbraid.psa.layers._sprites import Glimpse, SpriteDecoder
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.recipes.base import cached_inputs, start_from_data
from unbraid.psa.tokens import AffinityTokens, ConvTokens, MlpTokens, Standardise
from unbraid.shared.data import ImageSet
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.losses import Losses
from unbraid.shared.processes import normal_like
from unbraid.shared.training import RecipeObjective, Run, fit_samples


class Objective(RecipeObjective):
    """From a batch to the losses that `train` minimises, for the model of any recipe.

    Args:
        model: From `build_model`.
        config: The settings.
    """

    def __init__(self, model: SlotAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, batch: Tensor, step: int = 0) -> Losses:
        """Reconstruct a batch.

        Args:
            batch: Pixels in 0..1 or frozen features, `(B, C, H, W)`. The paste encoder takes a
                pair: those, and each label's share of each cell, `(B, H W, L)`.
            step: The optimiser step, from 0.

        Returns:
            The scalar loss, and its named terms.
        """
        output = self.model(batch, prune=self.config.prune, merge=self.config.merge)
        losses = reconstruction_losses(output)
        if not isinstance(decoder := self.model.decoder, SpriteDecoder):
            return losses
        slots, var = (part[..., : decoder.width] for part in output.encoded.mixture[:2])
        if self.model.sample and self.training:
            slots = slots + var.sqrt() * normal_like(slots)
        guided = reconstruction_losses(output._replace(decoded=decoder.guide(slots, output.keep)))
        return Losses(losses.total + guided.total, {**losses.terms, "guide": guided.total})


def build_model(config: PSAConfig, shape: Shape, cache: FeatureCache) -> SlotAutoencoder:
    """A new model for inputs of `shape`."""
    standardise = Standardise(shape[0], len(config.features)) if config.backbone else None
    return SlotAutoencoder(
        _encoder(config, shape[0]),
        new_layer(config),
        new_decoder(config, shape),
        num_slots=config.num_slots,
        standardise=standardise,
        sample=config.sample_slots,
        glimpse=Glimpse(config.decoder_width) if config.decoder == "sprite" else None,
    )


def fit(
    model: SlotAutoencoder,
    config: PSAConfig,
    run: Run,
    cache: FeatureCache,
    used: ImageSet,
    held_out: ImageSet,
) -> None:
    """Train on `used`, and validate on `held_out`."""
    inputs, held = cached_inputs(config, cache, used, held_out)
    start = partial(start_from_data, model, inputs, config.seed)
    fit_samples(Objective(model, config), config, run, inputs, held, initialise=start)


def _encoder(config: PSAConfig, channels: int) -> nn.Module:
    if config.backbone is None:
        return ConvTokens(
            channels,
            config.slot_width,
            hidden=config.encoder_width,
            strides=config.encoder_strides,
            kernel=config.encoder_kernel,
        )
    if config.feature_encoder == "affinity":
        return AffinityTokens(channels, config.slot_width)
    return MlpTokens(channels, config.slot_width)


def new_layer(config: PSAConfig) -> ProbabilisticSlotAttention | PlainSlotAttention:
    if config.variant == "sa":
        return PlainSlotAttention(config.slot_width, iterations=config.iterations)
    return ProbabilisticSlotAttention(
        config.slot_width,
        iterations=config.iterations,
        project=config.variant == "psa-proj",
        projection_rate=config.projection_rate,
        start=config.start,
        refine=config.refine,
        var_floor=config.var_floor,
    )


def new_decoder(config: PSAConfig, shape: tuple[int, int, int]) -> nn.Module:
    width, hidden, depth = config.slot_width, config.decoder_width, config.decoder_depth
    patch = config.patch_size if config.backbone is None else 1
    match config.decoder:
        case "broadcast":
            kernel, ups = config.decoder_kernel, config.decoder_upsamplings
            return BroadcastDecoder(
                width, shape, hidden=hidden, depth=depth, kernel=kernel, upsamplings=ups
            )
        case "noa":
            return NoADecoder(width, config.num_slots, shape, hidden=hidden)
        case "mlp":
            return MlpDecoder(width, shape, hidden=hidden, depth=depth, patch=patch)
        case "sprite":
            guide = MlpDecoder(width, shape, hidden=hidden, depth=depth, patch=patch)
            return SpriteDecoder(width, shape, hidden=hidden, guide=guide)
        case _:
            heads = config.decoder_heads
            return TransformerDecoder(
                width, shape, hidden=hidden, depth=depth, heads=heads, patch=patch
            )
