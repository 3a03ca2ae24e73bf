"""Fused attention ops. Letters: B batch, N tokens, K slots, D width.

Every op takes `backend`. `reference` is the equation written plainly, `fused` is the same result
from matrix products, `compiled` is kernels for the CPU, and `triton` for CUDA. `auto` takes kernels
where it can, and `fused` elsewhere. Only `reference` has second derivatives. Forward-mode
derivatives and the transforms of `torch.func` always take `reference`.
"""

from unbraid.shared.ops._dispatch import Backend
from unbraid.shared.ops._kernel_density import kernel_log_density
from unbraid.shared.ops._mixture import MixtureStep, mixture_step
from unbraid.shared.ops._slot_attention import SlotAttentionStep, slot_attention_step

__all__ = [
    "Backend",
    "MixtureStep",
    "SlotAttentionStep",
    "kernel_log_density",
    "mixture_step",
    "slot_attention_step",
]
