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
from unbraid.shared.data.video._sampling import Note
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic, scratch_for

_RECIPE = 4  # raise this when decoding or resizing changes its results

TimedFrames = Iterable[tuple[float, Tensor]]
"""One video: the true time of each frame, and its pixels."""

Decode = Callable[[Note], Iterable[TimedFrames]]
"""Given a way to leave notes, the frames of each of some videos."""


@dataclass(frozen=True)
class CachedFrames:
    """The frames of one or more videos, end to end in a file named by their hash."""

    path: Path
    size: int
    lengths: NDArray[np.int64]
    digests: NDArray[np.str_]
    """A hash of each video's own frames."""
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
def cache_frames(key: str | None, size: int, decode: Decode) -> CachedFrames:
    """Return the frames that are kept under `key`, or else decode, resize and keep them.

    Without a key, as for data in memory, the frames are always decoded.
    """
    folder = cache_folder("frames")
    recipe = f"{_RECIPE}:{size}:{key}".encode(errors="backslashreplace")
    index = folder / f"{hashlib.sha256(recipe).hexdigest()}.npz"
    kept = None if key is None else _read_index(index, size)
    if kept is not None:
        return kept
    with writing_cache(folder):
        made = _write_frames(folder, size, decode)
        if key is not None:
            _write_index(index, made)
    return made


def _write_index(index: Path, cached: CachedFrames) -> None:
    with atomic(index, durable=False) as scratch:
        np.savez(
            scratch,
            name=cached.path.name,
            lengths=cached.lengths,
            digests=cached.digests,
            times=cached.times,
            aspect=cached.aspect,
            notes=np.array(cached.notes, str),
        )


def _read_index(index: Path, size: int) -> CachedFrames | None:
    """None if the index or its frames are missing or damaged."""
    damaged = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with suppress(*damaged), np.load(index) as stored:
        kept = CachedFrames(
            path=index.parent / str(stored["name"]),
            size=size,
            lengths=stored["lengths"],
            digests=stored["digests"],
            times=stored["times"],
            aspect=float(stored["aspect"]),
            notes=tuple(stored["notes"].tolist()),
        )
        if kept.path.stat().st_size == len(kept.times) * 3 * size**2:
            touch(index, kept.path)
            return kept
    return None


def _write_frames(folder: Path, size: int, decode: Decode) -> CachedFrames:
    scratch = folder / f".{uuid.uuid4().hex}.partial"
    aspect = 1.0
    notes: list[str] = []
    times: list[float] = []
    ends = [0]
    digests = []
    with scratch_for(scratch, folder), ExitStack() as tidy:
        tidy.callback(scratch.unlink, missing_ok=True)
        with scratch.open("wb") as file:
            for frames in decode(notes.append):
                digest = hashlib.sha256()
                for seconds, pixels in frames:
                    if not times:
                        aspect = pixels.shape[2] / pixels.shape[1]
                    data = frame_bytes(pixels, size).contiguous().numpy().tobytes()
                    file.write(data)
                    digest.update(data)
                    times.append(seconds)
                ends.append(len(times))
                digests.append(digest.hexdigest()[:24])
            file.flush()
            os.fsync(file.fileno())
        name = hashlib.sha256("".join(digests).encode()).hexdigest()
        path = scratch.replace(folder / f"{name}.rgb")
    return CachedFrames(
        path, size, np.diff(ends), np.array(digests), np.array(times), aspect, tuple(notes)
    )
