"""What all recipes share."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.layers import TwoSpaces
from unbraid.shared.errors import InputError
from unbraid.shared.training import Run, seeded


@dataclass(frozen=True)
class Parts:
    """What a model needs beside its settings.

    Attributes:
        shape: Of a sample: `(F,)`, `(C, H, W)` or `(C, X, Y, Z)`.
        encoder: The user's own module, from a batch to vectors.
    """

    shape: tuple[int, ...]
    encoder: nn.Module | None = None


Builder = Callable[[SepCLRConfig, Parts], TwoSpaces]


def first_model(build: Builder, config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Build a model with the random weights that the run's seed gives."""
    with seeded(config.seed):
        return build(config, parts)


def saved_model(build: Builder, run: Run, config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Build a model, and fill it with the run's weights."""
    model = first_model(build, config, parts)
    run.load_model(model)
    return model


def output_width(encoder: nn.Module, shape: tuple[int, ...]) -> int:
    """How many numbers `encoder` gives for one sample of `shape`."""
    trial = copy.deepcopy(encoder).cpu().eval()
    try:
        with torch.no_grad():
            return int(trial(torch.zeros(2, *shape))[0].numel())
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The encoder given cannot take a batch of {shape}: {error}") from error
