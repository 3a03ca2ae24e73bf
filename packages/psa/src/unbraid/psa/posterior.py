"""The aggregate posterior: the distribution of a slot, over the whole data set."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from unbraid.shared.errors import InputError
from unbraid.shared.training import read_tensors, write_tensors

__all__ = ["aggregate_posterior"]

POSTERIOR_FILE = "posterior.safetensors"
_PARTS = ("mean", "var", "weight")
_LEAST_VAR = 1e-8  # plain slot attention's slots are points


def aggregate_posterior(mean: Tensor, var: Tensor, weight: Tensor) -> MixtureSameFamily:
    """q(s) = Σ_i Σ_j π_ij / M Normal(s; μ_ij, σ²_ij), from `(M, K, D)` twice and `(M, K)`."""
    scale = var.flatten(0, 1).clamp_min(_LEAST_VAR).sqrt()
    components = Independent(Normal(mean.flatten(0, 1), scale), 1)
    return MixtureSameFamily(Categorical(weight.flatten()), components)


def save_posterior(run: Path, mixtures: Iterable[Sequence[Tensor]]) -> None:
    """Keep the means, variances and weights of some images in the run's folder."""
    columns = zip(*mixtures, strict=True)
    write_tensors(run / POSTERIOR_FILE, dict(zip(_PARTS, map(torch.cat, columns), strict=True)), {})


def load_posterior(run: Path) -> MixtureSameFamily:
    """What `save_posterior` kept."""
    tensors = read_tensors(run / POSTERIOR_FILE)[0] if (run / POSTERIOR_FILE).exists() else {}
    if set(tensors) != set(_PARTS):
        raise InputError(f"{run} has no whole {POSTERIOR_FILE}. Run its `psa train` command again.")
    return aggregate_posterior(**tensors)
