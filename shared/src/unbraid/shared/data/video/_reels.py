"""Finding the recordings in a path, and reading their frames at full size."""

import functools
import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images.layouts._layout import EVAL_PARTS, TRAIN_PARTS, Purpose, first_part
from unbraid.shared.data.video import _reading
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES, LazyFrame
from unbraid.shared.data.video._recordings import LAYOUTS, SEQUENCE_KEYS, Reel, Reels
from unbraid.shared.data.video._sequences import array_reels
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits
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
) -> Reels:
    """List the recordings of `data`. Nothing is decoded yet.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        fps: By default the videos' own rate, divided by the whole number that brings it nearest
            `usual_fps` and leaves at least 500 frames.
        frame_rate: The rate of folders of frames and of arrays. By default `fps`.
        usual_fps: See `fps`.
        limits: The largest frames that are read.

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
    sources = _find(path)
    fps = fps or _suitable_fps(list(sources.values()), frame_rate, usual_fps, limits)
    reels = [_reel(name, source, fps, frame_rate, limits) for name, source in sources.items()]
    folders, notes = [name for name, source in sources.items() if not isinstance(source, Path)], []
    if 0 < len(folders) < len(sources):
        notes.append(
            f"{len(folders)} folder(s) of images, such as {folders[0]}, are read as videos beside "
            "the video files. Move them elsewhere if they are not footage."
        )
    return Reels(reels, fps, str(path), bool(frame_rate) or not folders, notes)


def _reel(
    name: str, source: Path | list[Path], fps: float, frame_rate: float | None, limits: Limits
) -> Reel:
    rate, files = frame_rate or fps, [source] if isinstance(source, Path) else source
    what = str(source if isinstance(source, Path) else source[0].parent)

    def frames(note: Callable[[str], None]) -> Iterator[LazyFrame]:
        if isinstance(source, Path):
            stored = _reading.file_frames(source, limits, note)
        else:
            stored = _reading.folder_frames(source, rate, limits)
        return (frame for _, frame in _reading.sample(stored, fps, what))

    def key() -> str:
        try:
            return f"{fps}:{rate}:{[file_stamp(file) for file in files]}"
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error

    @functools.cache
    def length() -> int:
        timed = isinstance(source, Path)
        seconds = _reading.measure_rate(files[0], limits).seconds if timed else len(files) / rate
        return max(round(seconds * fps), 1)

    return Reel(name, what, frames, key, length)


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


def _thinned(rate: float, seconds: float, usual: float) -> float:
    stride = min(round(rate / usual + 0.01), rate * seconds / _ENOUGH_FRAMES)
    return round(rate / max(int(stride), 1), 6)


def _suitable_fps(
    sources: Sequence[Path | list[Path]], frame_rate: float | None, usual: float, limits: Limits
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
    rate = statistics.median_low(pace.rate for pace in paces)
    seconds = len(sources) * statistics.mean(pace.seconds or math.inf for pace in paces)
    # Timestamps in whole milliseconds blur a rate, and one slightly too high repeats frames.
    exact = min(round(rate), round(rate * 1.001) / 1.001, key=lambda near: abs(near - rate))
    return _thinned(exact if abs(exact - rate) < 0.002 * rate else rate, seconds, usual)
