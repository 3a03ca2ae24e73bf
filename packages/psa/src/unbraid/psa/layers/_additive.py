"""Additive decoders (Lachapelle et al. 2023), their non-additive twin, and an autoencoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unbraid.psa.layers._networks import Shape, decoder_network, encoder_network

_EXAMPLES = 64  # latents that are kept, to know each one's range


class AdditiveDecoder(nn.Module):
    """f(z) = Σ_b f_b(z_b): a plain sum of one network per block, with no masks.

    Lachapelle et al. (2023), https://arxiv.org/abs/2307.02598.

    Args:
        blocks: The size of each block of latents.
        shape: `(C, H, W)` of a picture.
        hidden: Hidden units for each block.
        depth: Hidden layers. With fewer than five, it seldom draws unseen combinations.
        conv: End with convolutions, from a grid of at most 16 cells a side.

    Examples:
        >>> AdditiveDecoder((2, 2), (3, 16, 16), hidden=32, depth=2)(torch.randn(5, 4)).shape
        torch.Size([5, 3, 16, 16])
    """

    def __init__(
        self, blocks: Sequence[int], shape: Shape, *, hidden: int, depth: int, conv: bool = False
    ) -> None:
        super().__init__()
        self.blocks = tuple(blocks)
        self.shape = shape
        self.parts = nn.ModuleList(
            decoder_network(size, hidden, depth, shape, conv) for size in blocks
        )

    def terms(self, z: Tensor) -> list[Tensor]:
        """Each f_b(z_b). They are only defined up to constants that cancel.

        Args:
            z: Latents, `(B, Σ blocks)`.

        Returns:
            One `(B, C, H, W)` for each block.
        """
        pairs = zip(self.parts, z.split(self.blocks, -1), strict=True)
        return [part(block).unflatten(-1, self.shape) for part, block in pairs]

    def forward(self, z: Tensor) -> Tensor:
        """Draw pictures from latents.

        Args:
            z: Latents, `(B, Σ blocks)`.

        Returns:
            `(B, C, H, W)`.
        """
        first, *others = self.terms(z)
        return sum(others, first)


class JointDecoder(nn.Module):
    """The non-additive twin, f(z) = MLP(z), which has as many hidden units in all.

    Lachapelle et al. (2023), https://arxiv.org/abs/2307.02598.

    Args:
        blocks: The size of each block of latents.
        shape: `(C, H, W)` of a picture.
        hidden: Hidden units for each block.
        depth: Hidden layers. With fewer than five, it seldom draws unseen combinations.
        conv: End with convolutions, from a grid of at most 16 cells a side.

    Examples:
        >>> JointDecoder((2, 2), (3, 16, 16), hidden=32, depth=2)(torch.randn(5, 4)).shape
        torch.Size([5, 3, 16, 16])
    """

    def __init__(
        self, blocks: Sequence[int], shape: Shape, *, hidden: int, depth: int, conv: bool = False
    ) -> None:
        super().__init__()
        self.blocks = tuple(blocks)
        self.shape = shape
        self.whole = decoder_network(sum(blocks), len(blocks) * hidden, depth, shape, conv)

    def forward(self, z: Tensor) -> Tensor:
        """Draw pictures from latents.

        Args:
            z: Latents, `(B, Σ blocks)`.

        Returns:
            `(B, C, H, W)`.
        """
        pictures: Tensor = self.whole(z).unflatten(-1, self.shape)
        return pictures


class BlockAutoencoder(nn.Module):
    """x̂ = f(z), for the standardised z = g(blur(x)). Images are `(B, C, H, W)` in 0..1.

    Call `adapt` once before training. `examples` holds the latents of some training images.

    Lachapelle et al. (2023), https://arxiv.org/abs/2307.02598.

    Args:
        decoder: It sets the blocks and the shape.
        hidden: Hidden units of the encoder.
        depth: Its hidden layers.
        blur: The deviation of the blur on its input, as a share of the side. 0 is none.
        conv: Start the encoder with convolutions.

    Examples:
        >>> decoder = AdditiveDecoder((2, 2), (3, 16, 16), hidden=32, depth=2)
        >>> BlockAutoencoder(decoder, hidden=32).encode(torch.rand(5, 3, 16, 16)).shape
        torch.Size([5, 4])
    """

    adapts = True
    mean: Tensor
    spread: Tensor
    examples: Tensor

    def __init__(
        self,
        decoder: AdditiveDecoder | JointDecoder,
        *,
        hidden: int,
        depth: int = 2,
        blur: float = 0.08,
        conv: bool = False,
    ) -> None:
        super().__init__()
        self.decoder = decoder
        self.blocks = decoder.blocks
        size = sum(decoder.blocks)
        self.blur = blur
        self.encoder = encoder_network(decoder.shape, hidden, depth, size, conv)
        self.standardise = nn.BatchNorm1d(size, affine=False, momentum=0.02)
        self.register_buffer("mean", torch.zeros(decoder.shape))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("examples", torch.zeros(_EXAMPLES, size))

    @torch.no_grad()
    def adapt(self, images: Tensor) -> None:
        """Take the mean image, and the spread around it, from a sample.

        Args:
            images: `(B, C, H, W)` in 0..1.
        """
        self.mean.copy_(images.mean(0))
        self.spread.copy_((images - self.mean).square().mean().sqrt().clamp_min(1e-3))

    @torch.no_grad()
    def remember(self, z: Tensor) -> None:
        """Keep the latents of the newest training images as `examples`.

        Args:
            z: Latents, `(B, Σ blocks)`.
        """
        self.examples.copy_(torch.cat([z, self.examples])[:_EXAMPLES])

    def encode(self, images: Tensor) -> Tensor:
        """Find the standardised latents.

        Args:
            images: `(B, C, H, W)` in 0..1.

        Returns:
            z, `(B, Σ blocks)`.
        """
        seen = (images - self.mean) / self.spread
        seen = blurred(seen, self.blur) if self.blur else seen
        z: Tensor = self.standardise(self.encoder(seen.flatten(1)).to(images.dtype))
        return z

    def decode(self, z: Tensor) -> Tensor:
        """Draw pictures from latents.

        Args:
            z: Latents, `(B, Σ blocks)`.

        Returns:
            `(B, C, H, W)`.
        """
        return torch.addcmul(self.mean, self.decoder(z), self.spread)

    def forward(self, images: Tensor) -> Tensor:
        """Encode, then decode.

        Args:
            images: `(B, C, H, W)` in 0..1.

        Returns:
            The same shape.
        """
        return self.decode(self.encode(images))


def blurred(images: Tensor, width: float) -> Tensor:
    """Blur `(B, C, H, W)` with a Gaussian whose deviation is `width` times the side."""
    rows = _blur_matrix(images.shape[2], width, images.device).to(images.dtype)
    columns = _blur_matrix(images.shape[3], width, images.device).to(images.dtype)
    return ((images @ columns.T).mT.contiguous() @ rows.T).mT  # two products, not one per channel


def _blur_matrix(size: int, width: float, device: torch.device) -> Tensor:
    """`(size, size)`: each row has the weights of one blurred pixel, and sums to one."""
    positions = torch.arange(size, device=device) / size
    distances = (positions[:, None] - positions) / width
    return (-distances.square() / 2).softmax(1)
