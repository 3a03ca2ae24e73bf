"""Opening a path or an array as videos: whose clock counts, and at what rate they are sampled."""

import functools
import math
import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._files import existing
from unbraid.shared.data.images._brightness import Brightness, fit_bounds
from unbraid.shared.data.images._raw import Values
from unbraid.shared.data.video import _reading, _stills
from unbraid.shared.data.video._finding import Files, find_videos
from unbraid.shared.data.video._footage import Footage, Video, assumed_rate_note
from unbraid.shared.data.video._reading import Clock, standard_rate
from unbraid.shared.data.video._sampling import LazyFrame, Note
from unbraid.shared.data.video._sequences import open_sequences
from unbraid.shared.data.video._settings import USUAL_SETTINGS, VideoSettings
from unbraid.shared.data.video._stills import Stack
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.storage import file_stamp

_UNTIMED_FPS = 10.0  # for frames that have no clock
_ENOUGH_FRAMES = 500  # shorter footage is not thinned out
_VIDEOS_MEASURED = 15  # to choose the rate and the brightness of all


@dataclass(frozen=True, kw_only=True)
class _StoredVideo(Video):
    """A video on the disk.

    Attributes:
        files: A video file or a TIFF stack, or the files of its frames.
        rate: The frame rate, if it is not that of a video file's timestamps.
    """

    files: Files
    rate: float | None
    brightness: Brightness | None
    limits: Limits

    @property
    def is_video_file(self) -> bool:
        return isinstance(self.files, Path)

    @functools.cached_property
    def _own_clock(self) -> Clock:
        """The clock that a video file has, or that stills are given."""
        if isinstance(self.files, Path):
            return _reading.measure_clock(self.files, self.limits)
        rate = self.rate or self.fps
        count = self.files.length if isinstance(self.files, Stack) else len(self.files)
        return Clock(count / rate, rate)

    @property
    def clock(self) -> Clock:
        own = self._own_clock
        if self.rate is None:
            return Clock(own.seconds, standard_rate(own.frame_rate))
        return Clock(own.seconds * own.frame_rate / self.rate, self.rate)

    def stated_rate(self) -> float | None:
        """The rate that its file claims, if it has a clock and can be read."""
        with suppress(InputError):  # decoding reports it
            if isinstance(self.files, Path):
                return standard_rate(self._own_clock.frame_rate)
            if isinstance(self.files, Stack):
                return self.files.rate
        return None

    def stored_frames(self, note: Note) -> Iterator[LazyFrame]:
        brightness = self.brightness or "fit"
        if isinstance(self.files, Path):
            return _reading.file_frames(self.files, self.limits, note, self.rate, brightness)
        return _stills.still_frames(self.files, self.rate or self.fps, self.limits, brightness)

    def deep_frames(self) -> Iterator[Values]:
        """The stored values of some frames, if they are deeper than 8 bits."""
        with suppress(InputError):  # decoding reports it
            if isinstance(self.files, Path):
                yield from _reading.deep_frames(self.files, self.limits)
            else:
                yield from _stills.deep_stills(self.files, self.limits)

    def key(self) -> str:
        try:
            stamps = [file_stamp(file) for file in _paths(self.files)]
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
        position = self.files.position if isinstance(self.files, Stack) else 0
        return f"{self.fps}:{self.rate}:{self.interpolates}:{self.brightness}:{position}:{stamps}"


def _paths(files: Files) -> list[Path]:
    if isinstance(files, Stack):
        return [files.path]
    return [files] if isinstance(files, Path) else files


def open_videos(data: object, settings: VideoSettings = USUAL_SETTINGS) -> Footage[Video]:
    """List the videos of `data`. Their frames are not decoded yet.

    A frame rate that is given for this data comes first, then a file's own clock. A run's rate is
    only assumed for frames that have no clock.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        settings: How to read it.

    Returns:
        The videos.
    """
    path = existing(data) if isinstance(data, str | os.PathLike) else None
    if path is None or (path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES):
        fps = settings.fps or settings.frame_rate or _UNTIMED_FPS
        footage = open_sequences(data if path is None else path, fps, settings)
    else:
        footage = _open_files(path, settings)
    if footage.assumed_rate is not None:
        footage.notes.insert(0, assumed_rate_note(footage.origin, footage.assumed_rate))
    for note in footage.notes:
        warn(note)
    return footage


def _open_files(path: Path, settings: VideoSettings) -> Footage[Video]:
    videos = []
    assumed_rate = None
    for name, files in find_videos(path).items():
        rate = settings.frame_rate or _stack_rate(files, settings)
        if rate is None and not _uses_timestamps(files, settings):
            rate = settings.training_rate
            assumed_rate = rate
        video = _StoredVideo(
            name=name,
            origin=str(files[0].parent if isinstance(files, list) else _paths(files)[0]),
            fps=settings.fps or _UNTIMED_FPS,
            interpolates=settings.earlier is None,
            files=files,
            rate=rate,
            brightness=None,
            limits=settings.limits,
        )
        videos.append(video)
    if settings.doubts_clocks:
        for video in videos:
            settings.refuse_doubtful_clock(video.origin, video.stated_rate())

    measured = videos[:: math.ceil(len(videos) / _VIDEOS_MEASURED)]
    fps = settings.fps or _suitable_fps(measured, len(videos), settings.usual_fps)
    brightness: Brightness | None = settings.brightness
    if brightness == "fit":
        brightness = fit_bounds(values for video in measured for values in video.deep_frames())
    stated = [video.stated_rate() for video in measured] if settings.frame_rate else []
    notes = []
    stills = [video.name for video in videos if not video.is_video_file]
    if 0 < len(stills) < len(videos):
        notes.append(
            f"{len(stills)} folder(s) of consecutive frames, such as {stills[0]}, are read as "
            "videos beside the video files."
        )
    return Footage(
        videos=[replace(video, fps=fps, brightness=brightness) for video in videos],
        fps=fps,
        origin=str(path),
        timed=all(video.is_video_file or video.rate for video in videos),
        assumed_rate=assumed_rate,
        preprocessing={"brightness": brightness, "wrong_clocks": settings.corrected(stated)},
        notes=notes,
    )


def _uses_timestamps(files: Files, settings: VideoSettings) -> bool:
    overridden = settings.earlier is not None and settings.earlier.overrides_video_clock()
    return isinstance(files, Path) and not overridden


def _stack_rate(files: Files, settings: VideoSettings) -> float | None:
    if not isinstance(files, Stack):
        return None
    if settings.earlier is not None and settings.earlier.ignores_stack_clock(files.path):
        return None
    return files.rate


def _suitable_fps(measured: Sequence[_StoredVideo], count: int, usual_fps: float) -> float:
    """The rate at which to sample `count` videos, from some of them."""
    clocks = []
    for video in measured:
        with suppress(InputError):  # decoding reports it
            clocks.append(video.clock)
    if not clocks:
        return _UNTIMED_FPS
    rate = standard_rate(statistics.median_low(clock.frame_rate for clock in clocks))
    seconds = count * statistics.mean(clock.seconds or math.inf for clock in clocks)
    stride = min(round(rate / usual_fps + 0.01), rate * seconds / _ENOUGH_FRAMES)
    return round(rate / max(int(stride), 1), 6)
