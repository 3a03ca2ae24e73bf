"""Footage that comes as arrays."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data.images._arrays import as_array, as_pixels, count_of
from unbraid.shared.data.images._brightness import unit_range, value_bounds
from unbraid.shared.data.video import _reading
from unbraid.shared.data.video._frame_cache import TimedFrames, cache_frames
from unbraid.shared.data.video._recordings import (
    LAYOUTS,
    SEQUENCE_KEYS,
    Footage,
    Recording,
    Reel,
    Reels,
)
from unbraid.shared.data.video._stills import LazyFrame
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.storage import file_stamp


def array_reels(data: Any, fps: float, frame_rate: float | None) -> Reels:
    """The sequences of an array file, an array, a list, a data set or a mapping."""
    key, origin, rate = None, f"the {type(data).__name__} given", frame_rate or fps
    if isinstance(data, Path):
        file, key, origin = ArrayFile(data), f"{fps}:{rate}:{file_stamp(data)}", str(data)
        wanted = (*SEQUENCE_KEYS, "spikes", "speeds", "motions")
        data = {name: file.find([name]) for name in wanted if name in file.names} or {
            "sequences": file.find(["images"]) if data.suffix.lower() == ".npy" else None
        }
    arrays = data if isinstance(data, Mapping) else {"sequences": data}
    stack = next((arrays[name] for name in SEQUENCE_KEYS if arrays.get(name) is not None), None)
    if stack is None:
        raise InputError(f"{origin} holds no sequences. {LAYOUTS}")
    shape = tuple(getattr(stack, "shape", ()))
    if isinstance(stack, list | tuple) and stack:
        if isinstance(stack[0], str | os.PathLike):
            raise InputError("Give one path, such as that of the videos' folder, and not a list.")
        first = () if isinstance(stack[0], list | tuple | Mapping) else as_array(stack[0]).shape
        if len(first) == 2 or (len(first) == 3 and {first[0], first[2]} & {1, 3}):
            shape = (len(stack), *first)  # they are frames, and not sequences
    single = len(shape) == 3 or (len(shape) == 4 and (shape[-1] in {1, 3, 4} or shape[1] in {1, 3}))
    count = 1 if single else count_of(stack) if shape or hasattr(stack, "__len__") else 0
    if not count or len(shape) not in {0, 3, 4, 5}:
        raise InputError(f"{origin} must hold sequences (N,T,H,W,C) or (N,T,C,H,W), not {shape}.")

    def reel(index: int, _: Callable[[str], None]) -> Iterator[LazyFrame]:
        frames, what = (
            stack if single else _frames_of(stack[index]),
            f"Sequence {index} of {origin}",
        )

        length, bounds = count_of(frames), None
        if length and (kind := as_array(frames[0]).dtype).kind in "iu" and kind != np.uint8:
            bounds = value_bounds(as_array(frames[place]) for place in range(length))

        def pixels(place: int) -> Tensor:
            frame = frames[place] if bounds is None else unit_range(as_array(frames[place]), bounds)
            return as_pixels(frame, f"{what}, frame {place},")

        stored = (LazyFrame(place / rate, partial(pixels, place)) for place in range(length))
        return (frame for _, frame in _reading.sample(stored, fps, what))

    def length(index: int) -> int:
        return round(count_of(stack if single else _frames_of(stack[index])) * fps / rate)

    reels = [
        Reel(str(i), origin, partial(reel, i), lambda: key, partial(length, i))
        for i in range(count)
    ]
    return Reels(reels, fps, origin, bool(frame_rate), arrays=arrays)


def from_arrays(source: Reels, size: int) -> Footage:
    """All the sequences in one file of the cache, with their true spikes."""
    reels, fps, origin = source.reels, source.fps, source.origin

    def read(note: Callable[[str], None]) -> Iterator[TimedFrames]:
        for reel in track(reels, "Resizing", len(reels)):
            yield ((frame.seconds, frame.pixels()) for frame in reel.frames(note))

    cached = cache_frames(reels[0].key(), size, read)
    if cached.lengths.min() < 2:
        raise InputError(f"{origin} is too short to show motion at --fps {fps:g}. Raise that.")
    spikes, speeds, motions = _truth(source.arrays or {}, cached.lengths, origin)
    starts = (cached.lengths.cumsum() - cached.lengths).tolist()
    recordings = [
        Recording(str(i), cached, starts[i], length, str(cached.digests[i]), spikes[i], speeds[i])
        for i, length in enumerate(cached.lengths.tolist())
    ]
    return Footage(recordings, fps, origin, source.timed, motions)


def _frames_of(item: Any) -> Any:
    """A data set's item may be the frames, `(frames, anything)`, or a mapping."""
    if isinstance(item, Mapping):
        if (name := next((name for name in item if f"{name}s" in SEQUENCE_KEYS), "frames")) in item:
            return item[name]
        raise InputError(f"Items need `frames`, a `video` or a `sequence`, but have {list(item)}.")
    return item[0] if isinstance(item, tuple) else item


def _truth(
    arrays: Mapping[str, Any], lengths: NDArray[np.int64], origin: str
) -> tuple[Any, Any, tuple[str, ...]]:
    unknown = [None] * len(lengths)
    found: dict[str, Any] = {}
    for name in ("spikes", "speeds"):
        if name in arrays:
            values = as_array(arrays[name][:]).astype(np.float32)
            found[name] = values = values[None] if values.ndim == 2 else values
            pairs = values.shape[1] if values.ndim == 3 else -1
            if len(values) != len(lengths) or (lengths - 1 != pairs).any():
                raise InputError(
                    f"The {name} of {origin} are {values.shape}. They need a row per frame pair: "
                    f"({len(lengths)}, {lengths[0] - 1}, motions) at this --fps."
                )
    if "spikes" not in found:
        return unknown, unknown, ()
    spikes = found["spikes"]
    names = as_array(arrays["motions"][:]).astype(str).tolist() if "motions" in arrays else None
    names = names or [f"motion_{index}" for index in range(spikes.shape[2])]
    widths = {len(names), *(values.shape[2] for values in found.values())}
    if len(widths) > 1 or not np.isin(spikes, (0, 1)).all():
        raise InputError(
            f"The spikes of {origin} must be 0 or 1, with as many motions as its speeds and names."
        )
    return spikes, found.get("speeds", unknown), tuple(names)
