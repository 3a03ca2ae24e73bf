"""Encoders from pixels or frozen features `(B, C, H, W)` to tokens `(B, h, w, D)`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.encoders.components import cluster
from unbraid.shared.encoders.layers import ConvEncoder, at_least_float32, grid_positions

_THRESHOLDS = (0.35, 0.43, 0.51)  # rising, since each round makes all neighbours more alike


class Standardise(nn.Module):
    """Centres each channel, and gives each of `groups` runs of channels a mean variance of one."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def adapt(self, features: Tensor) -> None:
        """Take the statistics from a sample."""
        var, mean = torch.var_mean(features.movedim(1, -1).flatten(0, 2), 0, correction=0)
        self.mean[:, 0, 0] = mean
        pooled = var.view(self.groups, -1).mean(1, keepdim=True)
        self.scale.view(self.groups, -1).copy_(pooled.sqrt().clamp_min(1e-6))

    def forward(self, features: Tensor) -> Tensor:
        """Standardise `(B, C, H, W)`."""
        return (features - self.mean).div_(self.scale)


class MlpTokens(nn.Module):
    """Adds a linear code of each cell's position, then applies an MLP and a layer norm."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.place = nn.Linear(2, channels)
        self.mlp = nn.Sequential(
            nn.Linear(channels, channels), nn.LeakyReLU(inplace=True), nn.Linear(channels, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Encode."""
        cells = features.movedim(1, -1)
        place = self.place(
            grid_positions(cells.shape[1:3], device=cells.device).to(self.place.weight.dtype)
        )
        tokens = at_least_float32(self.mlp(cells + place.unflatten(0, cells.shape[1:3])))
        return functional.layer_norm(tokens, tokens.shape[-1:])


class ConvTokens(nn.Sequential):
    """A conv net, then `MlpTokens`: from `(B, channels, H, W)` in 0..1 to `(B, h, w, D)`.

        z = LayerNorm(MLP(conv(x) + W position))

    Kori et al. (2024), https://arxiv.org/abs/2406.07141.

    Args:
        channels: Of the images.
        width: D.
        hidden: Channels of each convolution.
        strides: One for each convolution.
        kernel: Their odd kernel size.

    Examples:
        >>> ConvTokens(3, 8, hidden=8, strides=(2,), kernel=3)(torch.rand(2, 3, 16, 16)).shape
        torch.Size([2, 8, 8, 8])
    """

    def __init__(
        self, channels: int, width: int, *, hidden: int, strides: Sequence[int], kernel: int
    ) -> None:
        super().__init__(ConvEncoder(channels, hidden, strides, kernel), MlpTokens(hidden, width))


class AffinityTokens(nn.Module):
    """Pulls each patch towards the similar patches near it, so that an object's tokens cluster.

    From u = unit(W x), each round r sets u[n] to unit(Σ_m a[n, m] u[m]), where

        a[n, m] = relu(u[n] · u[m] - threshold[r])² (0.1 + exp(-2 ‖p[n] - p[m]‖²))

    and p is the position in -1..1. Nearness keeps two objects of one kind apart. The token is u
    with 0.2 p appended. Only W is learned: left to the reconstruction loss, the weight of p grows
    and the slots turn into tiles.

    Args:
        channels: Of the features.
        width: D, of the tokens, with their two coordinates of position.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Parameter(torch.randn(channels, width - 2))

    @torch.no_grad()
    def adapt(self, features: Tensor) -> None:
        """Start W at the principal components of a sample of centred features.

        Args:
            features: `(B, C, h, w)`.
        """
        cells = features.movedim(1, -1).flatten(0, 2)
        axes = torch.linalg.eigh((cells.T @ cells).cpu().double()).eigenvectors.flip(1)
        count = min(self.project.shape)
        # Entries of size one, like the random start's, so that Adam turns the axes gently.
        self.project[:, :count] = axes[:, :count].to(self.project) * len(axes) ** 0.5

    def forward(self, features: Tensor) -> Tensor:
        """Project the features, and run the rounds.

        Args:
            features: `(B, C, h, w)`.

        Returns:
            Tokens, `(B, h, w, D)`.
        """
        tokens = cluster(features.flatten(2).mT @ self.project, features.shape[2:], _THRESHOLDS)
        return tokens * math.sqrt(tokens.shape[-1])
