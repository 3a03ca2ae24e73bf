"""An image's slots as a Gaussian mixture, and what can be done with such mixtures."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from unbraid.shared.encoders.layers import merge_targets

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
    """A, `(B, N, K)`, summing to one over the slots. It is 0 for padding."""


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
        offsets = mean[:, :, None] - mean[:, None]  # (B, K, K, D)
        distances = (offsets.square() / (var[:, :, None] + var[:, None])).mean(-1)
        owner = merge_targets(distances < reach**2, weight)

        # Row j of `share` weighs the slots that j takes over. An emptied slot keeps its moments.
        share = owner.mT * weight[:, None] + torch.diag_embed(torch.full_like(weight, 1e-12))
        share = share / share.sum(-1, keepdim=True)
        pooled_mean = share @ mean
        var_between = (share[..., None] * (mean[:, None] - pooled_mean[:, :, None]).square()).sum(2)
        pooled_weight = (weight[:, None] @ owner)[:, 0]
        return Mixture(pooled_mean, share @ var + var_between, pooled_weight, attention @ owner)


def surviving_slots(
    weight: Tensor, threshold: float | None, merge: float | None = None
) -> Tensor | None:
    """Which slots survive pruning. An image's heaviest always does.

    Args:
        weight: π, `(B, K)`.
        threshold: What π must exceed.
        merge: After a merge, the threshold is at least 0.

    Returns:
        `(B, K)`; or without either, None for all.
    """
    if threshold is None and merge is None:
        return None
    is_heaviest = weight == weight.amax(-1, keepdim=True)
    return (weight > (threshold or 0)) | is_heaviest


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
