"""Footage that comes as arrays."""

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data.images._arrays import as_array, as_pixels, count_of
from unbraid.shared.data.images._brightness import Bounds
from unbraid.shared.data.images._stored_runs import unit_range, value_bounds
from unbraid.shared.data.video._finding import LAYOUTS, SEQUENCE_KEYS
from unbraid.shared.data.video._footage import Footage, Video
from unbraid.shared.data.video._reading import Clock
from unbraid.shared.data.video._sampling import LazyFrame, Note
from unbraid.shared.data.video._settings import VideoSettings
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.storage import file_stamp

Indexable = Any
"""A user's array, tensor, list or data set. These have no type in common."""

_TRUTH_KEYS = ("spikes", "speeds", "motions")


@dataclass(frozen=True, kw_only=True)
class ArrayVideo(Video):
    """One sequence of an array.

    Attributes:
        arrays: The mapping that it came from, with any true spikes.
        sequences: All the sequences, of which this is the one at `index`.
        rate: The rate at which its frames were taken.
        stamp: That of its file, if it has one.
    """

    arrays: Mapping[str, Indexable]
    sequences: Indexable
    index: int
    rate: float
    stamp: str | None

    @property
    def clock(self) -> Clock:
        """Its length and its frame rate."""
        return Clock(count_of(self._frames()) / self.rate, self.rate)

    def key(self) -> str | None:
        """One for all the sequences of a file."""
        return self.stamp and f"{self.fps}:{self.rate}:{self.interpolates}:{self.stamp}"

    def stored_frames(self, note: Note) -> Iterator[LazyFrame]:
        """Every frame. Counts that are deeper than 8 bits share the sequence's scale."""
        frames = self._frames()
        places = range(count_of(frames))
        dtype = as_array(frames[0]).dtype if places else np.dtype(np.uint8)
        is_deep = dtype.kind in "iu" and dtype != np.uint8
        bounds = value_bounds(as_array(frames[place]) for place in places) if is_deep else None
        for place in places:
            pixels = functools.partial(self._pixels, frames, place, bounds)
            yield LazyFrame(place / self.rate, pixels)

    def _pixels(self, frames: Indexable, place: int, bounds: Bounds | None) -> Tensor:
        frame = frames[place] if bounds is None else unit_range(as_array(frames[place]), bounds)
        return as_pixels(frame, f"{self.origin}, frame {place},")

    def _frames(self) -> Indexable:
        """A data set's item may be the frames, `(frames, anything)`, or a mapping."""
        item = self.sequences[self.index]
        if not isinstance(item, Mapping):
            return item[0] if isinstance(item, tuple) else item
        for name in ("sequence", "video", "frames"):
            if name in item:
                return item[name]
        raise InputError(f"Items need `frames`, a `video` or a `sequence`, but have {list(item)}.")


def open_sequences(data: object, fps: float, settings: VideoSettings) -> Footage[Video]:
    """The sequences of an array file, an array, a list, a data set or a mapping."""
    if isinstance(data, Path):
        origin = str(data)
        arrays = _arrays_of(data, settings.limits)
    else:
        origin = f"the {type(data).__name__} given"
        arrays = data if isinstance(data, Mapping) else {"sequences": data}
    sequences = _sequences_of(arrays, origin)
    stamp = file_stamp(data) if isinstance(data, Path) else None
    rate = settings.frame_rate or settings.training_rate or fps
    videos: list[Video] = [
        ArrayVideo(
            name=str(index),
            origin=f"Sequence {index} of {origin}",
            fps=fps,
            interpolates=settings.earlier is None,
            arrays=arrays,
            sequences=sequences,
            index=index,
            rate=rate,
            stamp=stamp,
        )
        for index in range(count_of(sequences))
    ]
    is_assumed = settings.trained_with_clock and settings.frame_rate is None
    return Footage(
        videos=videos,
        fps=fps,
        origin=origin,
        timed=settings.frame_rate is not None,
        assumed_rate=rate if is_assumed else None,
        preprocessing={"brightness": None},
    )


def _arrays_of(path: Path, limits: Limits) -> Mapping[str, Indexable]:
    file = ArrayFile(path)
    file.check_pixels((*SEQUENCE_KEYS, "images"), limits)
    names = [name for name in (*SEQUENCE_KEYS, *_TRUTH_KEYS) if name in file.names]
    if not names and path.suffix.lower() == ".npy":
        return {"sequences": file.find(["images"])}
    return {name: file.find([name]) for name in names}


def _sequences_of(arrays: Mapping[str, Indexable], origin: str) -> Indexable:
    """Something that gives a sequence for each index, even if `arrays` has but one."""
    stack = next((arrays[name] for name in SEQUENCE_KEYS if arrays.get(name) is not None), None)
    if stack is None:
        raise InputError(f"{origin} holds no sequences. {LAYOUTS}")
    shape = _shape_of(stack)
    has_channels = len(shape) == 4 and (shape[-1] in {1, 3, 4} or shape[1] in {1, 3})
    if len(shape) == 3 or has_channels:
        return [list(stack) if isinstance(stack, tuple) else stack]
    has_length = bool(shape) or hasattr(stack, "__len__")
    if len(shape) not in {0, 4, 5} or not has_length or not count_of(stack):
        raise InputError(f"{origin} must hold sequences (N,T,H,W,C) or (N,T,C,H,W), not {shape}.")
    return stack


def _shape_of(stack: Indexable) -> tuple[int, ...]:
    """That of an array or of a list of frames. A data set or a list of sequences has none."""
    if not isinstance(stack, list | tuple) or not stack:
        return tuple(getattr(stack, "shape", ()))
    if isinstance(stack[0], str | os.PathLike):
        raise InputError("Give one path, such as that of the videos' folder, and not a list.")
    if isinstance(stack[0], list | tuple | Mapping):
        return ()
    first = as_array(stack[0]).shape
    is_frame = len(first) == 2 or (len(first) == 3 and bool({first[0], first[2]} & {1, 3}))
    return (len(stack), *first) if is_frame else ()


class TrueMotions(NamedTuple):
    """What an array file says of its own motions. Arrays are `(sequences, pairs, motions)`."""

    names: tuple[str, ...] = ()
    spikes: NDArray[np.float32] | None = None
    speeds: NDArray[np.float32] | None = None


def true_motions(
    arrays: Mapping[str, Indexable], lengths: NDArray[np.int64], origin: str
) -> TrueMotions:
    """Read any spikes, speeds and names, and check them against the sequences' `lengths`."""
    found: dict[str, NDArray[np.float32]] = {}
    for name in ("spikes", "speeds"):
        if name not in arrays:
            continue
        values = as_array(arrays[name][:]).astype(np.float32)
        if values.ndim == 2:
            values = values[None]
        if (
            values.ndim != 3
            or len(values) != len(lengths)
            or (lengths != values.shape[1] + 1).any()
        ):
            raise InputError(
                f"The {name} of {origin} are {values.shape}. They need a row per frame pair: "
                f"({len(lengths)}, {lengths[0] - 1}, motions) at this --fps."
            )
        found[name] = values
    if "spikes" not in found:
        return TrueMotions()
    spikes = found["spikes"]
    names = as_array(arrays["motions"][:]).astype(str).tolist() if "motions" in arrays else None
    names = names or [f"motion_{index}" for index in range(spikes.shape[2])]
    widths = {len(names), *(values.shape[2] for values in found.values())}
    if len(widths) > 1 or not np.isin(spikes, (0, 1)).all():
        raise InputError(
            f"The spikes of {origin} must be 0 or 1, with as many motions as its speeds and names."
        )
    return TrueMotions(tuple(names), spikes, found.get("speeds"))
