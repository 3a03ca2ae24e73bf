"""One round of slot attention (Locatello et al. 2020)."""

from typing import Any, NamedTuple

from torch import Tensor

from unbraid.shared.ops._backends import Draw, Op
from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch
from unbraid.shared.ops._fused.slots import ATTENTION
from unbraid.shared.ops._registry import register


class SlotAttentionStep(NamedTuple):
    """The result of a round of slot attention.

    Attributes:
        updates: What each slot gathered, `(B, K, D)`.
        attention: How the tokens were shared, `(B, N, K)`.
    """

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
        v: Values, `(B, N, D)`; their width may differ. Passing the keys themselves is quickest.
        eps: Added to the weights of the mean, so that an empty slot stays finite.
        backend: Which implementation to run.

    Returns:
        `updates` `(B, K, D)` and `attention` `(B, N, K)`.
    """
    check_shapes("slot_attention_step", q=(q, "BKD"), k=(k, "BND"), v=(v, "BNE"))
    updates, _, attention = dispatch(_reference, _registered, backend, (q, k, v), eps)
    return SlotAttentionStep(updates, attention.mT)


def _reference(q: Tensor, k: Tensor, v: Tensor | None, eps: float) -> tuple[Tensor, ...]:
    attention = (k[:, :, None] * q[:, None]).sum(-1).softmax(-1)
    share = (attention + eps) / (attention + eps).sum(1, keepdim=True)
    updates = (share[..., None] * (k if v is None else v)[:, :, None]).sum(1)
    return updates, attention.mean(1), attention.mT


def _shapes(q: Tensor, k: Tensor, v: Tensor | None) -> list[tuple[int, ...]]:
    """The updates, each slot's mean attention, and the attention with its tokens last."""
    slots = q.shape[:2]
    return [(*slots, (k if v is None else v).shape[2]), slots, (*slots, k.shape[1])]


def _trial(draw: Draw, count: int, q: Any, k: Any, v: Any, eps: float) -> tuple[list[Any], Any]:
    queries: Any = draw(q, (2, *q.shape[1:]))
    tokens = [t if t is None else draw(t, (2, count, t.shape[2])) for t in (k, v)]
    return [queries * q.shape[2] ** -0.5, *tokens], [1e-3]


_registered = register(
    Op(
        "slot_attention_step",
        ("q", "k", "v"),
        "float eps",
        ("updates", "weight", "attention"),
        _shapes,
        ATTENTION,
        "slots.ATTENTION",
        _trial,
    )
)
