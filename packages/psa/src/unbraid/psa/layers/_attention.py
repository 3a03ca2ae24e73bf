"""Layers that turn an image's tokens into slots."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal
from torch.nn import functional

from unbraid.psa.layers._start import start_from_tokens
from unbraid.shared.encoders.layers import SlotAttention, SlotUpdate, merge_targets
from unbraid.shared.ops import Backend, mixture_step

_MANY_TOKENS = 128  # from here on a convolution is the quicker product
_LEAST_VAR = 1e-8  # plain slot attention's slots are points


class Mixture(NamedTuple):
    """One image's slots, as a diagonal Gaussian mixture."""

    mean: Tensor
    """μ, `(B, K, D)`."""
    var: Tensor
    """σ², `(B, K, D)`."""
    weight: Tensor
    """π, `(B, K)`."""
    attention: Tensor
    """A, `(B, N, K)`, summing to one over the slots."""


def merge_overlapping(mixture: Mixture, reach: float) -> Mixture:
    """Pool the Gaussians that overlap into the heaviest of them. The others are left with π = 0.

    Two overlap when the mean over dimensions of (μ_i - μ_j)² / (σ²_i + σ²_j) is below `reach`², or
    when a chain of such pairs joins them. EM has no reason to empty a slot, and so it splits a
    plain background among all the spare ones.

    Args:
        mixture: The slots of a batch.
        reach: In standard deviations.

    Returns:
        A mixture of the same shapes.
    """
    mean, var, weight, attention = mixture
    with torch.autocast(mean.device.type, enabled=False):
        gaps = (
            (mean[:, :, None] - mean[:, None]).square() / (var[:, :, None] + var[:, None])
        ).mean(-1)
        owner = merge_targets(gaps < reach**2, weight)
        share = owner.mT * weight[:, None] + torch.diag_embed(torch.full_like(weight, 1e-12))
        share = share / share.sum(-1, keepdim=True)
        pooled = share @ mean
        spread = (share[..., None] * (mean[:, None] - pooled[:, :, None]).square()).sum(2)
        return Mixture(
            pooled, share @ var + spread, (weight[:, None] @ owner)[:, 0], attention @ owner
        )


class ProbabilisticSlotAttention(nn.Module):
    """Fits a Gaussian mixture to each image's tokens z by rounds of EM that gradients flow through.

        A[n, j] ∝ π[j] Normal(Wk z[n]; Wq μ[j], σ²[j])
        μ[j], σ²[j] = mean and variance of Wv z under A[:, j]        π[j] = mean of A[:, j]

    Kori et al. (2024), https://arxiv.org/abs/2406.07141. Tokens are `(B, N, D)`, and slots
    `(B, K, D)`.

    Args:
        width: D, of tokens and slots alike.
        iterations: Rounds of EM.
        project: Learn Wq, Wk and Wv, as PSA-Proj does. They start as the identity.
        projection_rate: How fast they learn, beside other weights.
        start: `noise` draws μ from N(0, I) with σ² = 1; `learned` learns that Gaussian and σ²;
            `tokens` starts from groups of the image's own tokens.
        refine: Pass μ through a GRU and an MLP after each round.
        var_floor: Added to σ².
        backend: Which implementation of `mixture_step` to run.

    Examples:
        >>> layer = ProbabilisticSlotAttention(8)
        >>> layer(torch.randn(2, 64, 8), noise=torch.randn(2, 5, 8)).attention.shape
        torch.Size([2, 64, 5])
    """

    def __init__(
        self,
        width: int,
        *,
        iterations: int = 3,
        project: bool = False,
        projection_rate: float = 1.0,
        start: Literal["noise", "learned", "tokens"] = "noise",
        refine: bool = False,
        var_floor: float = 1e-2,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.width, self.iterations, self.start = width, iterations, start
        self.var_floor, self.backend = var_floor, backend
        self.query, self.key, self.value = (
            _Projection(width, projection_rate) if project else nn.Identity() for _ in range(3)
        )
        self.update = SlotUpdate(width, 2 * width) if refine else None
        if start == "learned":
            self.start_mean, self.start_log_scale, self.start_log_var = (
                nn.Parameter(torch.zeros(width)) for _ in range(3)
            )

    def forward(self, tokens: Tensor, noise: Tensor) -> Mixture:
        """Fit each image's mixture.

        Args:
            tokens: `(B, N, D)`.
            noise: Standard normal, `(B, K, D)`. It sets K.

        Returns:
            `mean` and `var` `(B, K, D)`, `weight` `(B, K)` and `attention` `(B, N, K)`.
        """
        # Distances between tokens and means need more digits than half precision has.
        with torch.autocast(tokens.device.type, enabled=False):
            tokens = tokens.to(noise.dtype)
            k, v = self.key(tokens), self.value(tokens)
            mean, var = self._first(v, noise)
            log_weight = noise.new_zeros(noise.shape[:2])
            for _ in range(self.iterations):
                step = mixture_step(
                    self.query(mean), var, log_weight, k, v,
                    var_floor=self.var_floor, backend=self.backend,
                )  # fmt: skip
                mean = step.mean if self.update is None else self.update(step.mean, mean)
                var, log_weight = step.var, (step.weight + 1e-8).log()
        return Mixture(mean, var, step.weight, step.responsibilities)

    def _first(self, values: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        if self.start == "tokens":
            share = start_from_tokens(values, noise[:, 0], noise.shape[1])
            return share @ values, torch.full_like(noise, self.var_floor)
        if self.start == "learned":
            mean = self.start_mean + self.start_log_scale.exp() * noise
            return mean, self.start_log_var.exp().expand_as(noise)
        return noise, torch.ones_like(noise)


class PlainSlotAttention(nn.Module):
    """Slot attention as a `Mixture` of points: σ² is 0, and π is each slot's share of attention.

        A = softmax over slots of (Wk z) · (Wq s) / √D        s ← GRU(mean of Wv z under A, s)

    Locatello et al. (2020), https://arxiv.org/abs/2006.15055.

    Args:
        width: D, of tokens `(B, N, D)` and slots `(B, K, D)` alike.
        iterations: Rounds of attention.
        backend: Which implementation of `slot_attention_step` to run.

    Examples:
        >>> PlainSlotAttention(8)(torch.randn(2, 64, 8), torch.randn(2, 5, 8)).mean.shape
        torch.Size([2, 5, 8])
    """

    def __init__(self, width: int, *, iterations: int = 3, backend: Backend = "auto") -> None:
        super().__init__()
        self.width = width
        self.layer = SlotAttention(width, width, iterations=iterations, backend=backend)

    def forward(self, tokens: Tensor, noise: Tensor) -> Mixture:
        """As `ProbabilisticSlotAttention.forward`."""
        slots, attention = self.layer(tokens, noise)
        return Mixture(slots, torch.zeros_like(slots), attention.mean(1), attention)


class _Projection(nn.Module):
    """W = I + rate Δ, so that Adam moves it `rate` times as fast as other weights."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate, self.change = rate, nn.Parameter(torch.zeros(width, width))

    def forward(self, x: Tensor) -> Tensor:
        weight = (
            torch.eye(len(self.change), device=x.device, dtype=x.dtype) + self.rate * self.change
        )
        if not x.is_cpu or x.ndim != 3 or x.shape[1] < _MANY_TOKENS:
            return functional.linear(x, weight)
        # As a convolution the product goes to oneDNN, which on AMD's CPUs is well ahead of MKL.
        return functional.conv2d(x[:, None].movedim(-1, 1), weight[..., None, None]).flatten(2).mT


def aggregate_posterior(mean: Tensor, var: Tensor, weight: Tensor) -> MixtureSameFamily:
    """q(s) = Σ_i Σ_j π_ij / M Normal(s; μ_ij, σ²_ij).

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        mean: μ of M images, `(M, K, D)`.
        var: σ², `(M, K, D)`.
        weight: π, `(M, K)`.

    Returns:
        A mixture of MK Gaussians, whose samples are `(D,)`.

    Examples:
        >>> mean, weight = torch.randn(9, 5, 8), torch.full((9, 5), 0.2)
        >>> aggregate_posterior(mean, torch.ones(9, 5, 8), weight).sample((3,)).shape
        torch.Size([3, 8])
    """
    scale = var.flatten(0, 1).clamp_min(_LEAST_VAR).sqrt()
    components = Independent(Normal(mean.flatten(0, 1), scale), 1)
    return MixtureSameFamily(Categorical(weight.flatten()), components)
