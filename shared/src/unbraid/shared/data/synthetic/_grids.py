"""Walks over a grid of factors, stored as Shapes3D is."""

import copy
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data.images._arrays import as_pixels, check_stack
from unbraid.shared.data.synthetic._motions import Clips, KnownMotions
from unbraid.shared.data.video._frame_cache import CachedFrames, cache_frames
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.storage import file_stamp

_SHAPES3D = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
_BLOCK_BYTES = 15_000 * 64 * 64 * 3  # a compressed HDF5 file is only quick to read in large blocks
_MOST_MOTIONS = 10


class FactorGrid(KnownMotions):
    """Each active motion moves one factor to its next value. Hues go round; others stop at the end.

    Args:
        path: An .npz or HDF5 file with `images`, and `labels` `(N, factors)` that hold every
            combination. `factors` may name the columns; six are otherwise taken for Shapes3D's.
        size: The side that frames are resized to.
        moving: The factors that move. By default Shapes3D's hues and scale, or all but the last.
            The combinations of the others are the items, which `split` divides.
    """

    varies_speed = False

    def __init__(self, path: Path, size: int, moving: Sequence[str] | None = None) -> None:
        file, self.origin = ArrayFile(path), str(path)
        images, labels, names = (file.find([name]) for name in ("images", "labels", "factors"))
        if images is None or labels is None or labels.shape != (images.shape[0], labels.shape[-1]):
            raise InputError(f"{path} is no factor grid: it needs `images`, and `labels` (N, F).")
        check_stack(tuple(images.shape), f"The images of {path}")
        places = [np.unique(column, return_inverse=True)[1] for column in np.array(labels[:]).T]
        usual = _SHAPES3D if len(places) == 6 else [f"factor_{i}" for i in range(len(places))]
        known = tuple(usual if names is None else np.array(names[:]).astype(str).tolist())
        if len(known) != len(places):
            raise InputError(f"{path} names {len(known)} factors, but has {len(places)} columns.")
        self.motions = tuple(moving or (known[:4] if known == _SHAPES3D else known[:-1]))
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
        self._frames = _cached(path, size)
        self.fingerprint = f"{self._frames.path.stem}:{','.join(self.motions)}"

    def __len__(self) -> int:
        return len(self._items)

    def split(self, share: float) -> tuple[Self, Self]:
        cut = len(self) - math.ceil(share * len(self))
        used, held_out = copy.copy(self), copy.copy(self)
        used._items, held_out._items = self._items[:cut], self._items[cut:]
        return used, held_out

    def _move(self, spikes: Tensor, speeds: Tensor, size: int, rng: np.random.Generator) -> Clips:
        if size != self._frames.size:
            raise InputError(f"This grid was opened at {self._frames.size} px, not at {size}.")
        round_trip = np.array(["hue" in name for name in self.motions])
        walked = np.pad(spikes.long().numpy().cumsum(1), ((0, 0), (1, 0), (0, 0)))
        room = np.where(round_trip, self._sizes, (self._sizes - walked[:, -1]).clip(min=1))
        walked += rng.integers(room)[:, None]
        walked = np.where(round_trip, walked, np.minimum(walked, self._sizes - 1))
        items = rng.choice(self._items, (len(spikes), 1))
        rows = self._table[(*np.moveaxis(walked % self._sizes, -1, 0), items)]
        frames = self._frames.gather(rows.ravel().tolist(), 1)[:, 0].float().div_(255)
        moved = torch.from_numpy(np.diff(walked, axis=1)).float()
        return Clips(frames.unflatten(0, rows.shape), moved, speeds)


def _cached(path: Path, size: int) -> CachedFrames:
    def reel() -> Iterator[tuple[float, Tensor]]:
        images = ArrayFile(path).find(["images"])
        assert images is not None
        block = max(_BLOCK_BYTES // math.prod(images.shape[1:]), 1)
        for start in track(
            range(0, images.shape[0], block), "Resizing", -(-images.shape[0] // block)
        ):
            for index, image in enumerate(images[start : start + block], start):
                yield 0.0, as_pixels(image, f"Image {index} of {path}")

    return cache_frames(f"grid:{file_stamp(path)}", size, lambda _: [reel()])
