"""Finding the recordings in a path, and reading their frames at full size."""

import functools
import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._files import announce_unread, existing, list_files, without_labels
from unbraid.shared.data.images._brightness import Brightness, fit_bounds
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._scientific import is_tiff
from unbraid.shared.data.images.layouts._layout import EVAL_PARTS, TRAIN_PARTS, Purpose, first_part
from unbraid.shared.data.video import _reading, _stills
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES
from unbraid.shared.data.video._recordings import LAYOUTS, SEQUENCE_KEYS, Decoding, Reel, Reels
from unbraid.shared.data.video._sequences import array_reels
from unbraid.shared.data.video._stills import LazyFrame, Stills
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn
from unbraid.shared.progress import log
from unbraid.shared.storage import file_stamp

_USUAL_FPS = 10.0
_ENOUGH_FRAMES = 500


def footage_part(
    data: Any, purpose: Purpose, split: str | None = None, *, quiet: bool = False
) -> Any:
    """Of a folder with parts such as `train/` and `test/`, that for `purpose` or `split`."""
    if split == "all" or not isinstance(data, str | os.PathLike):
        return data
    path = existing(data)
    parts = {part.name: part for part in sorted(path.glob("[!.]*/"))}
    if split is not None and split not in parts:
        raise InputError(f"--split: {path} has no part {split}. Choose from {[*parts, 'all']}.")
    names = {"train": first_part(TRAIN_PARTS, parts), "eval": first_part(EVAL_PARTS, parts)}
    if (name := split or (names.get(purpose) if all(names.values()) else None)) is None:
        return data
    if not quiet:
        log.info(f"Using the part {name}/ of {path}; --split all takes every part.")
    return parts[name]


def open_reels(
    data: Any,
    *,
    fps: float | None = None,
    frame_rate: float | None = None,
    usual_fps: float = _USUAL_FPS,
    limits: Limits = USUAL_LIMITS,
    decoding: Decoding | None = None,
) -> Reels:
    """List the recordings of `data`. Nothing is decoded yet.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        fps: By default the videos' own rate, divided by the whole number that brings it nearest
            `usual_fps` and leaves at least 500 frames.
        frame_rate: The rate at which the frames were taken. By default a file's own, or `fps`.
        usual_fps: See `fps`.
        limits: The largest frames that are read.
        decoding: A run's.

    Returns:
        The recordings.
    """
    path = existing(data) if isinstance(data, str | os.PathLike) else None
    if path is None or (path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES):
        if path is not None:
            ArrayFile(path).check_pixels((*SEQUENCE_KEYS, "images"), limits)
        return array_reels(
            data if path is None else path, fps or frame_rate or _USUAL_FPS, frame_rate
        )
    brightness, retime, clocks = decoding or Decoding()
    found = _find(path)
    sources = {name: _timed(files, frame_rate, retime, clocks) for name, files in found.items()}
    some = list(sources.values())[:: -(-len(sources) // 15)]
    fps = fps or _suitable_fps(some, len(sources), usual_fps, limits)
    levels = _brightness(some, limits) if brightness == "fit" else brightness
    reels = [_reel(name, source, fps, limits, levels) for name, source in sources.items()]
    stills, notes = [name for name, source in sources.items() if not source.is_video], []
    if 0 < len(stills) < len(sources):
        notes.append(
            f"{len(stills)} folder(s) of images, such as {stills[0]}, are read as videos beside "
            "the video files. Move them elsewhere if they are not footage."
        )
    retimed = any(source.is_video and source.rate for source in sources.values())
    timed = all(source.is_video or source.rate for source in sources.values())
    clocked = timed and not (frame_rate and any(source.rate for source in sources.values()))
    decoded = {"brightness": levels, "retime": retimed}
    return Reels(reels, fps, str(path), timed, notes, None, decoded, clocked)


class _Source(NamedTuple):
    files: Stills
    is_video: bool
    rate: float | None
    """In place of a video's own clock."""


def _timed(files: Stills, frame_rate: float | None, retime: bool, clocks: bool) -> _Source:
    if not isinstance(files, Path):
        return _Source(files, False, frame_rate)
    if is_tiff(files):
        return _Source(files, False, frame_rate or _stills.stack_rate(files, clocks))
    return _Source(files, True, frame_rate if retime else None)


def _brightness(sources: Sequence[_Source], limits: Limits) -> Brightness | None:
    def deep(source: _Source) -> Iterator[Any]:
        with suppress(InputError):  # decoding reports it
            if isinstance(source.files, Path) and source.is_video:
                yield from _reading.deep_frames(source.files, limits)
            else:
                yield from _stills.deep_stills(source.files, limits)

    return fit_bounds(values for source in sources for values in deep(source))


def _pace(source: _Source, usual_rate: float, limits: Limits) -> _reading.FrameRate:
    files, rate = source.files, source.rate or usual_rate
    if not isinstance(files, Path):
        return _reading.FrameRate(rate, len(files) / rate)
    if not source.is_video:
        return _reading.FrameRate(rate, _stills.stack_length(files) / rate)
    own = _reading.measure_rate(files, limits)
    return _reading.FrameRate(rate, own.seconds * own.rate / rate) if source.rate else own


def _reel(
    name: str, source: _Source, fps: float, limits: Limits, brightness: Brightness | None
) -> Reel:
    stored, rate = source.files, source.rate
    files = [stored] if isinstance(stored, Path) else stored
    what = str(stored if isinstance(stored, Path) else stored[0].parent)

    def frames(note: Callable[[str], None]) -> Iterator[LazyFrame]:
        if source.is_video:
            every = _reading.file_frames(files[0], limits, note, rate, brightness or "fit")
        else:
            every = _stills.still_frames(stored, rate or fps, limits, brightness or "fit")
        return (frame for _, frame in _reading.sample(every, fps, what))

    def key() -> str:
        try:
            return f"{fps}:{rate}:{brightness}:{[file_stamp(file) for file in files]}"
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error

    @functools.cache
    def length() -> int:
        return max(round(_pace(source, fps, limits).seconds * fps), 1)

    return Reel(name, what, frames, key, length)


def _find(path: Path) -> dict[str, Stills]:
    """Each video file and stack, or else the frames of each folder, by relative path."""
    if path.is_file():
        if path.suffix.lower() in {".csv", ".txt", ".json", ".xlsx"}:
            raise InputError(f"{path} is in no known layout. {LAYOUTS}")
        return {path.name: path}
    found: dict[str, Stills] = {name: path / name for name in list_files(path, VIDEO_SUFFIXES)}
    with_videos, stray = {Path(name).parent for name in found}, []
    folders: dict[Path, list[Path]] = {}
    for name in map(Path, without_labels(path, list_files(path, IMAGE_SUFFIXES - VIDEO_SUFFIXES))):
        folders.setdefault(name.parent, []).append(path / name)
    for folder, files in folders.items():
        if any(_stills.stack_length(file) > 1 for file in (files[0], files[-1])):
            found |= {
                f.relative_to(path).as_posix(): f for f in files if _stills.stack_length(f) > 1
            }
            stray += [file for file in files if file not in found.values()]
        elif folder in with_videos or (len(files) == 1 and found):  # thumbnails
            stray += files
        else:
            title, series = (
                folder.as_posix() if folder.parts else path.resolve().name,
                _stills.channels(files),
            )
            found |= {f"{title}/{tag}".rstrip("/"): frames for tag, frames in series.items()}
            if len(series) > 1:
                warn(
                    f"{path / folder} is read as {len(series)} videos: {', '.join([*series][:6])}."
                )
    announce_unread(path, VIDEO_SUFFIXES | IMAGE_SUFFIXES)
    if stray:
        warn(f"{path}: {len(stray)} image(s), such as {stray[0].name}, are no frames of a video.")
    if not found:
        raise InputError(f"{path} holds no videos or frames. {LAYOUTS}")
    return found


def _thinned(rate: float, seconds: float, usual: float) -> float:
    stride = min(round(rate / usual + 0.01), rate * seconds / _ENOUGH_FRAMES)
    return round(rate / max(int(stride), 1), 6)


def _suitable_fps(some: Sequence[_Source], count: int, usual: float, limits: Limits) -> float:
    """From some of `count` sources."""
    paces = []
    for source in some:
        with suppress(InputError):  # decoding reports it
            paces.append(_pace(source, _USUAL_FPS, limits))
    if not paces:
        return _USUAL_FPS
    rate = statistics.median_low(pace.rate for pace in paces)
    seconds = count * statistics.mean(pace.seconds or math.inf for pace in paces)
    # Timestamps in whole milliseconds blur a rate, and one slightly too high repeats frames.
    exact = min(round(rate), round(rate * 1.001) / 1.001, key=lambda near: abs(near - rate))
    return _thinned(exact if abs(exact - rate) < 0.002 * rate else rate, seconds, usual)
