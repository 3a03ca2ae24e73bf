"""One round of slot attention (Locatello et al. 2020)."""

from typing import NamedTuple

import torch
from torch import Tensor

from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch


class SlotAttentionStep(NamedTuple):
    """What each slot gathered `(B, K, D)`, and how the tokens were shared `(B, N, K)`."""

    updates: Tensor
    attention: Tensor


def slot_attention_step(
    q: Tensor, k: Tensor, v: Tensor, *, eps: float = 1e-8, backend: Backend = "auto"
) -> SlotAttentionStep:
    """Let the slots compete for tokens, and give each the mean of what it won.

        a[n, j] = softmax_j(k[n] · q[j])
        updates[j] = Σ_n (a[n, j] + eps) v[n] / Σ_n (a[n, j] + eps)

    Args:
        q: Queries, already scaled, `(B, K, D)`.
        k: Keys, `(B, N, D)`.
        v: Values, `(B, N, D)`; their width may differ from that of the keys.
        eps: Added to the weights of the mean, so that an empty slot stays finite.
        backend: Which implementation to run.
    """
    check_shapes("slot_attention_step", q=(q, "BKD"), k=(k, "BND"), v=(v, "BNE"))
    kernels = {"reference": _reference, "fused": _fused}
    return SlotAttentionStep(*dispatch(kernels, backend, (q, k, v), eps))


def _reference(q: Tensor, k: Tensor, v: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    attention = (k[:, :, None] * q[:, None]).sum(-1).softmax(-1)
    share = (attention + eps) / (attention + eps).sum(1, keepdim=True)
    return (share[..., None] * v[:, :, None]).sum(1), attention


def _fused(q: Tensor, k: Tensor, v: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    # With tokens on the last axis the softmax over a handful of slots still vectorises.
    attention = torch.bmm(q, k.mT).softmax(1)
    share = attention + eps
    return torch.bmm(share, v) / share.sum(-1, keepdim=True), attention.mT
