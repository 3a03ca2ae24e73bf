"""Reading one video file, upright and by its timestamps."""

import functools
import itertools
import math
import os
import re
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.images._brightness import Bounds, Brightness, fit_bounds, to_unit
from unbraid.shared.data.images._raw import Values
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES, as_float
from unbraid.shared.data.images.formats._tiff import is_tiff
from unbraid.shared.data.video._sampling import LazyFrame, Note, ignore, sample
from unbraid.shared.data.video._stills import Stack, in_order, still_frames
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

# fmt: off
VIDEO_SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".gif", ".mpg", ".mpeg", ".mts", ".m2ts",
    ".wmv", ".flv", ".ogv", ".3gp", ".3g2", ".asf", ".ts", ".m2t", ".m2v", ".m1v", ".vob", ".mxf",
    ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dv", ".y4m", ".ivf", ".nut",
    ".qt", ".divx", ".f4v", ".mod", ".tod", ".rm", ".rmvb", ".cine", ".ser", ".dav", ".mj2",
})
# fmt: on

SAME_RATE = 0.002
"""Rates that differ by less than this share, as 30 and 29.97 do, are taken for one."""

_FRAMES_FOR_RATE = 60
_JUMP_SECONDS = 2.0  # a gap is a jump of the clock if it is longer than both of these
_JUMP_FRAMES = 30
_MOST_MISSING_FRAMES = 3.5  # headers overstate a whole file's length by up to this many
_DEEP_GREY = re.compile(r"gray1[0246][lb]e")


class Frame(NamedTuple):
    """A picture, float `(3, H, W)` in 0..1, and its time since the first."""

    seconds: float
    frame: Tensor


class Clock(NamedTuple):
    """About how long a recording lasts, and how many frames a second it stores."""

    seconds: float
    frame_rate: float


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
    source = existing(path)
    limits = Limits(max_pixels=max_pixels)
    if source.is_dir():
        files = in_order([source / name for name in list_files(source, IMAGE_SUFFIXES)])
        stored = still_frames(files, frame_rate or fps or 1, limits, "fit")
    elif is_tiff(source):
        stack = Stack(source)
        stored = still_frames(stack, frame_rate or stack.rate or fps or 1, limits, "fit")
    else:
        stored = file_frames(source, limits, warn, frame_rate)
    samples = sample(stored, fps, str(source))
    return (Frame(seconds, as_float(frame.pixels()).contiguous()) for seconds, frame in samples)


def file_frames(
    path: Path,
    limits: Limits,
    note: Note,
    rate: float | None = None,
    brightness: Brightness | None = "fit",
) -> Iterator[LazyFrame]:
    """Decode every frame of a file, timed from the first.

    Args:
        path: The file.
        limits: The largest frames that are read.
        note: Is told if the file is cut off, or if its clock jumps.
        rate: The true frame rate. The clock is made to run at it, and its jumps are closed.
        brightness: The scale of grey frames that are deeper than 8 bits.

    Yields:
        The frames.
    """
    if brightness == "fit":
        brightness = fit_bounds(deep_frames(path, limits))
    bounds = brightness if isinstance(brightness, tuple) else None
    stretch = measure_clock(path, limits).frame_rate / rate if rate else 1.0
    if abs(stretch - 1) < SAME_RATE:
        stretch = 1.0
    with _opened(path, limits) as (container, stream):
        timer = _Timer(container, stream, close_jumps=rate is not None)
        reformatter = require("av.video.reformatter", "video").VideoReformatter()
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        for frame in container.decode(stream):
            pixels = functools.partial(_upright, frame, reformatter, pixel_aspect, bounds)
            yield LazyFrame(timer.time_of(frame) * stretch, pixels)
        for problem in timer.problems(path):
            note(problem)


class _Timer:
    """Turns the timestamps of a stream's frames, taken in order, into seconds from the first."""

    def __init__(self, container: "InputContainer", stream: "VideoStream", close_jumps: bool):
        self.stream = stream
        self.close_jumps = close_jumps
        # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
        self.uses_decoding_times = container.format.name == "avi"
        self.tick = stream.time_base or 1
        self.interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self.zero: float | None = None  # the timestamp that counts as 0 s
        self.undecoded = 0.0  # the seconds before the first keyframe
        self.seconds = -self.interval  # when the last frame began
        self.duration = self.interval  # and how long it lasted
        self.jumps: list[tuple[float, float]] = []  # the length of each, and its start

    def time_of(self, frame: "VideoFrame") -> float:
        ticks = frame.dts if self.uses_decoding_times else frame.pts
        if ticks is None:
            stamp = self.seconds + self.duration + (self.zero or 0)
        else:
            stamp = float(ticks * self.tick)
        if self.zero is None:
            self.zero = stamp
            self.undecoded = stamp - float((self.stream.start_time or 0) * self.tick)
        if stamp - self.zero <= self.seconds:  # joined recordings start their clocks again
            self.zero = stamp - self.seconds - self.duration
        gap = stamp - self.zero - self.seconds
        if gap > max(_JUMP_SECONDS, _JUMP_FRAMES * self.interval):
            self.jumps.append((gap, self.seconds))
            if self.close_jumps:
                self.zero = stamp - self.seconds - self.interval
        self.seconds = stamp - self.zero
        self.duration = float(frame.duration * self.tick) if frame.duration else self.interval
        return self.seconds

    def problems(self, path: Path) -> Iterator[str]:
        """What there is to say once all frames have been timed."""
        promised = _promised_seconds(self.stream) - self.undecoded
        if self.close_jumps:
            promised -= sum(gap for gap, _ in self.jumps)
        elif self.jumps:
            gap, start = max(self.jumps)
            yield (
                f"{path}: the clock jumps {len(self.jumps)} time(s), such as by {gap:.1f} s at "
                f"{start:.1f} s. Nothing was seen in the gap, and the last frame is held through "
                "it. If no time passed there, give the true --frame-rate."
            )
        end = self.seconds + self.duration
        if self.seconds > 0 and promised > end + _MOST_MISSING_FRAMES * self.interval:
            yield (
                f"{path} is truncated: it has fewer frames than its header says, and ends after "
                f"{end:.1f} of {promised:.1f} s. Only those are read."
            )


def deep_frames(path: Path, limits: Limits) -> Iterator[Values]:
    """The counts in the first frames, if a video is grey and deeper than 8 bits."""
    with _opened(path, limits) as (container, stream):
        if _DEEP_GREY.fullmatch(stream.codec_context.pix_fmt or ""):
            for frame in itertools.islice(container.decode(stream), _FRAMES_FOR_RATE):
                yield frame.to_ndarray()


def measure_clock(path: Path, limits: Limits) -> Clock:
    """Measure the rate on the first frames, since headers give an average or a guess."""
    frames = itertools.islice(file_frames(path, limits, ignore), _FRAMES_FOR_RATE)
    times = [seconds for seconds, _ in sample(frames, None, str(path))]
    gaps = [after - before for before, after in itertools.pairwise(times)]
    usual = statistics.median_low(gaps)
    regular = [gap for gap in gaps if abs(gap - usual) < usual / 3]
    with _opened(path, limits) as (container, stream):
        seconds = _promised_seconds(stream) or (container.duration or 0) / 1e6
    return Clock(seconds, 1 / statistics.mean(regular))


def standard_rate(measured: float) -> float:
    """The whole or NTSC rate that was meant, since timestamps in milliseconds blur it."""
    whole = round(measured)
    ntsc = round(measured * 1.001) / 1.001
    nearest = min(whole, ntsc, key=lambda rate: abs(rate - measured))
    return nearest if abs(nearest - measured) < SAME_RATE * measured else measured


@contextmanager
def _opened(path: Path, limits: Limits) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    av = require("av", "video")
    # With no protocol allowed, a playlist cannot open other files or addresses.
    options = {"metadata_errors": "replace", "container_options": {"protocol_whitelist": "-"}}
    try:
        # As an open file, so that FFmpeg never takes a name with a colon or a % for a pattern.
        with path.open("rb") as file, av.open(file, **options) as container:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None:
                raise InputError(f"{path} has no video stream. Remove it, or export it with one.")
            if stream.codec_context is None:
                raise InputError(f"{path} has a codec that cannot be read. Convert it to H.264.")
            check_size(path, (stream.width, stream.height), "pixels", limits)
            stream.thread_type = "AUTO"
            yield container, stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"{path} is truncated or unreadable ({error.strerror}). Copy it again or remove it."
        ) from error


def _promised_seconds(stream: "VideoStream") -> float:
    """The length that the header gives, or 0."""
    tick = stream.time_base or 1
    if stream.duration:
        return float(stream.duration * tick)
    try:  # Matroska keeps the end of a stream in a tag
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return 0.0
    return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * tick)


def _upright(
    frame: "VideoFrame", reformatter: "VideoReformatter", pixel_aspect: float, bounds: Bounds | None
) -> Tensor:
    """uint8 `(3, H, W)` with square pixels, turned and mirrored as the display matrix says."""
    width = max(round(frame.width * pixel_aspect), 1)
    if bounds and _DEEP_GREY.fullmatch(frame.format.name):
        counts = reformatter.reformat(frame, width=width).to_ndarray()
        grey = (255 * to_unit(counts, bounds)).round().astype(np.uint8)
        pixels = grey[..., None].repeat(3, -1)
    else:
        pixels = np.asarray(reformatter.reformat(frame, width=width, format="rgb24").to_ndarray())
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        sideways = abs(x_to_y) > abs(x_to_x)
        if sideways:
            pixels = pixels.swapaxes(0, 1)
        if (y_to_x if sideways else x_to_x) < 0:
            pixels = pixels[:, ::-1]
        if (x_to_y if sideways else y_to_y) < 0:
            pixels = pixels[::-1]
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(2, 0, 1)
