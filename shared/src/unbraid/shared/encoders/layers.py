"""Plain layers that several papers share. They need torch and the ops alone."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.shared.errors import InputError
from unbraid.shared.ops import Backend, slot_attention_step


class Slots(NamedTuple):
    """The `slots` `(B, K, D)` and the last round's `attention` `(B, N, K)`."""

    slots: Tensor
    attention: Tensor


class SlotUpdate(nn.Module):
    """A GRU whose state is the slot, then a residual MLP."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, updates: Tensor, slots: Tensor) -> Tensor:
        """From two `(B, K, D)` tensors to the new slots."""
        dtype = self.gru.weight_ih.dtype
        state: Tensor = self.gru(updates.flatten(0, 1).to(dtype), slots.flatten(0, 1).to(dtype))
        state = torch.add(state, self.mlp(state))
        return state.reshape(slots.shape).to(slots.dtype)


class SlotAttention(nn.Module):
    """Slots that compete for tokens, starting from noise with a learned mean and scale.

        A = softmax over slots of (Wk x) · (Wq s) / √D        s ← GRU(mean of Wv x under A, s)

    The key and value maps are linear, so they act on the K slots instead of the N tokens:
    (Wk x) · q = x · (Wkᵀ q), and Σ a Wv x = Wv Σ a x.

    Locatello et al. (2020), https://arxiv.org/abs/2006.15055.

    Args:
        token_width: Of the tokens.
        width: D, of the slots.
        hidden: Units of the slots' MLP. By default 2 D.
        iterations: Rounds of attention.
        eps: Added to the weights of each slot's mean.
        backend: Which implementation of `slot_attention_step` to run.

    Examples:
        >>> SlotAttention(8, 16)(torch.randn(2, 64, 8), torch.randn(2, 5, 16)).slots.shape
        torch.Size([2, 5, 16])
    """

    def __init__(
        self,
        token_width: int,
        width: int,
        *,
        hidden: int | None = None,
        iterations: int = 3,
        eps: float = 1e-8,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.width = width
        self.iterations = iterations
        self.eps = eps
        self.backend = backend
        self.start_mean = nn.Parameter(torch.zeros(width))
        self.start_log_scale = nn.Parameter(torch.zeros(width))
        self.norm_tokens = nn.LayerNorm(token_width)
        self.norm_slots = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(token_width, width, bias=False)
        self.value = nn.Linear(token_width, width, bias=False)
        self.update = SlotUpdate(width, hidden or 2 * width)

    def forward(self, tokens: Tensor, noise: Tensor, mask: Tensor | None = None) -> Slots:
        """Group the tokens.

        Args:
            tokens: `(B, N, token_width)`.
            noise: Standard normal, `(B, K, width)`. It sets K.
            mask: `(B, N)`: True for real tokens, and False for padding, which is ignored.

        Returns:
            The `slots` `(B, K, width)`, and the `attention` `(B, N, K)`, which is 0 for padding.
        """
        slots = self.start_mean + self.start_log_scale.exp() * noise.to(self.start_mean.dtype)
        if mask is not None:
            tokens = fill_padding(tokens, mask)
        tokens = self.norm_tokens(tokens.to(slots.dtype))
        maps = [self.query.weight.T, self.key.weight]
        queries = self.iterations * noise.shape[0] * noise.shape[1]
        if torch.compiler.is_exporting() or queries > 2 * self.width:
            maps = [maps[0] @ maps[1]]  # once, and not for every slot in every round
        for _ in range(self.iterations):
            q = functools.reduce(torch.matmul, maps, self.norm_slots(slots)) * self.width**-0.5
            updates, attention = slot_attention_step(
                q, tokens, tokens, eps=self.eps, backend=self.backend
            )
            if mask is not None:  # the op's means have counted the padding
                attention = attention * mask[..., None]
                updates = token_shares(attention, mask, self.eps).mT.to(tokens.dtype) @ tokens
            slots = self.update(self.value(updates), slots)
        return Slots(slots, attention)


def at_least_float32(values: Tensor) -> Tensor:
    """Raise half precision to float32, and leave float64 as it is."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def fill_padding(tokens: Tensor, mask: Tensor) -> Tensor:
    """Put each item's first real token in the place of its padding, which may even hold NaN.

    Args:
        tokens: `(B, N, D)`.
        mask: `(B, N)`: True for real tokens. An item without any becomes zeros.

    Returns:
        `(B, N, D)`.
    """
    if mask.dtype != torch.bool or mask.shape != tokens.shape[:2]:
        raise InputError(
            f"mask should be booleans {tuple(tokens.shape[:2])}, True for real tokens, and not "
            f"{mask.dtype} {tuple(mask.shape)}."
        )
    is_real = mask[..., None]
    is_first = is_real & (is_real.cumsum(1) == 1)
    first = torch.where(is_first, tokens, 0).sum(1, keepdim=True)
    return torch.where(is_real, tokens, first)


def token_shares(attention: Tensor, mask: Tensor, eps: float) -> Tensor:
    """The weight of each token in each slot's mean, in float32 or better.

    Args:
        attention: `(B, N, K)`.
        mask: `(B, N)`: the tokens that count.
        eps: Added to their attention, so that an empty slot stays finite.

    Returns:
        `(B, N, K)`, summing to one over the tokens.
    """
    weights = (at_least_float32(attention) + eps) * mask[..., None]
    return weights / weights.sum(1, keepdim=True).clamp_min(eps)


class ConvEncoder(nn.Module):
    """Convolutions with LeakyReLU that keep a grid of features, one per entry of `strides`."""

    def __init__(
        self, channels: int, width: int, strides: Sequence[int] = (1, 1, 1, 1), kernel: int = 5
    ) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.Sequential()
        for i, stride in enumerate(strides):
            conv = nn.Conv2d(width if i else channels, width, kernel, stride, kernel // 2)
            self.layers.extend([conv, nn.LeakyReLU(inplace=True)])

    def forward(self, images: Tensor) -> Tensor:
        """From `(B, channels, H, W)` in 0..1 to `(B, width, h, w)`."""
        features: Tensor = self.layers(images * 2 - 1)
        return features


def grid_positions(shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Row and column of each cell's centre in -1..1, `(rows * columns, 2)`, row by row."""
    axes = ((torch.arange(n, device=device) + 0.5) * (2 / n) - 1 for n in shape)
    return torch.cartesian_prod(*axes)


def merge_targets(alike: Tensor, weight: Tensor) -> Tensor:
    """Who takes over whom: 1 at `[..., j, k]` if k is the heaviest slot of j's group.

    Groups are the slots that chains of `alike` `(..., K, K)` join. `weight` is `(..., K)`.

    Returns:
        `(..., K, K)`.
    """
    count = weight.shape[-1]
    itself = torch.eye(count, dtype=weight.dtype, device=weight.device)
    joined = torch.where(alike, 1, itself)
    for _ in range(count.bit_length()):
        joined = (joined @ joined).clamp_max(1)
    return itself[(joined * (weight[..., None, :] + 1)).argmax(-1)]
