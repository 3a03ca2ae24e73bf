"""The autoencoder: an encoder to tokens, a layer that groups them into slots, and a decoder."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from unbraid.psa.layers._attention import PlainSlotAttention, ProbabilisticSlotAttention
from unbraid.psa.layers._decoders import Decoded
from unbraid.psa.layers._mixture import Mixture, merge_overlapping, surviving_slots
from unbraid.psa.layers._sprites import Glimpse
from unbraid.psa.tokens import AffinityTokens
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


class Standardiser(Protocol):
    """A module that rescales the input, by statistics that it takes from a sample."""

    def adapt(self, features: Tensor, /) -> None:
        """Take the statistics."""

    def __call__(self, features: Tensor, /) -> Tensor: ...


class SlotAutoencoder(nn.Module):
    """Reconstructs `(B, C, H, W)` pixels or frozen features through `num_slots` slots.

        x̂ = decoder(layer(encoder(x)))

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        encoder: Maps the input to tokens on a grid, `(B, h, w, D)`.
        layer: Groups the tokens.
        decoder: From slots to the input.
        num_slots: K, when no noise is given.
        standardise: A module that is applied to the input first, and has an `adapt` of its own.
        sample: In training, decode a draw from each slot's Gaussian instead of its mean.
        glimpse: Adds each slot's frame and outline to it, for the sprite decoder.

    Examples:
        >>> from unbraid.psa.layers import ConvTokens, MlpDecoder
        >>> tokens = ConvTokens(3, 8, hidden=8, strides=(1,), kernel=3)
        >>> decoder = MlpDecoder(8, (3, 16, 16), hidden=8, depth=2, patch=4)
        >>> model = SlotAutoencoder(tokens, ProbabilisticSlotAttention(8), decoder, num_slots=5)
        >>> model.encode(torch.rand(2, 3, 16, 16)).masks.shape
        torch.Size([2, 5, 16, 16])
    """

    def __init__(
        self,
        encoder: nn.Module,
        layer: ProbabilisticSlotAttention | PlainSlotAttention,
        decoder: nn.Module,
        *,
        num_slots: int,
        standardise: Standardiser | None = None,
        sample: bool = False,
        glimpse: Glimpse | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.layer = layer
        self.decoder = decoder
        self.num_slots = num_slots
        self.standardise = standardise
        self.sample = sample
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
        return inputs if self.standardise is None else self.standardise(inputs)

    def _encode(
        self, target: Tensor, noise: Tensor | None, merge: float | None, beta: float = 1.0
    ) -> Encoded:
        if noise is None:
            noise = normal_like(target.new_empty(len(target), self.num_slots, self.layer.width))
        tokens = self.encoder(target)
        mixture: Mixture
        if isinstance(self.layer, ProbabilisticSlotAttention):
            mixture = self.layer(tokens.flatten(1, 2), noise, beta=beta)
        else:
            mixture = self.layer(tokens.flatten(1, 2), noise)
        if merge is not None:
            mixture = merge_overlapping(mixture, merge)
        masks = mixture.attention.mT.unflatten(2, tokens.shape[1:3])
        if self.glimpse is not None:
            mixture = self.glimpse(mixture, masks)
        return Encoded(mixture, masks)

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
        beta: float = 1.0,
    ) -> Output:
        """Encode, then decode.

        Args:
            inputs: Pixels in 0..1 or frozen features, `(B, C, H, W)`.
            noise: Standard normal, `(B, K, D)`. By default it is drawn here.
            prune: Decode only the slots whose π is above this.
            merge: Pool slots whose Gaussians lie within this many deviations.
            beta: Anneals PSA's E-step; see `annealed_beta`. Plain slot attention has none.

        Returns:
            The slots, their reconstruction `(B, C, H, W)`, and its target.
        """
        target = self._target(inputs)
        encoded = self._encode(target, noise, merge, beta)
        slots = encoded.mixture.mean
        if self.sample and self.training:
            slots = slots + encoded.mixture.var.sqrt() * normal_like(slots)
        keep = surviving_slots(encoded.mixture.weight, prune, merge)
        return Output(encoded, self.decoder(slots, keep, target), target, keep)
