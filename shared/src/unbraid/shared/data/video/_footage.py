"""A video, and a set of them, whatever they were read from."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data.video._frame_cache import CachedFrames
from unbraid.shared.data.video._reading import Clock
from unbraid.shared.data.video._sampling import (
    NO_FRAMES,
    LazyFrame,
    Note,
    held_frames,
    ignore,
    sample,
)

_NOTABLE_SHARE = 0.02  # of the samples; a few dropped frames are not worth a warning


@dataclass(frozen=True, kw_only=True)
class Video(ABC):
    """One recording, which is decoded whenever its frames are asked for.

    Attributes:
        name: Its relative path, or its number.
        origin: Where it is, for messages.
        fps: The rate at which it is sampled.
        interpolates: Whether a brief gap between its frames is filled by blending them.
    """

    name: str
    origin: str
    fps: float
    interpolates: bool

    @abstractmethod
    def stored_frames(self, note: Note) -> Iterator[LazyFrame]:
        """Every frame that it has."""

    @abstractmethod
    def key(self) -> str | None:
        """Text that changes whenever the samples do, or None for data in memory."""

    @property
    @abstractmethod
    def clock(self) -> Clock:
        """Its length and its own frame rate."""

    def about_length(self) -> int:
        """Roughly how many samples it has."""
        return max(round(self.clock.seconds * self.fps), 1)

    def frames(self, note: Note = ignore) -> Iterator[LazyFrame]:
        """The samples, each with the true time of its frame. `note` is told what is amiss."""
        count = 0
        interpolated = 0
        stored = self.stored_frames(note)
        for _, frame in sample(stored, self.fps, self.origin, interpolate=self.interpolates):
            count += 1
            interpolated += frame.interpolated
            yield frame
        if interpolated > _NOTABLE_SHARE * count:
            note(
                f"{self.origin} has fewer than {self.fps:g} frames a second, at least in places, "
                f"so {interpolated / count:.0%} of its samples are interpolated. A lower --fps "
                "needs none."
            )


@dataclass(frozen=True)
class CachedVideo:
    """The samples of one video, resized and kept in the cache.

    Attributes:
        video: What they were decoded from.
        cached: The file that holds them.
        start: Their place in that file.
        length: How many there are.
        digest: A hash of them.
        spikes: The true spikes if they are known, `(length - 1, motions)`.
        speeds: The true speeds, likewise.
    """

    video: Video
    cached: CachedFrames
    start: int
    length: int
    digest: str
    spikes: NDArray[np.float32] | None = None
    speeds: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return self.length

    @property
    def name(self) -> str:
        """Its relative path, or its number."""
        return self.video.name

    @property
    def clock(self) -> Clock:
        """Its length, as it was decoded, and its own frame rate."""
        return Clock(self.length / self.video.fps, self.video.clock.frame_rate)

    def read(self, first: int, count: int) -> Tensor:
        """Float `(count, 3, size, size)`, or fewer at the end."""
        return self.cached.read(self.start + first, min(count, self.length - first)) / 255

    @property
    def times(self) -> NDArray[np.float64]:
        """The true time of each frame, `(length,)`."""
        return self.cached.times[self.start : self.start + self.length]

    @property
    def gaps(self) -> NDArray[np.float64]:
        """The true seconds between each frame and the next; 0 where one is repeated."""
        return np.diff(self.times)

    @functools.cached_property
    def seen(self) -> NDArray[np.bool_]:
        """`(length,)`: false for the frames that only fill a jump of the clock."""
        return ~held_frames(self.times)

    @property
    def unseen_reason(self) -> NDArray[np.object_]:
        """`(length,)`: why each frame was not seen, or an empty string."""
        reasons = np.full(self.length, "", object)
        reasons[~self.seen] = NO_FRAMES
        return reasons


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where some recordings came from, and how they were read.

    Attributes:
        fps: The rate at which they are sampled.
        origin: Their path, or words for data in memory.
        timed: Whether all have timestamps or a given frame rate, so that their times are no guess.
        assumed_rate: The run's frame rate, if it stands in for one that they lack.
        preprocessing: What a run keeps in order to read new data in the same way.
        notes: The warnings that reading gave.
        skipped: Why any recording was left out.
    """

    fps: float
    origin: str
    timed: bool
    assumed_rate: float | None = None
    preprocessing: Mapping[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


V = TypeVar("V", Video, CachedVideo)


@dataclass(frozen=True, kw_only=True)
class Footage(Provenance, Generic[V]):
    """The videos of one path or array.

    Attributes:
        videos: In the natural order of their names.
        motions: The names of the true motions, where the data has them.
    """

    videos: list[V]
    motions: tuple[str, ...] = ()

    @property
    def clocks(self) -> dict[str, Clock]:
        """The length and the frame rate of each video, by its name."""
        return {video.name: video.clock for video in self.videos}

    @property
    def fingerprint(self: "Footage[CachedVideo]") -> str:
        """A hash of all the frames."""
        return hashlib.sha256("".join(video.digest for video in self.videos).encode()).hexdigest()


def assumed_rate_note(origin: str, rate: float) -> str:
    """The warning that a run's frame rate stands in for the data's own."""
    return (
        f"The frames of {origin} are taken to be {rate:g} a second, as in training, since no "
        "timestamps are used. If they are not, all times are wrong: give --frame-rate."
    )
