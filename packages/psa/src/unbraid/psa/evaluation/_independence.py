"""Which runs are separate trainings, so that their agreement is evidence of anything."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from unbraid.psa.recipes.base import Trained


def dependent_pairs(models: Mapping[str, Trained]) -> dict[tuple[str, str], str]:
    """The pairs of runs that are no independent trainings, each with the reason."""
    reasons = {
        (first, second): _dependence(models[first], models[second])
        for first, second in itertools.combinations(models, 2)
    }
    return {pair: reason for pair, reason in reasons.items() if reason is not None}


def _dependence(first: Trained, second: Trained) -> str | None:
    if _equal(first.run.weights(), second.run.weights()):
        return "they have the same weights"
    if first.run.record["seed"] == second.run.record["seed"]:
        return f"both were trained from seed {first.run.record['seed']}"
    if _equal(first.run.initial_weights(), second.run.initial_weights()):
        return "they were trained from the same first weights"
    return None


def _equal(first: Mapping[str, Tensor] | None, second: Mapping[str, Tensor] | None) -> bool:
    if first is None or second is None or first.keys() != second.keys():
        return False
    return all(torch.equal(first[name], second[name]) for name in first)
