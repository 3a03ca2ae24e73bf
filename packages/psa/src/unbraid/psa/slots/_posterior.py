"""The aggregate posterior: the distribution of a slot, over the whole data set."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from unbraid.shared.errors import InputError
from unbraid.shared.training import Run, read_tensors, write_tensors

_FILE = "posterior.safetensors"
_PARTS = ("mean", "var", "weight")
_LEAST_VAR = 1e-8  # plain slot attention's slots are points


def aggregate_posterior(mean: Tensor, var: Tensor, weight: Tensor) -> MixtureSameFamily:
    """q(s) = Σ_i Σ_j π_ij / M Normal(s; μ_ij, σ²_ij).

    Args:
        mean: μ of M images, `(M, K, D)`.
        var: σ², `(M, K, D)`.
        weight: π, `(M, K)`.

    Returns:
        A mixture of MK Gaussians, whose samples are `(D,)`.
    """
    scale = var.flatten(0, 1).clamp_min(_LEAST_VAR).sqrt()
    components = Independent(Normal(mean.flatten(0, 1), scale), 1)
    return MixtureSameFamily(Categorical(weight.flatten()), components)


def has_posterior(run: Run) -> bool:
    """Whether the run's posterior is whole, and that of its newest weights."""
    try:
        facts = read_tensors(run.path / _FILE, metadata_only=True)[1]
    except InputError:
        return False
    return bool(facts.get("step") == run.step)


def save_posterior(run: Run, mixtures: Iterable[Sequence[Tensor]]) -> None:
    """Keep the means, variances and weights of some images in the run's folder."""
    parts = map(torch.cat, zip(*mixtures, strict=True))
    write_tensors(run.path / _FILE, dict(zip(_PARTS, parts, strict=True)), {"step": run.step})


def load_posterior(run: Run) -> MixtureSameFamily:
    """What `save_posterior` kept."""
    if run.packed:
        raise InputError(f"{run.path} is packed, and sampling needs the training images' slots.")
    if not has_posterior(run):
        raise InputError(f"{run.path} has no {_FILE} for its weights. Run its `psa train` again.")
    return aggregate_posterior(**read_tensors(run.path / _FILE)[0])
