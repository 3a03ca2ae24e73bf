"""Videos, folders of frames and arrays of sequences, as recordings at one rate and size."""

import hashlib
import math
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import _videos
from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._arrays import as_array, as_pixels
from unbraid.shared.data._checks import settle
from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data._frame_cache import CachedFrames, Reel, cache_frames
from unbraid.shared.data._images import IMAGE_SUFFIXES, unit_range, value_bounds
from unbraid.shared.data._videos import VIDEO_SUFFIXES, Stored
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.progress import task, track
from unbraid.shared.storage import file_stamp

SEQUENCE_KEYS = ("sequences", "videos", "frames")

_USUAL_FPS = 10.0
_ENOUGH_FRAMES = 500
_LAYOUTS = (
    f"Give video files ({', '.join(sorted(VIDEO_SUFFIXES))}), folders of frames, or an .npz, .npy "
    f"or HDF5 file with an array called {' or '.join(SEQUENCE_KEYS)}."
)


@dataclass(frozen=True)
class Recording:
    """The frames of one video. `spikes` and `speeds`, if known, are `(frame pairs, motions)`."""

    name: str
    cached: CachedFrames
    start: int
    length: int
    digest: str
    """A hash of the frames."""
    spikes: NDArray[np.float32] | None = None
    speeds: NDArray[np.float32] | None = None

    def read(self, first: int, count: int) -> Tensor:
        """Float `(count, 3, size, size)`, or fewer at the end."""
        return self.cached.read(self.start + first, min(count, self.length - first)) / 255

    @property
    def gaps(self) -> NDArray[np.float64]:
        """The true seconds between each frame and the next; 0 where one is repeated."""
        return np.diff(self.cached.times[self.start : self.start + self.length])


@dataclass(frozen=True)
class Footage:
    """Recordings sampled at `fps`."""

    recordings: list[Recording]
    fps: float
    origin: str
    timed: bool
    """Whether all have timestamps or a given frame rate, so that their rate is no guess."""
    motions: tuple[str, ...] = ()
    """The names of the true motions, where the data has them."""
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """A hash of all the frames."""
        return hashlib.sha256("".join(r.digest for r in self.recordings).encode()).hexdigest()


def open_footage(
    data: Any,
    *,
    size: int,
    fps: float | None = None,
    frame_rate: float | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
) -> Footage:
    """Decode `data` into the cache, unless it is there already.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        size: The side of the square that whole frames are resized to.
        fps: By default the videos' own rate, divided by the whole number that brings it nearest 10
            and leaves at least 500 frames.
        frame_rate: The rate of folders of frames and of arrays. By default `fps`.
        skip_bad: Go on without videos that cannot be read.
        max_pixels: Refuse larger frames.
    """
    path = existing(data) if isinstance(data, str | os.PathLike) else None
    if path is None or (path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES):
        fps = fps or frame_rate or _USUAL_FPS
        return _from_arrays(data if path is None else path, size, fps, frame_rate)

    sources = _find(path)
    fps = fps or _suitable_fps(list(sources.values()), frame_rate, max_pixels)
    recordings, bad, notes = [], [], list[str]()
    for number, (name, source) in enumerate(sources.items(), 1):
        title = f"Decoding {number} of {len(sources)}"
        try:
            cached = _decode(source, size, fps, frame_rate or fps, max_pixels, title)
        except InputError as error:
            bad.append(str(error))
            continue
        recordings.append(Recording(name, cached, 0, len(cached.times), str(cached.digests[0])))
        notes += cached.notes
    settle(bad, len(sources), str(path), skip_bad=skip_bad)
    folders = [name for name, source in sources.items() if not isinstance(source, Path)]
    if 0 < len(folders) < len(sources):
        notes.append(
            f"{len(folders)} folder(s) of images, such as {folders[0]}, are read as videos beside "
            "the video files. Move them elsewhere if they are not footage."
        )
    timed = bool(frame_rate) or not folders
    return _told(Footage(recordings, fps, str(path), timed, skipped=bad, notes=notes))


def _told(footage: Footage) -> Footage:
    if held := [r for r in footage.recordings if (r.gaps == 0).mean() > 0.02]:
        others = f" and {len(held) - 1} more have" if held[1:] else " has"
        footage.notes.append(
            f"{held[0].name}{others} fewer than {footage.fps:g} frames a second, at least in "
            f"places: {(held[0].gaps == 0).mean():.0%} of its samples repeat a frame, and look "
            "like pauses. Train with a lower --fps."
        )
    for note in footage.notes:
        _videos.warn(note)
    return footage


def _find(path: Path) -> dict[str, Path | list[Path]]:
    """Each video file, or else the frames of each folder, by relative path."""
    if path.is_file():
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            raise InputError(f"{path} is in no known layout. {_LAYOUTS}")
        return {path.name: path}
    found: dict[str, Path | list[Path]] = {n: path / n for n in list_files(path, VIDEO_SUFFIXES)}
    with_videos = {Path(name).parent for name in found}
    folders: dict[Path, list[Path]] = {}
    for name in map(Path, list_files(path, IMAGE_SUFFIXES - VIDEO_SUFFIXES)):
        folders.setdefault(name.parent, []).append(path / name)
    for folder, files in folders.items():
        if folder not in with_videos and (len(files) > 1 or not found):  # else they are thumbnails
            found[folder.as_posix() if folder.parts else path.resolve().name] = files
    if not found:
        raise InputError(f"{path} holds no videos or frames. {_LAYOUTS}")
    return found


def _thinned(rate: float, seconds: float) -> float:
    stride = min(round(rate / _USUAL_FPS + 0.01), rate * seconds / _ENOUGH_FRAMES)
    return round(rate / max(int(stride), 1), 6)


def _suitable_fps(
    sources: Sequence[Path | list[Path]], frame_rate: float | None, max_pixels: int
) -> float:
    paces, own = [], frame_rate or _USUAL_FPS
    for source in sources[:: -(-len(sources) // 15)]:
        with suppress(InputError):  # decoding reports it
            paces.append(
                _videos.pace(source, max_pixels)
                if isinstance(source, Path)
                else _videos.Pace(own, len(source) / own)
            )
    if not paces:
        return _USUAL_FPS
    rate = statistics.median_low(pace.rate for pace in paces)
    seconds = len(sources) * statistics.mean(pace.seconds or math.inf for pace in paces)
    # Timestamps in whole milliseconds blur a rate, and one slightly too high repeats frames.
    exact = min(round(rate), round(rate * 1.001) / 1.001, key=lambda near: abs(near - rate))
    return _thinned(exact if abs(exact - rate) < 0.002 * rate else rate, seconds)


def _decode(
    source: Path | list[Path], size: int, fps: float, rate: float, max_pixels: int, title: str
) -> CachedFrames:
    what = str(source if isinstance(source, Path) else source[0].parent)

    def reel(note: Callable[[str], None]) -> Iterator[tuple[float, Tensor]]:
        if isinstance(source, Path):
            stored = _videos.file_frames(source, max_pixels, note)
            seconds = _videos.pace(source, max_pixels).seconds
        else:
            stored, seconds = _videos.folder_frames(source, rate, max_pixels), len(source) / rate
        total = max(round(seconds * fps), 1)
        with task(title, total) as update:
            for done, (_, frame) in enumerate(_videos.sample(stored, fps, what), 1):
                yield frame.seconds, frame.pixels()
                update(min(done, total), "")

    try:
        stamps = [file_stamp(file) for file in ([source] if isinstance(source, Path) else source)]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    cached = cache_frames(f"{fps}:{rate}:{stamps}", size, lambda note: [reel(note)])
    if len(cached.times) < 2:
        raise InputError(f"{what} is too short to show motion at --fps {fps:g}. Raise that.")
    return cached


def _from_arrays(data: Any, size: int, fps: float, frame_rate: float | None) -> Footage:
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
        raise InputError(f"{origin} holds no sequences. {_LAYOUTS}")
    shape = tuple(getattr(stack, "shape", ()))
    if isinstance(stack, list | tuple) and stack:
        if isinstance(stack[0], str | os.PathLike):
            raise InputError("Give one path, such as that of the videos' folder, and not a list.")
        first = () if isinstance(stack[0], list | tuple | Mapping) else as_array(stack[0]).shape
        if len(first) == 2 or (len(first) == 3 and {first[0], first[2]} & {1, 3}):
            shape = (len(stack), *first)  # they are frames, and not sequences
    single = len(shape) == 3 or (len(shape) == 4 and (shape[-1] in {1, 3, 4} or shape[1] in {1, 3}))
    count = 1 if single else shape[0] if shape else len(stack) if hasattr(stack, "__len__") else 0
    if not count or len(shape) not in {0, 3, 4, 5}:
        raise InputError(f"{origin} must hold sequences (N,T,H,W,C) or (N,T,C,H,W), not {shape}.")

    def reel(index: int) -> Reel:
        frames, what = (
            stack if single else _frames_of(stack[index]),
            f"Sequence {index} of {origin}",
        )

        length, bounds = frames.shape[0] if hasattr(frames, "shape") else len(frames), None
        if length and (kind := as_array(frames[0]).dtype).kind in "iu" and kind != np.uint8:
            bounds = value_bounds(as_array(frames[place]) for place in range(length))

        def pixels(place: int) -> Tensor:
            frame = frames[place] if bounds is None else unit_range(as_array(frames[place]), bounds)
            return as_pixels(frame, f"{what}, frame {place},")

        stored = (Stored(place / rate, partial(pixels, place)) for place in range(length))
        return ((frame.seconds, frame.pixels()) for _, frame in _videos.sample(stored, fps, what))

    cached = cache_frames(key, size, lambda _: map(reel, track(range(count), "Resizing", count)))
    if cached.lengths.min() < 2:
        raise InputError(f"{origin} is too short to show motion at --fps {fps:g}. Raise that.")
    spikes, speeds, motions = _truth(arrays, cached.lengths, origin)
    starts = (cached.lengths.cumsum() - cached.lengths).tolist()
    recordings = [
        Recording(str(i), cached, starts[i], length, str(cached.digests[i]), spikes[i], speeds[i])
        for i, length in enumerate(cached.lengths.tolist())
    ]
    return _told(Footage(recordings, fps, origin, bool(frame_rate), motions))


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
