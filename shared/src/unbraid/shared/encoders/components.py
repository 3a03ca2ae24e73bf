"""Tokens in which an object's patches cluster, from a frozen backbone's features."""

import math
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import safetensors
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.encoders.layers import grid_positions

GENERAL = 34
"""How many principal components the prior of everyday photos has."""
CLUSTER_THRESHOLDS = (0.5, 0.6, 0.7)
"""The thresholds of `cluster` that suit those components."""

_MOST_OFFSET = 0.7  # how far a photo's mean may lie from the prior's, in units of its own spread
_ATTENTION_WEIGHT = (
    0.5  # of the class token's attention in the saliency, beside the first component
)
_CELLS = 40_000  # enough for a stable covariance
_LEAST_PULL = 0.1  # between cells however far apart, so that a long object can stay one
_POSITION_WEIGHT = 0.2  # of a token's two coordinates, beside its unit vector


class Prior(NamedTuple):
    """The mean `(C,)` and the leading axes `(C, GENERAL)` of queries, keys and tokens.

    The components have a mean variance of one, and the first is greater on objects.
    """

    mean: Tensor
    axes: Tensor
    first_deviation: Tensor

    @classmethod
    def fit(cls, features: Tensor, width: int) -> "Prior":
        """From `(B, C, h, w)`. The first `width` channels are used, and the last is attention."""
        cells = some_cells(features)
        mean, axes, deviation = principal_axes(cells[:, :width], GENERAL)
        first = (cells[:, : len(mean)] - mean) @ axes[:, 0]
        attention = cells[:, -1] - cells[:, -1].mean()
        if first @ attention < 0:  # an axis has no sign of its own, and attention goes to objects
            axes[:, 0] *= -1
        usual = deviation.square().mean().sqrt()
        return cls(mean, axes / usual, deviation[0] / usual)

    @classmethod
    def shipped(cls, fingerprint: str) -> "Prior | None":
        """That of everyday photos, if these weights have one. `benchmarks/prior.py` fits it."""
        file = resources.files(__package__).joinpath("prior.safetensors")
        with resources.as_file(file) as path, safetensors.safe_open(path, "pt") as stored:
            if fingerprint != stored.metadata()["fingerprint"]:
                return None
            return cls(*(stored.get_tensor(name) for name in cls._fields))

    def apply(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """From `(B, N, C)` as for `fit`, to the components `(B, N, GENERAL)` and a saliency."""
        general = (cells[..., : len(self.mean)] - self.mean) @ self.axes
        # Scans or micrographs lie far from everyday photos, and all their cells would be alike.
        var, offset = torch.var_mean(general, 1, keepdim=True, correction=0)
        allowed = _MOST_OFFSET * var.sum(-1, keepdim=True).sqrt()
        excess = (1 - allowed / offset.norm(dim=-1, keepdim=True).clamp_min(1e-9)).relu()
        general = general - excess * offset
        attention = functional.layer_norm(cells[..., -1], cells.shape[1:2])
        return general, general[..., 0] / self.first_deviation + _ATTENTION_WEIGHT * attention


def cluster(cells: Tensor, grid: Sequence[int], thresholds: Sequence[float]) -> Tensor:
    """Pull each cell towards the similar cells near it, once for each of `thresholds`.

    Args:
        cells: `(B, h w, D - 2)`.
        grid: `(h, w)`.
        thresholds: The cosine below which two cells have no pull.

    Returns:
        Unit vectors with two coordinates of position, `(B, h, w, D)`.
    """
    u = functional.normalize(cells, dim=-1)
    positions = grid_positions(grid, device=cells.device)
    distances = sum((axis[:, None] - axis).square_() for axis in positions.T)
    nearness = _LEAST_PULL + torch.as_tensor(-2 * distances).exp_()
    for threshold in thresholds:
        similarity = u @ u.mT
        affinity = (similarity - threshold).relu().square() * nearness.to(similarity.dtype)
        u = functional.normalize(affinity @ u, dim=-1)
    tokens = torch.cat([u.float(), (_POSITION_WEIGHT * positions).expand(len(u), -1, -1)], -1)
    return tokens.reshape(len(u), *grid, -1)


def some_cells(features: Tensor) -> Tensor:
    """Up to 40,000 rows `(n, C)` from `(B, C, h, w)`, on the CPU."""
    cells = features.movedim(1, -1).flatten(0, 2)
    return cells[:: math.ceil(len(cells) / _CELLS)].float().cpu()


def principal_axes(cells: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of `(n, C)`, `count` axes and their deviations. Each third of C weighs alike."""
    var, mean = torch.var_mean(cells, 0, correction=0)
    scale = var.view(3, -1).mean(1).sqrt().clamp_min(1e-6).repeat_interleave(len(var) // 3)
    standard = (cells - mean) / scale
    values, axes = torch.linalg.eigh((standard.T @ standard).double() / len(cells))
    spare = (0, count - len(values))  # negative padding drops the minor axes
    deviation = functional.pad(values.flip(0).clamp_min(0).sqrt(), spare).clamp_min(1e-6)
    return mean, functional.pad(axes.flip(1), spare).float() / scale[:, None], deviation.float()
