"""Clips of footage and of tracks, and the generators that clips can come from."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    ArrayFile,
    Clips,
    FactorGrid,
    KnownMotions,
    MovingDigits,
    evenly_spaced,
    existing,
    grid_folder,
    read_mnist,
)
from unbraid.shared.data.video import CachedVideo, Footage
from unbraid.sta.config import STAConfig
from unbraid.sta.following import Track, Tracks

Source = TypeVar("Source", bound=Track | CachedVideo)

_PAIRS_AT_ONCE = 4096


def generator_kind(data: object) -> Literal["digits", "grid"] | None:
    """`digits` or `grid`, if `data` is something that clips are generated from."""
    if isinstance(data, KnownMotions):
        return "digits" if isinstance(data, MovingDigits) else "grid"
    if not isinstance(data, str | os.PathLike):
        return None
    path = existing(data)
    if path.is_dir():
        if grid_folder(path):
            return "grid"
        places = (path, path / "raw", path / "MNIST/raw")
        return "digits" if any(any(p.glob("*-images?idx3-ubyte*")) for p in places) else None
    if path.suffix.lower() in ARRAY_SUFFIXES and {"images", "labels"} <= {*ArrayFile(path).names}:
        return "grid"
    return None


def open_generator(data: object, config: STAConfig, *, test: bool) -> KnownMotions | None:
    """The generator that `data` is or names, if any. Of MNIST, the training or the test part."""
    if isinstance(data, KnownMotions):
        return data
    kind = generator_kind(data)
    if kind is None or not isinstance(data, str | os.PathLike):
        return None
    if kind == "grid":
        path = existing(data)
        if path.is_file():
            ArrayFile(path).check_pixels(["images"], config.limits())
        return FactorGrid(path, config.image_size, config.moving, limits=config.limits())
    parts = read_mnist(data)
    if test:
        return MovingDigits(parts.test.images, str(data), 0)
    return MovingDigits(parts.train.images, str(data), config.digit_jitter)


@dataclass(frozen=True)
class Generated:
    """Clips of a generator."""

    source: KnownMotions
    steps: int
    size: int

    @property
    def motions(self) -> tuple[str, ...]:
        """The names of the true motions."""
        return self.source.motions

    def draw(self, count: int, seed: Sequence[int], rows: slice = slice(None)) -> Clips:
        """Some `rows` of `count` random clips."""
        return self.source.draw(count, self.steps, self.size, seed).select(rows)

    def survey(self, most: int) -> tuple[Clips, list[str]]:
        """The same clips every time, and what to call each."""
        return self.draw(most, [0]), [f"clip {index}" for index in range(most)]


class Clip(NamedTuple, Generic[Source]):
    """Consecutive frames of a video or of a track.

    Attributes:
        source: The video or the track.
        first: The number of its first frame.
        length: How many frames it has.
    """

    source: Source
    first: int
    length: int

    @staticmethod
    def whole(source: Source) -> "Clip[Source]":
        """All the frames of a video or a track."""
        return Clip(source, 0, len(source))

    @property
    def video(self) -> str:
        """The name of its recording."""
        return self.source.video if isinstance(self.source, Track) else self.source.name

    @property
    def pairs(self) -> int:
        """How many pairs of neighbouring frames it has."""
        return self.length - 1

    def pieces(self, most_pairs: int = _PAIRS_AT_ONCE) -> Iterator["Clip[Source]"]:
        """Itself in parts that are small enough to hold. Each pair is in one of them."""
        for start in range(0, self.pairs, most_pairs):
            yield Clip(self.source, self.first + start, min(most_pairs, self.pairs - start) + 1)

    def seen_parts(self) -> list["Clip[Source]"]:
        """The runs of two or more of its frames in which the subject was seen."""
        seen = self.source.seen[self.first : self.first + self.length]
        edges = np.flatnonzero(np.diff(seen, prepend=False, append=False)).reshape(-1, 2).tolist()
        return [Clip(self.source, self.first + a, b - a) for a, b in edges if b - a >= 2]


def same_frames(clips: Sequence[Clip[Source]], tracks: Tracks) -> list[Clip[Track]]:
    """For each of some clips, the same frames of each track of its recording."""
    return [
        Clip(track, clip.first, clip.length)
        for clip in clips
        for track in tracks.tracks
        if track.video == clip.video
    ]


class Windows:
    """Short clips that each lie within one of some longer ones, and cross no jump of the clock.

    Args:
        footage: What the clips are of.
        clips: The frames that may be drawn.
        steps: The pairs in a window, unless most of the footage is too short for that many.
    """

    def __init__(
        self, footage: Footage[CachedVideo], clips: Sequence[Clip[CachedVideo]], steps: int
    ) -> None:
        self.footage = footage
        self.clips = [part for clip in clips for part in clip.seen_parts()] or list(clips)
        self.motions = footage.motions
        lengths = np.array([clip.length for clip in self.clips])
        usual = np.quantile(lengths, 0.25, weights=lengths, method="inverted_cdf")
        self.steps = min(steps, int(usual) - 1)
        self._ends = (lengths - self.steps).clip(min=0).cumsum()

    def draw(self, count: int, seed: Sequence[int], rows: slice = slice(None)) -> Clips:
        """Some `rows` of `count` random windows."""
        chosen = np.random.default_rng(seed).integers(self._ends[-1], size=count)[rows]
        return _stacked([self._window(number) for number in chosen.tolist()])

    def survey(self, most: int) -> tuple[Clips, list[str]]:
        """Evenly spaced windows, and where each is."""
        windows = [self._window(number) for number in evenly_spaced(self._ends[-1], most)]
        places = [f"{clip.video}, {clip.first / self.footage.fps:.1f} s" for clip in windows]
        return _stacked(windows), places

    def _window(self, number: int) -> Clip[CachedVideo]:
        index = int(np.searchsorted(self._ends, number, side="right"))
        offset = number - (int(self._ends[index - 1]) if index else 0)
        clip = self.clips[index]
        return Clip(clip.source, clip.first + offset, self.steps + 1)


ClipSource = Generated | Windows


def _stacked(windows: Sequence[Clip[CachedVideo]]) -> Clips:
    """Read windows of one length, with their true spikes and speeds if those are known."""
    frames = []
    # Neighbours that lie in one file of the cache are read with one opening of it.
    for _, group in itertools.groupby(windows, lambda clip: clip.source.cached.path):
        clips = list(group)
        starts = [clip.source.start + clip.first for clip in clips]
        frames.append(clips[0].source.cached.gather(starts, clips[0].length))
    spikes = _rows(windows, [clip.source.spikes for clip in windows])
    speeds = _rows(windows, [clip.source.speeds for clip in windows])
    return Clips(torch.cat(frames).float().div_(255), spikes, speeds)


def _rows(
    windows: Sequence[Clip[CachedVideo]], arrays: Sequence[NDArray[np.float32] | None]
) -> torch.Tensor | None:
    """Each window's rows of an array that has one for each pair of its video."""
    rows = [
        array[clip.first : clip.first + clip.pairs]
        for clip, array in zip(windows, arrays, strict=True)
        if array is not None
    ]
    return torch.from_numpy(np.stack(rows)) if rows else None
