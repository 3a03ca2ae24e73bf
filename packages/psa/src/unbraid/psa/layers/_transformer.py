"""The autoregressive decoder of slots."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.layers._decoders import (
    Decoded,
    grid_of,
    masks_instead_of_skipping,
    patches_to_image,
)
from unbraid.psa.layers._networks import Shape
from unbraid.shared.encoders.layers import at_least_float32


class TransformerDecoder(nn.Module):
    """Predicts each `patch` of the target from the patches before it, attending to the slots.

    Masks are the last block's attention to the slots, averaged over its heads.

        x̂[n] = f(x[< n], s_1, ..., s_K)

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        width: D, of the slots `(B, K, D)`.
        shape: `(C, H, W)` of the result.
        hidden: The width of the blocks.
        depth: How many blocks there are.
        heads: Of their attention.
        patch: Pixels a side that are predicted at once.

    Examples:
        >>> decoder = TransformerDecoder(8, (3, 16, 16), hidden=8, depth=1, heads=2, patch=8)
        >>> decoder(torch.randn(2, 5, 8)).reconstruction.shape
        torch.Size([2, 3, 16, 16])
    """

    def __init__(
        self, width: int, shape: Shape, *, hidden: int, depth: int, heads: int, patch: int
    ) -> None:
        super().__init__()
        self.patch = patch
        self.grid = grid_of(shape, patch, "--patch-size")
        size = shape[0] * patch**2
        self.embed_patch = nn.Linear(size, hidden)
        self.embed_slot = nn.Linear(width, hidden)
        self.place = nn.Parameter(0.02 * torch.randn(self.grid[0] * self.grid[1], hidden))
        self.blocks = nn.ModuleList(_Block(hidden, heads) for _ in range(depth))
        self.out = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, size))

    def forward(
        self, slots: Tensor, keep: Tensor | None = None, target: Tensor | None = None
    ) -> Decoded:
        """Decode given the true earlier patches, or without a `target` from its own."""
        if keep is None or masks_instead_of_skipping(self, slots):
            return self._decode(slots, None if keep is None else ~keep, target)

        # Move the surviving slots to the front, and drop the places that no image needs.
        most_kept = int(keep.sum(1).max())
        order = keep.byte().argsort(dim=1, descending=True, stable=True)[:, :most_kept]
        rows = torch.arange(len(slots), device=slots.device)[:, None]
        decoded = self._decode(slots[rows, order], ~keep[rows, order], target)
        assert decoded.masks is not None
        masks = decoded.masks.new_zeros(*keep.shape, *self.grid)
        return decoded._replace(masks=masks.index_put((rows, order), decoded.masks))

    def _decode(self, slots: Tensor, pruned: Tensor | None, target: Tensor | None) -> Decoded:
        memory = self.embed_slot(slots)
        if target is not None:
            given = functional.pixel_unshuffle(target, self.patch).flatten(2).mT
            patches, attention = self._predict(given[:, :-1], memory, pruned)
        else:
            patches = slots.new_zeros(len(slots), 0, self.embed_patch.in_features)
            for _ in range(len(self.place)):
                patches, attention = self._predict(patches, memory, pruned)
        masks = at_least_float32(attention).mT.unflatten(-1, self.grid)
        return Decoded(patches_to_image(patches, self.grid, self.patch), masks, None)

    def _predict(
        self, past: Tensor, memory: Tensor, pruned: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The patches up to the one after `past`, and their attention to the slots."""
        x = functional.pad(self.embed_patch(past), (0, 0, 1, 0)) + self.place[: past.shape[1] + 1]
        for block in self.blocks:
            x, attention = block(x, memory, pruned)
        return self.out(x), attention


class _Block(nn.Module):
    """`nn.TransformerDecoderLayer` would do, but it does not return its attention to the slots."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm_past = nn.LayerNorm(width)
        self.norm_slots = nn.LayerNorm(width)
        self.to_past = nn.MultiheadAttention(width, heads, batch_first=True)
        self.to_slots = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, slots: Tensor, pruned: Tensor | None) -> tuple[Tensor, Tensor]:
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        h = self.norm_past(x)
        x = x + self.to_past(h, h, h, attn_mask=future, is_causal=True, need_weights=False)[0]
        h, attention = self.to_slots(self.norm_slots(x), slots, slots, key_padding_mask=pruned)
        x = x + h
        return x + self.mlp(x), attention
