"""The model that puts slots in the place of a prompt."""

import torch
from torch import Tensor, nn

from unbraid.coda.layers._denoiser import Condition, Denoiser
from unbraid.coda.layers._grouped import GroupedEncoder
from unbraid.coda.layers._slots import SlotEncoder


class SlotDiffusion(nn.Module):
    """Slots and registers that condition a U-Net. Its state holds no frozen weight of the U-Net.

        condition = [s_1, ..., s_K, r_1, ..., r_R]

    Nguyen et al. (2026), https://arxiv.org/abs/2601.01224.

    Args:
        encoder: Gives the slots.
        registers: `(R, C)`, appended to them. R may be 0.
        denoiser: Finding objects needs none.
        learn_registers: Train them too.
        blank_tokens: How many learned tokens stand in for no slot, if there are no registers.

    Examples:
        >>> from unbraid.coda.layers import SlotAttention
        >>> model = SlotDiffusion(SlotEncoder(8, SlotAttention(8, 16), 32), torch.zeros(7, 32))
        >>> model.condition(torch.randn(2, 5, 32)).tokens.shape
        torch.Size([2, 12, 32])
    """

    registers: Tensor

    def __init__(
        self,
        encoder: SlotEncoder | GroupedEncoder,
        registers: Tensor,
        denoiser: Denoiser | None = None,
        *,
        learn_registers: bool = False,
        blank_tokens: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.denoiser = denoiser
        self.blank = (
            nn.Parameter(torch.zeros(blank_tokens, registers.shape[1])) if blank_tokens else None
        )
        if learn_registers:
            self.registers = nn.Parameter(registers.clone())
        else:
            self.register_buffer("registers", registers.clone())

    def condition(self, slots: Tensor, keep: Tensor | None = None) -> Condition:
        """Append the registers to the slots. Without any, blank tokens stand in for no slot.

        Args:
            slots: `(B, K, C)`.
            keep: `(B, K)`: the slots that the U-Net may attend to. By default all.

        Returns:
            `tokens` `(B, K + R, C)` and their `attention_mask` `(B, K + R)`.
        """
        keep = slots.new_ones(slots.shape[:2], dtype=torch.bool) if keep is None else keep
        if len(self.registers):
            rest = self.registers.to(slots.dtype).expand(len(slots), -1, -1)
            attention_mask = keep.new_ones(rest.shape[:2])
        else:
            blank = slots.new_zeros(1, slots.shape[2]) if self.blank is None else self.blank
            rest = blank.to(slots.dtype).expand(len(slots), -1, -1)
            attention_mask = ~keep.any(1, keepdim=True).expand(-1, len(blank))
        return Condition(torch.cat([slots, rest], 1), torch.cat([keep, attention_mask], 1))
