"""Walks over a grid of factors, such as Shapes3D."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data.synthetic._grid_files import open_grid
from unbraid.shared.data.synthetic._motions import Clips, KnownMotions
from unbraid.shared.data.video._frame_cache import cache_frames
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_MOST_MOTIONS = 10


class FactorGrid(KnownMotions):
    """Each active motion moves one factor to its next value. Colours go round; others stop.

    Args:
        path: An .npz or HDF5 file with `images`, and `labels` `(N, factors)` that hold every
            combination. `factors` may name the columns; six are otherwise taken for Shapes3D's.
            Or the folder of Falcor3D or Isaac3D.
        size: The side that frames are resized to.
        moving: The factors that move. By default Shapes3D's hues and scale, all but Isaac3D's
            shape, or all but the last. The combinations of the others are the items, which `split`
            divides.
        limits: On the size of a folder's images.
    """

    varies_speed = False

    def __init__(
        self,
        path: Path,
        size: int,
        moving: Sequence[str] | None = None,
        *,
        limits: Limits = USUAL_LIMITS,
    ) -> None:
        grid = open_grid(Path(path), limits)
        self.origin = str(path)
        places = [np.unique(column, return_inverse=True)[1] for column in grid.labels.T]
        known = grid.factors
        self.motions = tuple(moving or grid.moving)
        if not 0 < len(self.motions) <= _MOST_MOTIONS or not set(self.motions) < set(known):
            raise InputError(
                f"--moving: choose up to {_MOST_MOTIONS} of the factors of {path}, and leave one "
                f"out to hold out by: {', '.join(known)}."
            )
        order = [known.index(name) for name in dict.fromkeys((*self.motions, *known))]
        sizes = [int(places[axis].max()) + 1 for axis in order]
        table = np.full(sizes if math.prod(sizes) <= len(places[0]) else 1, -1)
        if table.shape == tuple(sizes):
            table[tuple(places[axis] for axis in order)] = np.arange(len(places[0]))
        if table.min() < 0:
            raise InputError(f"{path} lacks some combinations of its factors' values {sizes}.")
        self._sizes = np.array(sizes[: len(self.motions)])
        self._table = table.reshape(*self._sizes, -1)
        self._items = np.random.default_rng(0).permutation(self._table.shape[-1])
        self._frames = cache_frames(
            f"grid:{grid.stamp}", size, lambda _: [((0.0, image) for image in grid.images())]
        )
        self.fingerprint = f"{self._frames.path.stem}:{','.join(self.motions)}"

    def __len__(self) -> int:
        return len(self._items)

    def split(self, share: float) -> tuple[Self, Self]:
        cut = len(self) - math.ceil(share * len(self))
        used = copy.copy(self)
        held_out = copy.copy(self)
        used._items = self._items[:cut]
        held_out._items = self._items[cut:]
        return used, held_out

    def _move(self, spikes: Tensor, speeds: Tensor, size: int, rng: np.random.Generator) -> Clips:
        if size != self._frames.size:
            raise InputError(f"This grid was opened at {self._frames.size} px, not at {size}.")
        round_trip = np.array(["hue" in name or "color" in name for name in self.motions])
        walked = np.pad(spikes.long().numpy().cumsum(1), ((0, 0), (1, 0), (0, 0)))
        room = np.where(round_trip, self._sizes, (self._sizes - walked[:, -1]).clip(min=1))
        walked += rng.integers(room)[:, None]
        walked = np.where(round_trip, walked, np.minimum(walked, self._sizes - 1))
        items = rng.choice(self._items, (len(spikes), 1))
        rows = self._table[(*np.moveaxis(walked % self._sizes, -1, 0), items)]
        frames = self._frames.gather(rows.ravel().tolist(), 1)[:, 0].float().div_(255)
        moved = torch.from_numpy(np.diff(walked, axis=1)).float()
        return Clips(frames.unflatten(0, rows.shape), moved, speeds)
