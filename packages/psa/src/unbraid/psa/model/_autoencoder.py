"""The autoencoder: an encoder to tokens, a layer that groups them into slots, and a decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import (
    Mixture,
    PlainSlotAttention,
    ProbabilisticSlotAttention,
    merge_overlapping,
)
from unbraid.psa.model._decoders import (
    BroadcastDecoder,
    Decoded,
    MlpDecoder,
    NoADecoder,
    TransformerDecoder,
)
from unbraid.psa.model._paste import Components, PasteTokens
from unbraid.psa.model._sprites import Glimpse, SpriteDecoder
from unbraid.psa.tokens import AffinityTokens, ConvTokens, MlpTokens, Standardise
from unbraid.shared.errors import InputError
from unbraid.shared.processes import normal_like


class Encoded(NamedTuple):
    """An image's slots, and their attention as masks `(B, K, h, w)`."""

    mixture: Mixture
    masks: Tensor


class Output(NamedTuple):
    """One pass through the autoencoder."""

    encoded: Encoded
    decoded: Decoded
    target: Tensor
    """What `decoded.reconstruction` should equal: the pixels, or the standardised features."""
    keep: Tensor | None
    """`(B, K)`: the slots that were decoded, or None for all."""


def surviving_slots(
    weight: Tensor, threshold: float | None, merge: float | None = None
) -> Tensor | None:
    """Which slots survive pruning. An image's heaviest always does.

    Args:
        weight: π, `(B, K)`.
        threshold: What π must exceed.
        merge: After a merge, the threshold is at least 0.

    Returns:
        `(B, K)`; or without either, None for all.
    """
    if threshold is None and merge is None:
        return None
    return (weight > (threshold or 0)) | (weight == weight.amax(-1, keepdim=True))


class SlotAutoencoder(nn.Module):
    """Reconstructs `(B, C, H, W)` pixels or frozen features through `num_slots` slots.

    Args:
        encoder: Maps the input to tokens on a grid, `(B, h, w, D)`.
        layer: Groups the tokens.
        decoder: One of `unbraid.psa.decoders`.
        num_slots: K, when no noise is given.
        standardise: Applied to the input first.
        sample: In training, decode a draw from each slot's Gaussian instead of its mean.
        glimpse: Adds each slot's frame and outline to it, for the sprite decoder.
    """

    def __init__(
        self,
        encoder: nn.Module,
        layer: ProbabilisticSlotAttention | PlainSlotAttention,
        decoder: nn.Module,
        *,
        num_slots: int,
        standardise: Standardise | Components | None = None,
        sample: bool = False,
        glimpse: Glimpse | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.layer, self.decoder = encoder, layer, decoder
        self.num_slots, self.standardise, self.sample = num_slots, standardise, sample
        self.glimpse = glimpse

    @property
    def adapts(self) -> bool:
        """Whether `adapt` has anything to set."""
        return self.standardise is not None

    @torch.no_grad()
    def adapt(self, inputs: Tensor) -> None:
        """Set what has a closed form from a sample of the training inputs, before any step.

        Args:
            inputs: Pixels in 0..1 or frozen features, `(B, C, H, W)`.
        """
        if self.standardise is not None:
            self.standardise.adapt(inputs)
        if isinstance(self.encoder, AffinityTokens):
            self.encoder.adapt(self._target(inputs))

    def _target(self, inputs: Tensor) -> Tensor:
        target: Tensor = inputs if self.standardise is None else self.standardise(inputs)
        return target

    def _encode(self, target: Tensor, noise: Tensor | None, merge: float | None) -> Encoded:
        if noise is None:
            noise = normal_like(target.new_empty(len(target), self.num_slots, self.layer.width))
        tokens = self.encoder(target)
        mixture: Mixture = self.layer(tokens.flatten(1, 2), noise)
        if merge is not None:
            mixture = merge_overlapping(mixture, merge)
        masks = mixture.attention.mT.unflatten(2, tokens.shape[1:3])
        return Encoded(mixture if self.glimpse is None else self.glimpse(mixture, masks), masks)

    def encode(
        self, inputs: Tensor, noise: Tensor | None = None, merge: float | None = None
    ) -> Encoded:
        """Find the slots.

        Args:
            inputs: Pixels in 0..1 or frozen features, `(B, C, H, W)`.
            noise: Standard normal, `(B, K, D)`. By default it is drawn here.
            merge: Pool slots whose Gaussians lie within this many deviations.

        Returns:
            The `mixture`, and its attention as `masks` `(B, K, h, w)`.
        """
        return self._encode(self._target(inputs), noise, merge)

    def forward(
        self,
        inputs: Tensor,
        noise: Tensor | None = None,
        prune: float | None = None,
        merge: float | None = None,
    ) -> Output:
        """Encode, then decode.

        Args:
            inputs: Pixels in 0..1 or frozen features, `(B, C, H, W)`.
            noise: Standard normal, `(B, K, D)`. By default it is drawn here.
            prune: Decode only the slots whose π is above this.
            merge: Pool slots whose Gaussians lie within this many deviations.

        Returns:
            The slots, their reconstruction `(B, C, H, W)`, and its target.
        """
        target = self._target(inputs)
        encoded = self._encode(target, noise, merge)
        slots = encoded.mixture.mean
        if self.sample and self.training:
            slots = slots + encoded.mixture.var.sqrt() * normal_like(slots)
        keep = surviving_slots(encoded.mixture.weight, prune, merge)
        return Output(encoded, self.decoder(slots, keep, target), target, keep)


def build_model(config: PSAConfig, shape: tuple[int, int, int] | None = None) -> SlotAutoencoder:
    """Make a new autoencoder of slots.

    Args:
        config: The settings.
        shape: `(C, H, W)` of the inputs. By default, that of images of `config.image_size`.

    Returns:
        The model, with random weights.
    """
    config.check()
    shape = shape or (3, config.image_size, config.image_size)
    standardise: Standardise | Components | None = None
    if config.pastes:
        standardise = Components(shape[0])
        shape = (standardise.channels, *shape[1:])
    elif config.backbone is not None:
        standardise = Standardise(shape[0], len(config.features))
    return SlotAutoencoder(
        _encoder(config, shape[0]),
        _layer(config),
        _decoder(config, shape),
        num_slots=config.num_slots,
        standardise=standardise,
        sample=config.sample_slots,
        glimpse=Glimpse(config.decoder_width) if config.decoder == "sprite" else None,
    )


def _encoder(config: PSAConfig, channels: int) -> nn.Module:
    if config.backbone is None:
        return ConvTokens(
            channels,
            config.slot_width,
            hidden=config.encoder_width,
            strides=config.encoder_strides,
            kernel=config.encoder_kernel,
        )
    if config.pastes:
        return PasteTokens(config.slot_width)
    if config.feature_encoder == "affinity":
        return AffinityTokens(channels, config.slot_width)
    return MlpTokens(channels, config.slot_width)


def _layer(config: PSAConfig) -> ProbabilisticSlotAttention | PlainSlotAttention:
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


def _decoder(config: PSAConfig, shape: tuple[int, int, int]) -> nn.Module:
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
        case "transformer":
            heads = config.decoder_heads
            return TransformerDecoder(
                width, shape, hidden=hidden, depth=depth, heads=heads, patch=patch
            )
    raise InputError(f"--decoder {config.decoder} has blocks, not slots. Use a BlockAutoencoder.")
