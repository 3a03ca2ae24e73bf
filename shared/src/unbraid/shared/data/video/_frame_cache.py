"""Frames that are decoded and resized once, and then read from the disk a few at a time."""

import hashlib
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.cache import cache_folder, touch, writing_cache
from unbraid.shared.data.images._resize import Resize
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic, scratch_for

_RECIPE = 3  # raise this when decoding or resizing changes its results

TimedFrames = Iterable[tuple[float, Tensor]]
"""One recording: each frame's own time, and its pixels."""


@dataclass(frozen=True)
class CachedFrames:
    """The frames of one or more recordings, end to end in a file named by their hash."""

    path: Path
    size: int
    lengths: NDArray[np.int64]
    digests: NDArray[np.str_]
    """A hash of each recording's own frames."""
    times: NDArray[np.float64]
    aspect: float
    """Width over height, before resizing."""
    notes: tuple[str, ...]
    """What was amiss in the source."""

    def read(self, start: int, count: int) -> Tensor:
        """uint8 `(count, 3, size, size)`."""
        return self.gather([start], count)[0]

    def gather(self, starts: Sequence[int], count: int) -> Tensor:
        """uint8 `(len(starts), count, 3, size, size)`: a run of frames from each start."""
        runs = np.empty((len(starts), count, 3, self.size, self.size), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for run, start in zip(runs, starts, strict=True):
                file.seek(start * 3 * self.size**2)
                if file.readinto(run.data) != run.size:
                    raise InputError(f"{self.path} has been cut short. Run the command again.")
        return torch.from_numpy(runs)


def frame_bytes(pixels: Tensor, size: int) -> Tensor:
    """A whole frame as a model sees it: uint8 `(3, size, size)`."""
    return (Resize(size, size)(pixels) * 255).round().byte()


@on_main
def cache_frames(
    key: str | None, size: int, reels: Callable[[Callable[[str], None]], Iterable[TimedFrames]]
) -> CachedFrames:
    """The frames kept under `key`, or else those of `reels`, which is given a way to leave notes.

    Without a key, as for data in memory, the frames are read anew.
    """
    folder = cache_folder("frames")
    recipe = f"{_RECIPE}:{size}:{key}".encode(errors="backslashreplace")
    index = folder / f"{hashlib.sha256(recipe).hexdigest()}.npz"
    if key is not None and (kept := _kept(index, size)):
        return kept
    with writing_cache(folder):
        made = _write(folder, size, reels)
        if key is not None:
            with atomic(index, durable=False) as scratch:
                np.savez(
                    scratch,
                    name=made.path.name,
                    lengths=made.lengths,
                    digests=made.digests,
                    times=made.times,
                    aspect=made.aspect,
                    notes=np.array(made.notes, str),
                )
    return made


def _kept(index: Path, size: int) -> CachedFrames | None:
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(index) as f:
        path, lengths, digests = index.parent / str(f["name"]), f["lengths"], f["digests"]
        aspect, notes = float(f["aspect"]), tuple(f["notes"].tolist())
        kept = CachedFrames(path, size, lengths, digests, f["times"], aspect, notes)
        if path.stat().st_size == len(kept.times) * 3 * size**2:
            touch(index, path)
            return kept
    return None


def _write(
    folder: Path, size: int, reels: Callable[[Callable[[str], None]], Iterable[TimedFrames]]
) -> CachedFrames:
    scratch, aspect = folder / f".{uuid.uuid4().hex}.partial", 1.0
    notes: list[str] = []
    times: list[float] = []
    ends, digests = [0], []
    with scratch_for(scratch, folder), ExitStack() as tidy:
        tidy.callback(scratch.unlink, missing_ok=True)
        with scratch.open("wb") as file:
            for reel in reels(notes.append):
                digest = hashlib.sha256()
                for seconds, pixels in reel:
                    aspect = aspect if times else pixels.shape[2] / pixels.shape[1]
                    data = frame_bytes(pixels, size).contiguous().numpy().tobytes()
                    file.write(data)
                    digest.update(data)
                    times.append(seconds)
                ends.append(len(times))
                digests.append(digest.hexdigest()[:24])
            file.flush()
            os.fsync(file.fileno())
        path = scratch.replace(
            folder / f"{hashlib.sha256(''.join(digests).encode()).hexdigest()}.rgb"
        )
    return CachedFrames(
        path, size, np.diff(ends), np.array(digests), np.array(times), aspect, tuple(notes)
    )
