"""Reading a file or a folder of keypoints as tracks."""

import functools
import itertools
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from unbraid.shared.data import describe_error, raise_or_skip
from unbraid.shared.data.keypoints import (
    KeypointFolder,
    Keypoints,
    find_keypoints,
    is_sensor,
    read_keypoints,
)
from unbraid.shared.data.video import Clock, assumed_rate_note, measure_clock, standard_rate
from unbraid.shared.errors import InputError, InputWarning, caught_warnings, warn
from unbraid.sta.following._settings import ReadingSettings
from unbraid.sta.following._tracks import Track, Tracks, release
from unbraid.sta.following.keypoints._alignment import landmarks
from unbraid.sta.following.keypoints._animals import tracks_of

_HELD_POINTS = 2_000_000  # about 60 MB


def follow_keypoints(path: Path, settings: ReadingSettings, *, social: bool, once: bool) -> Tracks:
    """Read a track for each animal of each recording. The arguments are those of `read_tracks`."""
    folder = find_keypoints(path)
    if not folder.files:
        raise InputError(
            f"{path} holds no keypoints from DeepLabCut, SLEAP or NWB, as this run needs."
        )
    reader = _Reader(folder, settings, social)
    tracks: list[Track] = []
    later: list[Callable[[], list[Track]]] = []
    skipped = []
    called = False
    with caught_warnings() as notes:
        files = folder.recordings()
        for file in files:
            try:
                own = reader.read(file)
            except InputError as error:
                skipped.append(describe_error(error, skip_bad=settings.skip_bad))
                continue
            called = called or any(track.name for track in own)
            if once and sum(map(len, tracks)) * len(reader.settings.points) > _HELD_POINTS:
                later.append(functools.partial(reader.read_again, file))
                release(own)
            tracks += own
        raise_or_skip(skipped, len(files), str(path), skip_bad=settings.skip_bad)
        if reader.assumed_rate is not None:
            warn(assumed_rate_note(str(path), reader.assumed_rate))
    assert reader.settings.fps is not None  # the first file has set it
    return Tracks(
        tracks=tracks,
        view="keypoints",
        clock_of=reader.clocks.__getitem__,
        digests=reader.digests,
        points=reader.settings.points,
        called=called,
        later=later,
        fps=reader.settings.fps,
        origin=str(path),
        timed=reader.assumed_rate is None,
        assumed_rate=reader.assumed_rate,
        preprocessing={"wrong_clocks": settings.corrected(reader.stated_rates)},
        notes=notes,
        skipped=skipped,
    )


class _Reader:
    """Reads the files of one folder alike. The first settles any points and rate that are open."""

    def __init__(self, folder: KeypointFolder, settings: ReadingSettings, social: bool) -> None:
        self.folder = folder
        self.settings = settings
        self.social = social
        self.given_fps = settings.fps
        self.videos = folder.videos_beside()
        self.clocks: dict[str, Clock] = {}
        self.digests: dict[str, str] = {}
        self.stated_rates: list[float | None] = []
        self.assumed_rate: float | None = None

    def read(self, file: str) -> list[Track]:
        """The tracks of each recording in a file, less any recording that another file had."""
        recordings = read_keypoints(self.folder.root / file, self.settings.limits)
        followed = [self._follow(file, found) for found in recordings]
        tracks = []
        for own, clock in followed:
            name = own[0].video
            twin = next((k for k, digest in self.digests.items() if digest == own[0].digest), name)
            if twin != name:
                warn(f"{name} has the points of {twin}, and is left out.")
                continue
            self.digests[name] = own[0].digest
            self.clocks[name] = clock
            tracks += own
        return tracks

    def read_again(self, file: str) -> list[Track]:
        """The same, without repeating its warnings."""
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return self.read(file)

    def _follow(self, file: str, found: Keypoints) -> tuple[list[Track], Clock]:
        name = f"{file}/{found.video}" if found.video else file
        is_current = self.settings.earlier is None
        if found.likelihood is not None and (is_current or not found.by_row):
            found.points[~(found.likelihood >= self.settings.min_likelihood)] = np.nan
        found.points[~np.isfinite(found.points).all(-1)] = np.nan
        points = self.settings.points or _body_parts(name, found)
        if lacking := [point for point in points if point not in found.names]:
            raise InputError(
                f"{self.folder.root / name} lacks the point(s) {', '.join(lacking)}; it has "
                f"{', '.join(found.names)}."
            )
        frame_rate = self._frame_rate(file, found)
        clock = Clock(found.points.shape[1] / frame_rate, frame_rate)
        stride = _stride(found) if is_current else slice(0, None, 1)
        found = replace(found, points=found.points[:, stride.start :: stride.step])
        fps = self.settings.fps or frame_rate / stride.step
        settings = replace(self.settings, points=points, fps=fps)
        tracks = tracks_of(name, found, frame_rate / stride.step, fps, settings)
        if self.social and len(tracks) == 1:
            raise InputError(f"{name} has one animal. For such files, train with --no-social.")
        self.settings = settings
        return tracks, clock

    def _frame_rate(self, file: str, found: Keypoints) -> float:
        """The flag, or the file's own clock, or that of its video; or else the run's rate."""
        settings = self.settings
        stated = found.frame_rate
        if stated is None and file in self.videos:
            with suppress(InputError):
                video = self.folder.root / self.videos[file]
                stated = standard_rate(measure_clock(video, settings.limits).frame_rate)
        self.stated_rates.append(stated)
        settings.refuse_doubtful_clock(str(self.folder.root / file), stated)
        if rate := settings.frame_rate or stated:
            return rate
        if settings.training_rate is not None:
            self.assumed_rate = settings.training_rate
            return settings.training_rate
        if self.given_fps is not None:
            return self.given_fps
        raise InputError(
            f"{self.folder.root / file} does not say how many frames a second it has, and no video "
            "lies beside it. Give --frame-rate."
        )


def _stride(found: Keypoints) -> slice:
    """The frames that were tracked, if that was done for only every nth."""
    frames = np.flatnonzero(np.isfinite(found.points).any((0, 2, 3)))
    step = int(np.gcd.reduce(np.diff(frames))) if len(frames) > 2 else 1
    return slice(int(frames[0]) % step if step > 1 else 0, None, step)


def _body_parts(name: str, found: Keypoints) -> tuple[str, ...]:
    """The points of a file that are neither sensors nor landmarks of the arena."""
    sensors = [point for point in found.names if is_sensor(point)]
    if sensors and len(found.names) - len(sensors) < 2:
        raise InputError(
            f"{name}: the columns of {', '.join(sensors)} come from sensors. sta needs the places "
            "of two or more body parts, and cannot read accelerometers or the like."
        )
    if sensors:
        warn(f"{name}: the columns of {', '.join(sensors)} come from sensors, and are not used.")
    parts = [point for point in found.names if point not in sensors]
    places = found.points[:, :, [found.names.index(point) for point in parts]]
    if fixed := list(itertools.compress(parts, landmarks(places))):
        warn(
            f"The points {', '.join(fixed)} never move, so they are not taken for parts of the "
            "animal. --points names the parts to use."
        )
    return tuple(point for point in parts if point not in fixed)
