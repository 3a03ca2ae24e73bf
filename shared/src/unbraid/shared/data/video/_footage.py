"""Opening videos and folders of frames as footage."""

import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.video import _reading
from unbraid.shared.data.video._frame_cache import CachedFrames, cache_frames
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES
from unbraid.shared.data.video._recordings import LAYOUTS, SEQUENCE_KEYS, Footage, Recording
from unbraid.shared.data.video._sequences import from_arrays
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import task
from unbraid.shared.storage import file_stamp

_USUAL_FPS = 10.0
_ENOUGH_FRAMES = 500


def open_footage(
    data: Any,
    *,
    size: int,
    fps: float | None = None,
    frame_rate: float | None = None,
    skip_bad: bool = False,
    limits: Limits = USUAL_LIMITS,
) -> Footage:
    """Decode `data` into the cache, unless it is there already.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        size: The side of the square that whole frames are resized to.
        fps: By default the videos' own rate, divided by the whole number that brings it nearest 10
            and leaves at least 500 frames.
        frame_rate: The rate of folders of frames and of arrays. By default `fps`.
        skip_bad: Go on without videos that cannot be read.
        limits: The largest frames that are read.

    Returns:
        The recordings.
    """
    path = existing(data) if isinstance(data, str | os.PathLike) else None
    if path is None or (path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES):
        fps = fps or frame_rate or _USUAL_FPS
        if path is not None:
            ArrayFile(path).check_pixels((*SEQUENCE_KEYS, "images"), limits)
        return _told(from_arrays(data if path is None else path, size, fps, frame_rate))

    sources = _find(path)
    fps = fps or _suitable_fps(list(sources.values()), frame_rate, limits)

    def decode(numbered: Sequence[tuple[int, str]]) -> Iterator[Recording | str]:
        for number, name in numbered:
            title = f"Decoding {number} of {len(sources)}"
            try:
                cached = _decode(sources[name], size, fps, frame_rate or fps, limits, title)
                yield Recording(name, cached, 0, len(cached.times), str(cached.digests[0]))
            except InputError as error:
                yield describe_error(error, skip_bad=skip_bad)

    results = distributed_map(decode, list(enumerate(sources, 1)))
    recordings = [result for result in results if isinstance(result, Recording)]
    bad = [result for result in results if isinstance(result, str)]
    notes = [note for recording in recordings for note in recording.cached.notes]
    raise_or_skip(bad, len(sources), str(path), skip_bad=skip_bad)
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
        warn(note)
    return footage


def _find(path: Path) -> dict[str, Path | list[Path]]:
    """Each video file, or else the frames of each folder, by relative path."""
    if path.is_file():
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            raise InputError(f"{path} is in no known layout. {LAYOUTS}")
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
        raise InputError(f"{path} holds no videos or frames. {LAYOUTS}")
    return found


def _thinned(rate: float, seconds: float) -> float:
    stride = min(round(rate / _USUAL_FPS + 0.01), rate * seconds / _ENOUGH_FRAMES)
    return round(rate / max(int(stride), 1), 6)


def _suitable_fps(
    sources: Sequence[Path | list[Path]], frame_rate: float | None, limits: Limits
) -> float:
    paces, own = [], frame_rate or _USUAL_FPS
    for source in sources[:: -(-len(sources) // 15)]:
        with suppress(InputError):  # decoding reports it
            paces.append(
                _reading.measure_rate(source, limits)
                if isinstance(source, Path)
                else _reading.FrameRate(own, len(source) / own)
            )
    if not paces:
        return _USUAL_FPS
    rate = statistics.median_low(measure_rate.rate for measure_rate in paces)
    seconds = len(sources) * statistics.mean(
        measure_rate.seconds or math.inf for measure_rate in paces
    )
    # Timestamps in whole milliseconds blur a rate, and one slightly too high repeats frames.
    exact = min(round(rate), round(rate * 1.001) / 1.001, key=lambda near: abs(near - rate))
    return _thinned(exact if abs(exact - rate) < 0.002 * rate else rate, seconds)


def _decode(
    source: Path | list[Path], size: int, fps: float, rate: float, limits: Limits, title: str
) -> CachedFrames:
    what = str(source if isinstance(source, Path) else source[0].parent)

    def reel(note: Callable[[str], None]) -> Iterator[tuple[float, Tensor]]:
        if isinstance(source, Path):
            stored = _reading.file_frames(source, limits, note)
            seconds = _reading.measure_rate(source, limits).seconds
        else:
            stored, seconds = _reading.folder_frames(source, rate, limits), len(source) / rate
        total = max(round(seconds * fps), 1)
        with task(title, total) as update:
            for done, (_, frame) in enumerate(_reading.sample(stored, fps, what), 1):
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
