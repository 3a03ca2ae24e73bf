"""Reading one video, upright and by its timestamps."""

import functools
import itertools
import math
import os
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.images._brightness import Bounds, Brightness, fit_bounds, to_unit
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES, as_float
from unbraid.shared.data.images._scientific import is_tiff
from unbraid.shared.data.video._stills import LazyFrame, in_order, stack_rate, still_frames
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".gif", ".mpg", ".mpeg", ".mts", ".m2ts"}
    | {
        ".wmv",
        ".flv",
        ".ogv",
        ".3gp",
        ".3g2",
        ".asf",
        ".ts",
        ".m2t",
        ".m2v",
        ".m1v",
        ".vob",
        ".mxf",
    }
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dv", ".y4m", ".ivf", ".nut"}
    | {".qt", ".divx", ".f4v", ".mod", ".tod", ".rm", ".rmvb", ".cine", ".ser", ".dav", ".mj2"}
)

_FRAMES_FOR_RATE = 60
_JUMP_SECONDS, _JUMP_FRAMES = 2.0, 30
_DEEP_GREY = re.compile(r"gray1[0246][lb]e")
JUMP = "the clock jumps"
_SLACK = 1e-6  # seconds; a sample midway between two frames takes the earlier one


class Frame(NamedTuple):
    """A picture, float `(3, H, W)` in 0..1, and its time since the first."""

    seconds: float
    frame: Tensor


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
        fps: Gives the frame at each multiple of 1 / fps, so frames are dropped or repeated. None
            gives every stored frame, at its own time.
        frame_rate: The rate at which the frames were taken, whatever a file's header says. For a
            folder or a TIFF stack it is by default `fps`, or else 1.
        max_pixels: Refuse larger frames.

    Returns:
        An iterator of `(seconds, frame)`, with each frame float `(3, H, W)` in 0..1.
    """
    for name, rate in (("fps", fps), ("frame_rate", frame_rate)):
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(f"{name} cannot be {rate}: it should be greater than 0.")
    source, limits = existing(path), Limits(max_pixels=max_pixels)
    if source.is_dir():
        files = in_order([source / name for name in list_files(source, IMAGE_SUFFIXES)])
        stored = still_frames(files, frame_rate or fps or 1, limits, "fit")
    elif is_tiff(source):
        stored = still_frames(source, frame_rate or stack_rate(source) or fps or 1, limits, "fit")
    else:
        stored = file_frames(source, limits, warn, frame_rate)
    samples = sample(stored, fps, str(source))
    return (Frame(seconds, as_float(frame.pixels()).contiguous()) for seconds, frame in samples)


def sample(
    stored: Iterable[LazyFrame], fps: float | None, what: str
) -> Iterator[tuple[float, LazyFrame]]:
    """The frame on screen at each multiple of 1 / fps, to within half a frame; and that time."""
    done, last, gaps = 0, None, deque[float](maxlen=15)
    for before, last in itertools.pairwise(stored):
        if fps is None:
            yield before.seconds, before
            continue
        gaps.append(last.seconds - before.seconds)
        early = min(gaps[-1], 1.5 * statistics.median_low(gaps), 1 / fps) / 2
        while done / fps <= last.seconds - early + _SLACK:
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


def file_frames(
    path: Path,
    limits: Limits,
    note: Callable[[str], None],
    rate: float | None = None,
    brightness: Brightness | None = "fit",
) -> Iterator[LazyFrame]:
    """Every frame of a file, timed from the first. `note` hears if it is cut off or jumps.

    With the true `rate`, the clock is made to run at that, and its jumps are closed.
    """
    if brightness == "fit":
        brightness = fit_bounds(deep_frames(path, limits))
    pace = measure_rate(path, limits).rate / rate if rate else 1
    pace = 1 if abs(pace - 1) < 0.002 else pace
    bounds = brightness if isinstance(brightness, tuple) else None
    with _opened(path, limits) as stream:
        interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        first, seconds, length = None, -interval, interval
        stretch = float(stream.sample_aspect_ratio or 1)
        jumps, late = [], 0.0
        for frame in stream.container.decode(stream):
            # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
            ticks = frame.dts if stream.container.format.name == "avi" else frame.pts
            guess = seconds + length + (first or 0)
            stamp = guess if ticks is None else float(ticks * stream.time_base)
            if first is None:  # frames before the first keyframe cannot be decoded
                first, late = stamp, stamp - float((stream.start_time or 0) * stream.time_base)
            if stamp - first <= seconds:  # joined recordings start their clocks again
                first = stamp - seconds - length
            if stamp - first - seconds > max(_JUMP_SECONDS, _JUMP_FRAMES * interval):
                jumps.append((stamp - first - seconds, seconds))
                first = stamp - seconds - interval if rate else first
            seconds = stamp - first
            length = float(frame.duration * stream.time_base) if frame.duration else interval
            pixels = functools.partial(_upright, frame, stretch, bounds)
            yield LazyFrame(seconds * pace, pixels)
        if jumps and not rate:
            note(
                f"{path}: {JUMP} {len(jumps)} time(s), such as by {max(jumps)[0]:.1f} s at "
                f"{max(jumps)[1]:.1f} s. The last frame is held through the gap. If no time passed "
                "there, give the true --frame-rate."
            )
        promised = _promised_seconds(stream) - late - sum(gap for gap, _ in jumps if rate)
        if seconds > 0 and promised > seconds + length + 3.5 * interval:
            note(
                f"{path} is truncated: it has fewer frames than its header says, and ends after "
                f"{seconds + length:.1f} of {promised:.1f} s. Only those are read."
            )


def deep_frames(path: Path, limits: Limits) -> Iterator[NDArray[Any]]:
    """The counts in the first frames, if a video is grey and deeper than 8 bits."""
    with _opened(path, limits) as stream:
        if _DEEP_GREY.fullmatch(stream.codec_context.pix_fmt or ""):
            for frame in itertools.islice(stream.container.decode(stream), _FRAMES_FOR_RATE):
                yield frame.to_ndarray()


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
        # With no protocol allowed, a playlist cannot open other files or addresses.
        options = {"metadata_errors": "replace", "container_options": {"protocol_whitelist": "-"}}
        with path.open("rb") as file, av.open(file, **options) as container:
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


def _upright(frame: Any, stretch: float, bounds: Bounds | None) -> Tensor:
    """uint8 `(3, H, W)` with square pixels, turned and mirrored as the display matrix says."""
    width = max(round(frame.width * stretch), 1)
    if bounds and _DEEP_GREY.fullmatch(frame.format.name):
        grey = (255 * to_unit(frame.to_ndarray(width=width), bounds)).round().astype(np.uint8)
        pixels = grey[..., None].repeat(3, -1)
    else:
        pixels = frame.to_ndarray(format="rgb24", width=width)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)
