"""One round of expectation-maximisation for a diagonal Gaussian mixture per batch item."""

from typing import Any, NamedTuple

from torch import Tensor

from unbraid.shared.ops._backends import Draw, Op
from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch
from unbraid.shared.ops._fused.slots import MIXTURE
from unbraid.shared.ops._registry import register


class MixtureStep(NamedTuple):
    """The mixture after a round of EM.

    Attributes:
        mean: `(B, K, D)`.
        var: `(B, K, D)`.
        weight: `(B, K)`.
        responsibilities: `(B, N, K)`, summing to one over the slots.
    """

    mean: Tensor
    var: Tensor
    weight: Tensor
    responsibilities: Tensor


def mixture_step(
    q: Tensor,
    var: Tensor,
    log_weight: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    eps: float = 1e-8,
    var_floor: float = 1e-6,
    backend: Backend = "auto",
) -> MixtureStep:
    """Share the keys among Gaussian slots, then refit each slot to the values it won.

        r[n, j] ∝ π[j] Normal(k[n]; q[j], σ²[j])       w[n, j] ∝ r[n, j] + eps,  Σ_n w[n, j] = 1
        mean[j] = Σ_n w[n, j] v[n]                     weight[j] = Σ_n r[n, j] / N
        var[j] = Σ_n w[n, j] (v[n] - mean[j])² + var_floor

    Args:
        q: Slot means in the space of the keys, `(B, K, D)`.
        var: Positive slot variances σ², `(B, K, D)`.
        log_weight: Mixing weights log π, `(B, K)`.
        k: Keys, `(B, N, D)`.
        v: Values, `(B, N, D)`. Passing the keys themselves saves about a third of the work.
        eps: Added to the weights of the mean, so that an empty slot stays finite.
        var_floor: Added to the new variances.
        backend: Which implementation to run.

    Returns:
        `mean` and `var` `(B, K, D)`, `weight` `(B, K)`, and `responsibilities` `(B, N, K)`.
    """
    check_shapes(
        "mixture_step",
        q=(q, "BKD"),
        var=(var, "BKD"),
        log_weight=(log_weight, "BK"),
        k=(k, "BND"),
        v=(v, "BNE"),
    )
    tensors = (q, var, log_weight, k, v)
    mean, spread, weight, r = dispatch(_reference, _registered, backend, tensors, eps, var_floor)
    return MixtureStep(mean, spread, weight, r.mT)


def _reference(
    q: Tensor,
    var: Tensor,
    log_weight: Tensor,
    k: Tensor,
    v: Tensor | None,
    eps: float,
    floor: float,
) -> tuple[Tensor, ...]:
    v = k if v is None else v
    energy = ((k[:, :, None] - q[:, None]).square() / var[:, None] + var.log()[:, None]).sum(-1)
    r = (log_weight[:, None] - energy / 2).softmax(-1)
    w = ((r + eps) / (r + eps).sum(1, keepdim=True))[..., None]
    mean = (w * v[:, :, None]).sum(1)
    spread = (w * (v[:, :, None] - mean[:, None]).square()).sum(1)
    return mean, spread + floor, r.mean(1), r.mT


def _shapes(q: Tensor, *others: Any) -> list[tuple[int, ...]]:
    """As in `MixtureStep`, but the responsibilities have their tokens last."""
    slots = q.shape[:2]
    k, v = others[2:]
    moments = (*slots, (k if v is None else v).shape[2])
    return [moments, moments, slots, (*slots, k.shape[1])]


def _trial(draw: Draw, count: int, *arguments: Any) -> tuple[list[Any], Any]:
    """Slots so alike that each token is shared among several, however wide it is."""
    slots: list[Any] = [draw(t, (2, *t.shape[1:])) for t in arguments[:3]]
    tokens = [t if t is None else draw(t, (2, count, t.shape[2])) for t in arguments[3:5]]
    scale = slots[0].shape[2] ** -0.5
    return [slots[0] * scale, (slots[1] * scale / 2).exp(), slots[2], *tokens], [1e-3, 0.1]


_registered = register(
    Op(
        "mixture_step",
        ("q", "var", "log_weight", "k", "v"),
        "float eps, float var_floor",
        ("mean", "new_var", "weight", "responsibilities"),
        _shapes,
        MIXTURE,
        "slots.MIXTURE",
        _trial,
    )
)
