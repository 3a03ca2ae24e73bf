"""Recordings at one rate and size, whatever they were read from."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data.images._brightness import Brightness, kept_brightness
from unbraid.shared.data.video._frame_cache import CachedFrames
from unbraid.shared.data.video._stills import LazyFrame

SEQUENCE_KEYS = ("sequences", "videos", "frames")

LAYOUTS = (
    "Give video files, folders of frames, TIFF stacks, or an .npz, .npy "
    f"or HDF5 file with an array called {' or '.join(SEQUENCE_KEYS)}."
)


class Decoding(NamedTuple):
    """What a run fixes of how footage is read, besides its rate and size."""

    brightness: Brightness = "fit"
    retime: bool = True
    """Whether a given frame rate overrides the clocks of video files."""
    stack_clocks: bool = True
    """Whether a TIFF stack's clock is read in any unit."""

    @classmethod
    def of(cls, record: Mapping[str, Any], rate_given: bool = False) -> "Decoding":
        """That of a run. Its own frame rate applies to files only if it did so in training."""
        steps = record["preprocessing"]
        retime, clocks = rate_given or steps["retime"], steps.get("stack_clocks", True)
        return cls(kept_brightness(record), retime, clocks)


@dataclass(frozen=True)
class Reel:
    """One recording as it is stored, sampled at some rate. It can be read again and again."""

    name: str
    origin: str
    frames: Callable[[Callable[[str], None]], Iterator[LazyFrame]]
    """Given a way to leave notes, the samples, each with the true time of its frame."""
    key: Callable[[], str | None]
    """Changes when the samples do. None for data in memory."""
    length: Callable[[], int]
    """About how many samples there are."""


@dataclass(frozen=True)
class Reels:
    """The recordings of one path, or of one array."""

    reels: list[Reel]
    fps: float
    origin: str
    timed: bool
    """Whether all have timestamps or a given frame rate, so that their rate is no guess."""
    notes: list[str] = field(default_factory=list)
    arrays: Mapping[str, Any] | None = None
    """If they come from arrays: those, with any true spikes."""
    decoded: Mapping[str, Any] = field(
        default_factory=lambda: {"brightness": None, "retime": False}
    )
    """What `Decoding.of` reads in a run's preprocessing."""
    clocked: bool = False
    """Whether all have times of their own, and those are used."""


@dataclass(frozen=True)
class Recording:
    """The frames of one video. `spikes` and `speeds`, if known, are `(frame pairs, motions)`."""

    name: str
    cached: CachedFrames
    start: int
    length: int
    digest: str
    """A hash of the frames."""
    spikes: NDArray[np.float32] | None = None
    speeds: NDArray[np.float32] | None = None

    def read(self, first: int, count: int) -> Tensor:
        """Float `(count, 3, size, size)`, or fewer at the end."""
        return self.cached.read(self.start + first, min(count, self.length - first)) / 255

    @property
    def gaps(self) -> NDArray[np.float64]:
        """The true seconds between each frame and the next; 0 where one is repeated."""
        return np.diff(self.cached.times[self.start : self.start + self.length])


@dataclass(frozen=True)
class Footage:
    """Recordings sampled at `fps`."""

    recordings: list[Recording]
    fps: float
    origin: str
    timed: bool
    """Whether all have timestamps or a given frame rate, so that their rate is no guess."""
    motions: tuple[str, ...] = ()
    """The names of the true motions, where the data has them."""
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    decoded: Mapping[str, Any] = field(
        default_factory=lambda: {"brightness": None, "retime": False}
    )
    clocked: bool = False
    """As in `Reels`."""
    assumed_rate: float | None = None
    """The frame rate that a run has put in place of a missing one."""

    @property
    def fingerprint(self) -> str:
        """A hash of all the frames."""
        return hashlib.sha256("".join(r.digest for r in self.recordings).encode()).hexdigest()
