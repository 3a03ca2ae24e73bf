"""What a loss returns. It needs no trainer."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Losses(NamedTuple):
    """The scalar to minimise, and named scalars to log beside it.

    Attributes:
        total: A scalar with gradients.
        terms: Scalars by name. Every process must give the same names.
    """

    total: Tensor
    terms: Mapping[str, Tensor]


def weighted_sum(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Losses:
    """Each term's mean, and their sum under `weights`, in which a term that is absent has 1."""
    means = {name: term.mean() for name, term in terms.items()}
    total = torch.stack([weights.get(name, 1) * mean for name, mean in means.items()]).sum()
    return Losses(total, means)
