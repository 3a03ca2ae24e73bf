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
    annealed_beta,
)
from unbraid.psa.layers._autoencoder import Output
from unbraid.psa.layers._networks import Shape
from unbraid.psa.layers._sprites import Glimpse, SpriteDecoder
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.recipes.base import Parts, TrainingData, new_model, start_from_data
from unbraid.psa.recipes.slots._inference import load
from unbraid.psa.tokens import AffinityTokens, ConvTokens, MlpTokens, Standardise
from unbraid.shared.losses import Losses
from unbraid.shared.processes import normal_like
from unbraid.shared.training import Run, fit_samples

_MOST_ANNEALED = 0.7  # of the steps; the rest train the exact E-step that inference takes


class Objective(nn.Module):
    """The squared error of the reconstruction; with the sprite decoder, that of its guide too."""

    def __init__(self, model: SlotAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def forward(self, batch: Tensor, step: int = 0) -> Losses:
        """Reconstruct pixels or frozen features `(B, C, H, W)`. Only training is annealed."""
        config = self.config
        beta = training_beta(config, step) if self.training else 1.0
        output = self.model(batch, prune=config.prune, merge=config.merge, beta=beta)
        losses = reconstruction_losses(output)
        if not isinstance(self.model.decoder, SpriteDecoder):
            return losses
        guide_error = self._guide_error(self.model.decoder, output)
        return Losses(losses.total + guide_error, {**losses.terms, "guide": guide_error})

    def _guide_error(self, decoder: SpriteDecoder, output: Output) -> Tensor:
        """The error of the guide, which sees the slots without their frames and outlines."""
        mixture = output.encoded.mixture
        slots = mixture.mean[..., : decoder.width]
        if self.model.sample and self.training:
            slots = slots + mixture.var[..., : decoder.width].sqrt() * normal_like(slots)
        guided = output._replace(decoded=decoder.guide(slots, output.keep))
        return reconstruction_losses(guided).total


def training_beta(config: PSAConfig, step: int) -> float:
    """The β of the E-step at an optimiser step."""
    last_step = min(config.anneal_steps, _MOST_ANNEALED * config.steps)
    return annealed_beta(step / last_step, config.slot_width) if last_step else 1.0


def build_model(config: PSAConfig, parts: Parts) -> SlotAutoencoder:
    """A new autoencoder of slots."""
    shape = parts.input_shape(config)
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


def fit(run: Run, config: PSAConfig, data: TrainingData) -> None:
    """Train, and then keep the slots of some training images for `sample`."""
    model = new_model(config, data.parts.cache)
    inputs, held_out = data.inputs(config)
    start = partial(start_from_data, model, inputs, config.seed)
    fit_samples(Objective(model, config), config, run, inputs, held_out, initialise=start)
    load(run, config, data.parts).keep_statistics(data.used)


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
    """The layer that `config` describes."""
    if config.variant == "sa":
        return PlainSlotAttention(config.slot_width, config.num_slots, iterations=config.iterations)
    return ProbabilisticSlotAttention(
        config.slot_width,
        config.num_slots,
        iterations=config.iterations,
        project=config.variant == "psa-proj",
        tie=config.tie,
        projection_rate=config.projection_rate,
        start=config.start,
        refine=config.refine,
        var_floor=config.var_floor,
    )


def new_decoder(config: PSAConfig, shape: Shape) -> nn.Module:
    """The decoder that `config` describes, for targets of `shape`."""
    width = config.slot_width
    hidden = config.decoder_width
    depth = config.decoder_depth
    patch = config.patch_size if config.backbone is None else 1
    match config.decoder:
        case "broadcast":
            return BroadcastDecoder(
                width,
                shape,
                hidden=hidden,
                depth=depth,
                kernel=config.decoder_kernel,
                upsamplings=config.decoder_upsamplings,
            )
        case "noa":
            return NoADecoder(width, config.num_slots, shape, hidden=hidden)
        case "mlp":
            return MlpDecoder(width, shape, hidden=hidden, depth=depth, patch=patch)
        case "sprite":
            guide = MlpDecoder(width, shape, hidden=hidden, depth=depth, patch=patch)
            return SpriteDecoder(width, shape, hidden=hidden, guide=guide)
        case _:
            return TransformerDecoder(
                width, shape, hidden=hidden, depth=depth, heads=config.decoder_heads, patch=patch
            )
