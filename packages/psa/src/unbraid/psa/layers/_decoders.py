"""Decoders from slots back to an image, or to its grid of frozen features.

Each is called as `decoder(slots, keep, target)`, with `slots` `(B, K, D)`, `keep` `(B, K)` marking
the slots that survive pruning (or None for all), and the `target` `(B, C, H, W)`, which only the
autoregressive decoder reads.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.layers._networks import Shape
from unbraid.shared.encoders.layers import at_least_float32, grid_positions
from unbraid.shared.errors import InputError

# A layer's output of this many values for each thread stays in a processor's last cache.
_VALUES_PER_THREAD = 2**20


class Decoded(NamedTuple):
    """A reconstruction, with each slot's part in it where the decoder has such a thing."""

    reconstruction: Tensor
    """`(B, C, H, W)`."""
    masks: Tensor | None
    """`(B, K, h, w)`, summing to one over the slots."""
    layers: Tensor | None
    """What each slot paints, `(B, K, C, H, W)`."""


class MaskedDecoder(nn.Module, ABC):
    """Decodes each slot alone, and blends the results under softmax masks."""

    @abstractmethod
    def _paint(self, slots: Tensor) -> Tensor:
        """From `(M, D)` to `(M, channels + 1, H, W)`; the last channel is the mask's logit."""

    def forward(
        self, slots: Tensor, keep: Tensor | None = None, target: Tensor | None = None
    ) -> Decoded:
        """Decode the `slots` `(B, K, D)` that `keep` `(B, K)` marks, or else all."""
        if keep is None or masks_instead_of_skipping(self, slots):
            painted = self._paint(slots.flatten(0, 1)).unflatten(0, slots.shape[:2])
            if keep is not None:
                painted = painted.clone()
                painted[:, :, -1].masked_fill_(~keep[..., None, None], -torch.inf)
        else:
            kept = self._paint(slots[keep])
            painted = kept.new_zeros(*keep.shape, *kept.shape[1:])
            painted[:, :, -1] = -torch.inf
            painted[keep] = kept
        return self._blend(painted)

    def _blend(self, painted: Tensor) -> Decoded:
        layers, logits = at_least_float32(painted).contiguous().split([painted.shape[2] - 1, 1], 2)
        masks = logits.softmax(1)
        return Decoded((masks * layers).sum(1), masks[:, :, 0], layers)


class BroadcastDecoder(MaskedDecoder):
    """The spatial broadcast decoder: a slot is tiled over a grid, given positions, and convolved.

        x̂ = Σ_k softmax_k(m(s_k)) f(s_k)

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        width: D, of the slots `(B, K, D)`.
        shape: `(C, H, W)` of the result.
        hidden: Channels of each layer.
        depth: How many layers there are.
        kernel: Their odd kernel size.
        upsamplings: How many of the first layers double the grid.

    Examples:
        >>> decoder = BroadcastDecoder(8, (3, 16, 16), hidden=8, depth=2, kernel=3, upsamplings=1)
        >>> decoder(torch.randn(2, 5, 8)).reconstruction.shape
        torch.Size([2, 3, 16, 16])
    """

    positions: Tensor

    def __init__(
        self, width: int, shape: Shape, *, hidden: int, depth: int, kernel: int, upsamplings: int
    ) -> None:
        super().__init__()
        self.grid = grid_of(shape, 2**upsamplings, "--decoder-upsamplings")
        self.register_buffer("positions", grid_positions(self.grid), persistent=False)
        self.embed = nn.Linear(width, hidden)
        self.place = nn.Linear(2, hidden)
        nn.init.normal_(self.place.weight, std=1.5)
        self.layers = nn.Sequential(nn.LeakyReLU(inplace=True))
        for i in range(depth):
            layer = (
                _upsampling(hidden, hidden, kernel)
                if i < upsamplings
                else nn.Conv2d(hidden, hidden, kernel, padding=kernel // 2)
            )
            self.layers.extend([layer, nn.LeakyReLU(inplace=True)])
        self.layers.append(nn.Conv2d(hidden, shape[0] + 1, 1))
        self._values_per_slot = hidden * shape[1] * shape[2]

    def _paint(self, slots: Tensor) -> Tensor:
        if not slots.is_cpu or torch.compiler.is_compiling():
            return self._convolve(slots)
        values = _VALUES_PER_THREAD * torch.get_num_threads()
        parts = slots.split(max(values // self._values_per_slot, 1))
        return torch.cat([self._convolve(part) for part in parts])

    def _convolve(self, slots: Tensor) -> Tensor:
        tiled = self.embed(slots)[:, None] + self.place(self.positions)
        painted: Tensor = self.layers(tiled.unflatten(1, self.grid).permute(0, 3, 1, 2))
        return painted


class MlpDecoder(MaskedDecoder):
    """As in DINOSAUR: one MLP of a slot plus a learned position, per `patch` of the target.

    With `patch=1`, as for features, the last linear map comes after the
    blend, which gives the same result for a K-th of the work, and `layers` is None.

        x̂[n] = Σ_k softmax_k(m(s_k + p[n])) f(s_k + p[n])

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        width: D, of the slots `(B, K, D)`.
        shape: `(C, H, W)` of the result.
        hidden: Units of each layer.
        depth: How many layers there are.
        patch: Pixels a side that are predicted at once.

    Examples:
        >>> decoder = MlpDecoder(8, (3, 16, 16), hidden=8, depth=2, patch=4)
        >>> decoder(torch.randn(2, 5, 8)).reconstruction.shape
        torch.Size([2, 3, 16, 16])
    """

    def __init__(self, width: int, shape: Shape, *, hidden: int, depth: int, patch: int) -> None:
        super().__init__()
        self.patch = patch
        self.grid = grid_of(shape, patch, "--patch-size")
        self.embed = nn.Linear(width, hidden)
        self.place = nn.Parameter(grid_positions(self.grid) @ torch.randn(2, hidden))
        self.layers = nn.Sequential(nn.LeakyReLU(inplace=True))
        for _ in range(depth - 1):
            self.layers.extend([nn.Linear(hidden, hidden), nn.LeakyReLU(inplace=True)])
        self.content = nn.Linear(hidden, shape[0] * patch**2)
        self.logit = nn.Linear(hidden, patch**2)

    def _paint(self, slots: Tensor) -> Tensor:
        embedded = self.embed(slots)
        hidden = self.layers(embedded[:, None] + self.place.to(embedded.dtype))
        content = hidden if self.patch == 1 else self.content(hidden)
        return patches_to_image(torch.cat([content, self.logit(hidden)], -1), self.grid, self.patch)

    def _blend(self, painted: Tensor) -> Decoded:
        if self.patch > 1:
            return super()._blend(painted)
        hidden, logits = painted.movedim(2, -1).split([painted.shape[2] - 1, 1], -1)
        masks = at_least_float32(logits).softmax(1)
        mixed = (masks.to(hidden.dtype) * hidden).sum(1)
        return Decoded(self.content(mixed).movedim(-1, 1), masks[..., 0], None)


class NoADecoder(nn.Module):
    """The non-additive decoder: the concatenated slots go through four transposed convolutions.

        x̂ = f([s_1, ..., s_K])

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        width: D, of the slots `(B, K, D)`.
        num_slots: K.
        shape: `(C, H, W)` of the result, whose sides are multiples of 16.
        hidden: Channels of each layer.

    Examples:
        >>> decoder = NoADecoder(8, 5, (3, 16, 16), hidden=8)
        >>> decoder(torch.randn(2, 5, 8)).reconstruction.shape
        torch.Size([2, 3, 16, 16])
    """

    def __init__(self, width: int, num_slots: int, shape: Shape, *, hidden: int) -> None:
        super().__init__()
        grid = grid_of(shape, 16, "--decoder noa")
        self.layers = nn.Sequential(
            nn.Linear(num_slots * width, hidden * grid[0] * grid[1]),
            nn.Unflatten(1, (hidden, *grid)),
        )
        for channels in (hidden, hidden, hidden, shape[0]):
            layer = _upsampling(hidden, channels, 5)
            # A pixel gets a quarter of the taps. With torch's own start, biases drown the slots.
            nn.init.normal_(layer.weight, std=(8 / (25 * hidden)) ** 0.5)
            self.layers.extend([nn.LeakyReLU(), layer])
        with torch.no_grad():
            layer.weight.mul_(0.1)

    def forward(
        self, slots: Tensor, keep: Tensor | None = None, target: Tensor | None = None
    ) -> Decoded:
        """Decode; this decoder has no masks, and no work that belongs to one slot."""
        if keep is not None:
            raise InputError("--prune cannot be used with --decoder noa, which needs every slot.")
        return Decoded(self.layers(slots.flatten(1)), None, None)


def masks_instead_of_skipping(decoder: nn.Module, slots: Tensor) -> bool:
    """Whether to mask pruned slots, since skipping them would stall a training step on a GPU."""
    return decoder.training and not slots.is_cpu


def grid_of(shape: Shape, factor: int, flag: str) -> tuple[int, int]:
    """The rows and columns of a grid that is `factor` times coarser than `shape`."""
    _, height, width = shape
    if height % factor or width % factor:
        raise InputError(
            f"{flag} needs a target whose sides are multiples of {factor}, "
            f"not {width}x{height}. Change --image-size."
        )
    return height // factor, width // factor


def _upsampling(inputs: int, outputs: int, kernel: int) -> nn.ConvTranspose2d:
    """A layer that doubles both sides."""
    return nn.ConvTranspose2d(inputs, outputs, kernel, 2, kernel // 2, output_padding=1)


def patches_to_image(patches: Tensor, grid: tuple[int, int], patch: int) -> Tensor:
    """From `(B, N, C patch²)` to `(B, C, H, W)`."""
    cells = patches.unflatten(1, grid).permute(0, 3, 1, 2)
    return cells if patch == 1 else functional.pixel_shuffle(cells, patch)
