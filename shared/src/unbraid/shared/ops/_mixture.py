"""One round of expectation-maximisation for a diagonal Gaussian mixture per batch item."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unbraid.shared.ops._dispatch import Backend, check_shapes, dispatch

_CPU_CHUNK = 1 << 19  # token elements handled at once, so that temporaries stay in cache


class MixtureStep(NamedTuple):
    """New `mean` and `var` `(B, K, D)`, `weight` `(B, K)`, and `responsibilities` `(B, N, K)`."""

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
        backend: Which implementation to run. Only `reference` has second derivatives.
    """
    check_shapes(
        "mixture_step",
        q=(q, "BKD"),
        var=(var, "BKD"),
        log_weight=(log_weight, "BK"),
        k=(k, "BND"),
        v=(v, "BNE"),
    )
    kernels = {"reference": _reference, "fused": _fused}
    return MixtureStep(*dispatch(kernels, backend, (q, var, log_weight, k, v), eps, var_floor))


def _reference(
    q: Tensor, var: Tensor, log_weight: Tensor, k: Tensor, v: Tensor, eps: float, floor: float
) -> tuple[Tensor, ...]:
    energy = ((k[:, :, None] - q[:, None]).square() / var[:, None] + var.log()[:, None]).sum(-1)
    r = (log_weight[:, None] - energy / 2).softmax(-1)
    w = ((r + eps) / (r + eps).sum(1, keepdim=True))[..., None]
    mean = (w * v[:, :, None]).sum(1)
    spread = (w * (v[:, :, None] - mean[:, None]).square()).sum(1)
    return mean, spread + floor, r.mean(1), r


def _fused(
    q: Tensor, var: Tensor, log_weight: Tensor, k: Tensor, v: Tensor, eps: float, floor: float
) -> tuple[Tensor, ...]:
    values = None if v is k else v
    mean, spread, r = _FusedMixture.apply(q, var, log_weight, k, values, eps)
    return mean, spread + floor, r.mean(-1), r.mT


def _chunks(tokens: Tensor) -> Iterator[slice]:
    batch, count, width = tokens.shape
    size = _CPU_CHUNK // max(count * width, 1) if tokens.is_cpu else batch
    size = max(size, torch.get_num_threads())
    return (slice(start, start + size) for start in range(0, batch, size))


def _powers(tokens: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    centred = tokens - centre
    return centred, centred * centred


class _FusedMixture(torch.autograd.Function):
    """Expands the squares, so that both halves of the round are products with x and x².

    The expansion cancels badly far from the origin, so tokens are centred first. The backward pass
    rebuilds x and x² instead of keeping them. Responsibilities are laid out `(B, K, N)`, and
    `v=None` says that the values are the keys.
    """

    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        var: Tensor,
        log_weight: Tensor,
        k: Tensor,
        v: Tensor | None,
        eps: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        k_centre = k.mean(1, keepdim=True)
        v_centre = k_centre if v is None else v.mean(1, keepdim=True)
        offset, precision = q - k_centre, var.reciprocal()
        pull = offset * precision
        bias = log_weight[..., None] - (offset * pull + var.log()).sum(-1, keepdim=True) / 2

        r = q.new_empty(*log_weight.shape, k.shape[1])
        first = q.new_empty(*log_weight.shape, v_centre.shape[-1])
        second = torch.empty_like(first)
        for b in _chunks(k):
            x, xx = _powers(k[b], k_centre[b])
            logits = torch.baddbmm(bias[b], pull[b], x.mT).baddbmm_(precision[b], xx.mT, alpha=-0.5)
            r[b] = logits.softmax(1)
            if v is not None:
                x, xx = _powers(v[b], v_centre[b])
            w = r[b] + eps
            w /= w.sum(-1, keepdim=True)
            first[b], second[b] = w @ x, w @ xx

        ctx.eps = eps
        ctx.save_for_backward(q, var, k, v, k_centre, v_centre, r, first, second)
        return first + v_centre, (second - first * first).clamp_min_(0), r

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_mean: Tensor, d_second: Tensor, d_r: Tensor
    ) -> tuple[Tensor | None, ...]:
        q, var, k, v, k_centre, v_centre, r, first, second = ctx.saved_tensors
        with torch.autocast(q.device.type, enabled=False):
            offset, precision = q - k_centre, var.reciprocal()
            pull = offset * precision
            d_first = d_mean - 2 * first * d_second
            level = (d_first * first + d_second * second).sum(-1, keepdim=True)

            d_k = k.new_empty(k.shape)
            d_v = None if v is None else v.new_empty(v.shape)
            d_bias = q.new_empty(*q.shape[:2], 1)
            d_x, d_xx = q.new_empty(2, *q.shape)
            for b in _chunks(k):
                x, xx = _powers(k[b], k_centre[b])
                y, yy = (x, xx) if v is None else _powers(v[b], v_centre[b])
                w = r[b] + ctx.eps
                mass = w.sum(-1, keepdim=True)
                w /= mass
                d_w = torch.baddbmm(-level[b], d_first[b], y.mT).baddbmm_(d_second[b], yy.mT)
                d_logits = d_w.div_(mass).add_(d_r[b]).mul_(r[b])
                d_logits -= r[b] * d_logits.sum(1, keepdim=True)
                d_bias[b] = d_logits.sum(-1, keepdim=True)
                d_x[b], d_xx[b] = d_logits @ x, d_logits @ xx

                by_keys = (d_logits, pull[b], -precision[b])
                by_values = (w, d_first[b], 2 * d_second[b])
                if d_v is None:
                    both = (torch.cat(pair, 1) for pair in zip(by_keys, by_values, strict=True))
                    _token_gradient(d_k[b], x, *both)
                else:
                    _token_gradient(d_k[b], x, *by_keys)
                    _token_gradient(d_v[b], y, *by_values)

            d_q = precision * (d_x - offset * d_bias)
            scatter = d_xx - offset * (2 * d_x - offset * d_bias)
            d_var = precision * (precision * scatter - d_bias) / 2
        return d_q, d_var, d_bias[..., 0], d_k, d_v, None


def _token_gradient(out: Tensor, x: Tensor, share: Tensor, constant: Tensor, slope: Tensor) -> None:
    """out[n] = Σ_j share[j, n] (constant[j] + slope[j] x[n])."""
    torch.bmm(share.mT, slope, out=out).mul_(x).baddbmm_(share.mT, constant)
