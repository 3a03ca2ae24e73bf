"""The slot attention layer (Locatello et al. 2020)."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor, nn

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
        state: Tensor = self.gru(updates.flatten(0, 1), slots.flatten(0, 1))
        state = torch.add(state, self.mlp(state))
        return state.reshape(slots.shape).to(slots.dtype)


class SlotAttention(nn.Module):
    """Slots that compete for tokens, starting from noise with a learned mean and scale.

    The key and value maps are linear, so they act on the K slots instead of the N tokens:
    (Wk x) · q = x · (Wkᵀ q), and Σ a Wv x = Wv Σ a x.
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
        self.width, self.iterations, self.eps, self.backend = width, iterations, eps, backend
        self.start_mean = nn.Parameter(torch.zeros(width))
        self.start_log_scale = nn.Parameter(torch.zeros(width))
        self.norm_tokens, self.norm_slots = nn.LayerNorm(token_width), nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(token_width, width, bias=False)
        self.value = nn.Linear(token_width, width, bias=False)
        self.update = SlotUpdate(width, hidden or 2 * width)

    def forward(self, tokens: Tensor, noise: Tensor) -> Slots:
        """Group `tokens` `(B, N, token_width)`, from standard normal `noise` `(B, K, width)`."""
        slots = self.start_mean + self.start_log_scale.exp() * noise
        tokens = self.norm_tokens(tokens.to(slots.dtype))
        maps = [self.query.weight.T, self.key.weight]
        if self.iterations * noise.shape[0] * noise.shape[1] > 2 * self.width:
            maps = [maps[0] @ maps[1]]  # once, and not for every slot in every round
        for _ in range(self.iterations):
            q = functools.reduce(torch.matmul, maps, self.norm_slots(slots)) * self.width**-0.5
            step = slot_attention_step(q, tokens, tokens, eps=self.eps, backend=self.backend)
            slots = self.update(self.value(step.updates), slots)
        return Slots(slots, step.attention)
