"""Reading one video, upright and by its timestamps."""

import functools
import itertools
import math
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.images._reading import (
    IMAGE_SUFFIXES,
    as_float,
    deep_values,
    read_pixels,
    value_bounds,
)
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".gif", ".mpg", ".mpeg", ".mts", ".m2ts"}
    | {".wmv", ".flv", ".ogv", ".3gp"}
)

_FRAMES_FOR_RATE = 60
_SLACK = 1e-6  # seconds; a sample midway between two frames takes the earlier one


class Frame(NamedTuple):
    """A picture, float `(3, H, W)` in 0..1, and its time since the first."""

    seconds: float
    frame: Tensor


class LazyFrame(NamedTuple):
    """A frame as the file has it. Its pixels are only converted if they are wanted."""

    seconds: float
    pixels: Callable[[], Tensor]


def read_video(
    path: str | os.PathLike[str],
    *,
    fps: float | None,
    frame_rate: float | None = None,
    max_pixels: int = Limits.max_pixels,
) -> Iterator[Frame]:
    """Read a video file, or a folder of frames in numeric order, one upright frame at a time.

    Args:
        path: The file or folder.
        fps: Gives the frame nearest to each multiple of 1 / fps, so frames are dropped or repeated.
            None gives every stored frame, at its own time.
        frame_rate: The rate at which a folder's frames were taken. By default `fps`, or else 1.
        max_pixels: Refuse larger frames.

    Returns:
        An iterator of `(seconds, frame)`, with each frame float `(3, H, W)` in 0..1.
    """
    for name, rate in (("fps", fps), ("frame_rate", frame_rate)):
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(f"{name} cannot be {rate}: it should be greater than 0.")
    source, limits = existing(path), Limits(max_pixels=max_pixels)
    if source.is_dir():
        files = [source / name for name in list_files(source, IMAGE_SUFFIXES)]
        stored = folder_frames(files, frame_rate or fps or 1, limits)
    else:
        stored = file_frames(source, limits, warn)
    samples = sample(stored, fps, str(source))
    return (Frame(seconds, as_float(frame.pixels()).contiguous()) for seconds, frame in samples)


def sample(
    stored: Iterable[LazyFrame], fps: float | None, what: str
) -> Iterator[tuple[float, LazyFrame]]:
    """The nearest frame to each multiple of 1 / fps, and that multiple."""
    done, last = 0, None
    for before, last in itertools.pairwise(stored):
        if fps is None:
            yield before.seconds, before
        while fps is not None and done / fps <= (before.seconds + last.seconds) / 2 + _SLACK:
            yield done / fps, before
            done += 1
    if last is None:
        raise InputError(f"{what} has fewer than two frames: it is too short to show motion.")
    if fps is None:
        yield last.seconds, last
    # Containers round timestamps to milliseconds, which must not cost the last sample.
    while fps is not None and done / fps <= last.seconds + min(2e-3, 0.5 / fps):
        yield done / fps, last
        done += 1


def folder_frames(files: Sequence[Path], rate: float, limits: Limits) -> Iterator[LazyFrame]:
    """Image files of one size, as frames taken `rate` times a second. Deep ones share a scale."""
    bounds, shapes = None, set()
    if files and deep_values(files[0], limits) is not None:
        stored = (deep_values(file, limits) for file in files)
        bounds = value_bounds(values for values in stored if values is not None)

    def pixels(file: Path) -> Tensor:
        read = read_pixels(file, limits, bounds)
        shapes.add(read.shape)
        if len(shapes) > 1:
            raise InputError(
                f"{file} is not the size of the images before it, so its folder is no video. "
                "Move what is not a frame elsewhere."
            )
        return read

    for index, file in enumerate(files):
        yield LazyFrame(index / rate, functools.partial(pixels, file))


def file_frames(path: Path, limits: Limits, note: Callable[[str], None]) -> Iterator[LazyFrame]:
    """Every frame of a file, with time counted from the first. `note` hears if it was cut off."""
    with _opened(path, limits) as stream:
        interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        first, seconds, length = None, -interval, interval
        stretch = float(stream.sample_aspect_ratio or 1)
        for frame in stream.container.decode(stream):
            # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
            ticks = frame.dts if stream.container.format.name == "avi" else frame.pts
            guess = seconds + length + (first or 0)
            stamp = guess if ticks is None else float(ticks * stream.time_base)
            first = stamp if first is None else first
            if stamp - first <= seconds:  # joined recordings start their clocks again
                first = stamp - seconds - length
            seconds = stamp - first
            length = float(frame.duration * stream.time_base) if frame.duration else interval
            yield LazyFrame(seconds, functools.partial(_upright, frame, stretch))
        promised = _promised_seconds(stream)
        if seconds > 0 and promised > seconds + length + 3.5 * interval:
            note(
                f"{path} is truncated: it has fewer frames than its header says, and ends after "
                f"{seconds + length:.1f} of {promised:.1f} s. Only those are read."
            )


class FrameRate(NamedTuple):
    """A file's usual frames per second, and about how long it lasts."""

    rate: float
    seconds: float


def measure_rate(path: Path, limits: Limits) -> FrameRate:
    """Measure the rate on the first frames, since headers give an average or a guess."""
    frames = itertools.islice(file_frames(path, limits, lambda _: None), _FRAMES_FOR_RATE)
    times = [seconds for seconds, _ in sample(frames, None, str(path))]
    gaps = [after - before for before, after in itertools.pairwise(times)]
    usual = statistics.median_low(gaps)
    with _opened(path, limits) as stream:
        length = _promised_seconds(stream) or (stream.container.duration or 0) / 1e6
    return FrameRate(1 / statistics.mean(g for g in gaps if abs(g - usual) < usual / 3), length)


@contextmanager
def _opened(path: Path, limits: Limits) -> Iterator[Any]:
    av = require("av", "video")
    try:
        # As an open file, so that FFmpeg never takes a name with a colon or a % for a pattern.
        with path.open("rb") as file, av.open(file, metadata_errors="replace") as container:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None:
                raise InputError(f"{path} has no video stream. Remove it, or export it with one.")
            if stream.codec_context is None:
                raise InputError(f"{path} has a codec that cannot be read. Convert it to H.264.")
            check_size(path, (stream.width, stream.height), "pixels", limits)
            stream.thread_type = "AUTO"
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"{path} is truncated or unreadable ({error.strerror}). Copy it again or remove it."
        ) from error


def _promised_seconds(stream: Any) -> float:
    if stream.duration:
        return float(stream.duration * stream.time_base)
    try:  # Matroska keeps the end of a stream in a tag
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return 0.0
    return (
        3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * stream.time_base)
    )


def _upright(frame: Any, stretch: float) -> Tensor:
    """uint8 `(3, H, W)` with square pixels, turned and mirrored as the display matrix says."""
    pixels = frame.to_ndarray(format="rgb24", width=max(round(frame.width * stretch), 1))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)
