"""Slot attention and the mixture step, as products of the tokens x with matrices of the slots.

A mixture's squares are expanded, so that it is slot attention on the features [x, x²]. Shares are
laid out `(B, K, N)`: with the tokens last, a softmax over a handful of slots still vectorises.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._centres import centre
from unbraid.shared.ops._dispatch import working_dtype

_CPU_CHUNK = 1 << 19  # token elements handled at once, so that temporaries stay in cache


class Features:
    """Tokens, a few images at a time: as they are, or centred and beside their squares."""

    def __init__(self, tokens: Tensor, dtype: torch.dtype, squared: bool) -> None:
        self.tokens = tokens
        self.dtype = dtype
        (_, _, self.width) = tokens.shape
        self.centre = centre(tokens, dtype) if squared else None
        self.size = self.width * (1 + squared)
        self._space: Tensor | None = None

    def chunks(self) -> Iterator[slice]:
        """The images, a few at a time."""
        batch, count, width = self.tokens.shape
        size = max(batch, 1)
        if self.tokens.is_cpu:
            copied = self.centre is not None or self.tokens.dtype != self.dtype
            threads = torch.get_num_threads()
            most = _CPU_CHUNK if copied else 4 * _CPU_CHUNK
            size = max(most // max(count * width * threads, 1), 1) * threads
        return (slice(start, start + size) for start in range(0, batch, size))

    def __getitem__(self, images: slice) -> Tensor:
        """Valid until the next call."""
        tokens = self.tokens[images]
        if self.centre is None:
            return tokens.to(self.dtype)
        if self._space is None:
            self._space = self.centre.new_empty(*tokens.shape[:2], 2 * self.width)
        space = self._space[: len(tokens)]
        x = torch.sub(tokens, self.centre[images], out=space[..., : self.width])
        torch.mul(x, x, out=space[..., self.width :])
        return space

    def gradient(self, out: Tensor, features: Tensor, shares: Tensor, slopes: Tensor) -> None:
        """Of the tokens, if that of their features is `shares.mT @ slopes`."""
        if self.centre is None:
            torch.bmm(shares.mT, slopes, out=out)
            return
        torch.bmm(shares.mT, 2 * slopes[..., self.width :], out=out)
        out.mul_(features[..., : self.width]).baddbmm_(shares.mT, slopes[..., : self.width])


def _both_sides(k: Tensor, v: Tensor | None, dtype: torch.dtype, squared: bool) -> list[Features]:
    keys = Features(k, dtype, squared)
    return [keys, keys if v is None else Features(v, dtype, squared)]


def _walk(
    probes: Tensor, bias: Tensor | None, keys: Features, values: Features, eps: float
) -> tuple[Tensor, Tensor]:
    """r = softmax(bias + probes · keys), and the sum of the values under r + eps."""
    count = keys.tokens.shape[1]
    r, sums = (probes.new_empty(*probes.shape[:2], last) for last in (count, values.size))
    for b in keys.chunks():
        x = keys[b]
        logits = torch.bmm(probes[b], x.mT)
        torch.softmax(logits if bias is None else logits.add_(bias[b]), 1, out=r[b])
        torch.bmm(r[b] + eps, x if values is keys else values[b], out=sums[b])
    return r, sums


def _walk_back(
    probes: Tensor, keys: Features, values: Features, eps: float, given: Sequence[Any]
) -> list[Tensor]:
    """The gradients of the probes, the bias, the keys and, if they are others, the values."""
    r, d_sums, level, d_r = given
    tied = values is keys
    slopes = torch.cat([probes, d_sums], 1) if tied else probes
    d_probes = probes.new_empty(probes.shape)
    d_bias = probes.new_empty(probes.shape[:2])
    d_tokens = [r.new_empty(side.tokens.shape) for side in ([keys] if tied else [keys, values])]
    for b in keys.chunks():
        x = keys[b]
        shares = r[b] + eps
        y = x if tied else values[b]
        d_logits = torch.bmm(d_sums[b], y.mT).add_(level[b] if d_r is None else level[b] + d_r[b])
        d_logits.mul_(r[b]).addcmul_(r[b], d_logits.sum(1, keepdim=True), value=-1)
        torch.sum(d_logits, -1, out=d_bias[b])
        torch.bmm(d_logits, x, out=d_probes[b])
        if tied:
            keys.gradient(d_tokens[0][b], x, torch.cat([d_logits, shares], 1), slopes[b])
        else:
            keys.gradient(d_tokens[0][b], x, d_logits, slopes[b])
            values.gradient(d_tokens[1][b], y, shares, d_sums[b])
    return [d_probes, d_bias, *d_tokens]


def _share(
    probes: Tensor, bias: Tensor | None, keys: Features, values: Features, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of the values under r + eps, the mean of r, and r."""
    r, sums = _walk(probes, bias, keys, values, eps)
    weight = r.mean(-1)
    return sums / (r.shape[2] * (weight[..., None] + eps)), weight, r


def _share_backward(
    probes: Tensor,
    keys: Features,
    values: Features,
    eps: float,
    outputs: Sequence[Tensor],
    gradients: Sequence[Any],
) -> list[Tensor]:
    means, weight, r = outputs
    d_means, d_weight, d_r = gradients
    count = r.shape[2]
    d_sums = d_means / (count * (weight[..., None] + eps))
    level = -(d_sums * means).sum(-1, keepdim=True)
    level = level if d_weight is None else level + d_weight[..., None] / count
    return _walk_back(probes, keys, values, eps, (r, d_sums, level, d_r))


def _or_zeros(gradient: Tensor | None, output: Tensor) -> Tensor:
    return torch.zeros_like(output) if gradient is None else gradient


def _attention(q: Tensor, k: Tensor, v: Tensor | None, eps: float) -> Sequence[Tensor]:
    q = q.to(working_dtype(q, k, v))
    keys, values = _both_sides(k, v, q.dtype, squared=False)
    return _share(q, None, keys, values, eps)


def _attention_backward(inputs: Any, outputs: Any, gradients: Any, eps: float) -> list[Tensor]:
    q, k, v = inputs
    dtype = outputs[0].dtype
    gradients = [_or_zeros(gradients[0], outputs[0]), *gradients[1:]]
    keys, values = _both_sides(k, v, dtype, squared=False)
    d_q, _, *d_tokens = _share_backward(q.to(dtype), keys, values, eps, outputs, gradients)
    return [d_q, *d_tokens]


def _gaussians(q: Tensor, var: Tensor, keys: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The centred means, the precisions, and what multiplies [x, x²] in the log density."""
    offset = q - keys.centre
    precision = var.to(keys.dtype).reciprocal()
    return offset, precision, torch.cat([offset * precision, precision / -2], -1)


def _mixture(
    q: Tensor,
    var: Tensor,
    log_weight: Tensor,
    k: Tensor,
    v: Tensor | None,
    eps: float,
    floor: float,
) -> Sequence[Tensor]:
    keys, values = _both_sides(k, v, working_dtype(q, var, log_weight, k, v), squared=True)
    offset, precision, probes = _gaussians(q, var, keys)
    bias = log_weight + (precision.log() - offset * offset * precision).sum(-1) / 2
    means, weight, r = _share(probes, bias[..., None], keys, values, eps)
    first, second = means.tensor_split(2, -1)
    assert values.centre is not None
    return first + values.centre, (second - first * first).clamp_min_(0).add_(floor), weight, r


def _mixture_backward(
    inputs: Any, outputs: Any, gradients: Any, eps: float, floor: float
) -> list[Tensor]:
    q, var, _, k, v = inputs
    mean, spread, weight, r = outputs
    d_mean, d_spread = map(_or_zeros, gradients[:2], outputs[:2])
    keys, values = _both_sides(k, v, r.dtype, squared=True)
    offset, precision, probes = _gaussians(q, var, keys)
    first = mean - values.centre
    means = torch.cat([first, torch.addcmul(spread - floor, first, first)], -1)
    d_means = torch.cat([torch.addcmul(d_mean, first, d_spread, value=-2), d_spread], -1)
    d_probes, d_bias, *d_tokens = _share_backward(
        probes, keys, values, eps, (means, weight, r), (d_means, *gradients[2:])
    )
    d_x, d_xx = d_probes.tensor_split(2, -1)
    total = d_bias[..., None]
    pull = d_x - offset * total
    d_var = precision * (precision * (d_xx - offset * (d_x + pull)) - total) / 2
    return [(precision * pull).contiguous(), d_var.contiguous(), d_bias, *d_tokens]


ATTENTION = Passes(_attention, _attention_backward)
MIXTURE = Passes(_mixture, _mixture_backward)
