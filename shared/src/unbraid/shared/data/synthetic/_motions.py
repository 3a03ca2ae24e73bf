"""Generated sequences whose motions are known."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SWITCH = 0.1  # the chance that a motion starts at first, and that it starts or stops later
_SPEED_SCALE = 0.1  # of the paper's Laplace distribution
_SPEED_RANGE = (0.3, 1.7)  # its rare tails are cut off here


class Clips(NamedTuple):
    """Frames `(B, T + 1, 3, H, W)` in 0..1. Spikes and speeds, if known, are `(B, T, motions)`."""

    frames: Tensor
    spikes: Tensor | None = None
    speeds: Tensor | None = None

    def select(self, rows: slice | list[int]) -> "Clips":
        """These clips only."""
        truth = (None if part is None else part[rows] for part in (self.spikes, self.speeds))
        return Clips(self.frames[rows], *truth)


class KnownMotions(ABC):
    """An endless supply of clips, made by moving `len(self)` items."""

    motions: tuple[str, ...]
    origin: str
    fingerprint: str
    varies_speed: bool

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def split(self, share: float) -> tuple[Self, Self]:
        """Divide the items in two.

        Args:
            share: Of the items, to hold out.

        Returns:
            A generator to train on, and one of the held-out items.
        """

    @abstractmethod
    def _move(self, spikes: Tensor, speeds: Tensor, size: int, rng: np.random.Generator) -> Clips:
        """Move random items as told, as far as they can be."""

    def draw(self, count: int, steps: int, size: int, seed: int | Sequence[int]) -> Clips:
        """Clips whose spikes are Markov and never all off, at speeds from Laplace(1, 0.1).

        Args:
            count: How many clips.
            steps: T, the frame pairs in each.
            size: Pixels a side.
            seed: Sets everything that is random.

        Returns:
            `frames` `(count, T + 1, 3, size, size)`, and `spikes` and `speeds` `(count, T,
            motions)`.
        """
        rng = np.random.default_rng(seed)
        spikes = markov_spikes(rng, count, steps, len(self.motions))
        scale = _SPEED_SCALE if self.varies_speed else 0.0
        speeds = rng.laplace(1, scale, spikes.shape).clip(*_SPEED_RANGE)
        return self._move(torch.tensor(spikes), torch.tensor(speeds).float(), size, rng)

    def steady(self, on: Sequence[int], count: int, steps: int, size: int, seed: int) -> Clips:
        """Clips in which only the motions numbered in `on` act, at speed 1 throughout.

        Args:
            on: The numbers of the motions.
            count: How many clips.
            steps: T, the frame pairs in each.
            size: Pixels a side.
            seed: Sets everything that is random.

        Returns:
            `frames` `(count, T + 1, 3, size, size)`, and `spikes` and `speeds` `(count, T,
            motions)`.
        """
        spikes = torch.zeros(count, steps, len(self.motions))
        spikes[..., list(on)] = 1
        return self._move(spikes, torch.ones_like(spikes), size, np.random.default_rng(seed))


def markov_spikes(
    rng: np.random.Generator, count: int, steps: int, motions: int
) -> NDArray[np.float32]:
    """`(count, steps, motions)`, with P(on) = 0.1 + 0.8 × the last spike, given that some is on."""
    states, chances = _chain(motions)
    now = np.zeros(count, int)
    path = []
    for _ in range(steps):
        now = (rng.random((count, 1)) >= chances[now]).sum(1).clip(max=len(states) - 1)
        path.append(states[now])
    return np.stack(path, 1)


@functools.cache
def _chain(motions: int) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Every multi-hot state, all-off first, and the cumulative chances of going from each."""
    states = np.array(list(itertools.product((0, 1), repeat=motions)), np.float32)
    chances = np.where(states[:, None] == states, 1 - _SWITCH, _SWITCH).prod(-1)
    chances[:, 0] = 0
    return states, chances.cumsum(1) / chances.sum(1, keepdims=True)
