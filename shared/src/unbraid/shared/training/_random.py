"""Randomness that depends on the seed and the step alone, so that resuming has no state to lose."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.shared.processes import forked_rng


def reseed(*key: int, device: torch.device | None = None) -> None:
    """Seed torch, on the CPU and on `device`, from `key`."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def seeded(*key: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch, on the CPU and on `device`, from `key`. The caller's state is put back after.

    Args:
        device: Another generator to seed.
        *key: Whole numbers that together set the seed.

    Yields:
        Nothing.
    """
    with forked_rng(device or torch.device("cpu")):
        reseed(*key, device=device)
        yield


class Epochs:
    """An endless stream of shuffled passes over `count` samples, cut into equal batches.

    Args:
        count: Of samples.
        batch_size: Of each batch. One may span two passes.
        seed: Sets the order.
    """

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self.count = count
        self.batch_size = batch_size
        self.seed = seed
        self._epoch = -1
        self._order = np.arange(0)

    def __call__(self, batch: int) -> NDArray[np.int64]:
        """The indices in batch number `batch`."""
        start = batch * self.batch_size
        stop = (batch + 1) * self.batch_size
        parts = []
        for epoch in range(start // self.count, (stop - 1) // self.count + 1):
            first = epoch * self.count
            parts.append(self._shuffle(epoch)[max(start - first, 0) : stop - first])
        return np.concatenate(parts)

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
        return self._order
