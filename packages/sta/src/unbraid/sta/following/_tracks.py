"""One subject's way through one recording, and the tracks of some recordings."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from unbraid.shared.data import evenly_spaced
from unbraid.shared.data.video import Clock, Provenance
from unbraid.sta.following._settings import View
from unbraid.sta.following._skeleton import Floats, Skeleton
from unbraid.sta.following._unseen import Mask, Reasons

CROP = 32
"""The side of the crop that a model sees."""

_USUAL_POSES = 200  # that the usual pose is the median of
_LEAST_RANGE = 2  # in body lengths; what never gets this far may be a limb of something larger


@dataclass(frozen=True, kw_only=True)
class Track:
    """One animal in one recording. Arrays have a row for each of T frames, and are finite.

    Attributes:
        video: The recording's name.
        animal: Its number, from 0.
        name: What its file calls it, if anything.
        digest: A hash of the recording.
        times: The true time of each frame.
        place: x and y in the video's pixels, or on the floor, `(T, 2)`.
        heading: In radians from the x axis towards y. It is unwrapped.
        length: The length of its body, in the unit of `place`.
        unseen_reason: Why each frame was not seen, or an empty string.
        located: Whether each frame's place is known, so that a step from it is travel.
        turns: Whether a change of heading is turning. From the side, it is only a mirror image.
        mirrored: Whether its file's axes are left-handed. Its poses and travel are mirrored back.
        poses: From a first frame and a count to `(count, D)`: aligned crops, or keypoints.
        picture: From a frame's number to a picture of the subject.
        skeleton: Its keypoints, if it has any.
        others: The other animals of its recording.
    """

    video: str
    animal: int
    name: str = ""
    digest: str
    times: Floats
    place: Floats
    heading: Floats
    length: float
    unseen_reason: Reasons
    located: Mask
    turns: bool
    mirrored: bool = False
    poses: Callable[[int, int], Floats]
    picture: Callable[[int], Image.Image]
    skeleton: Skeleton | None = None
    others: list["Track"] = field(default_factory=list, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.times)

    @functools.cached_property
    def seen(self) -> Mask:
        """Whether there is evidence of what it did in each frame. Brief gaps are bridged."""
        return np.asarray(self.unseen_reason == "")

    @functools.cached_property
    def travel(self) -> Floats:
        """`(T - 1, 3)`: forward and sideways in body lengths, and the turn in radians, per pair."""
        x, y = np.diff(self.place, axis=0).T / self.length
        middle: Floats
        if self.turns:
            middle = (self.heading[1:] + self.heading[:-1]) / 2
            sideways = y * np.cos(middle) - x * np.sin(middle)
            turn = np.diff(self.heading)
        else:
            middle = self.heading[:-1]
            sideways = y
            turn = np.zeros_like(y)
        forward = x * np.cos(middle) + y * np.sin(middle)
        side = -1 if self.mirrored else 1
        steps = np.stack([forward, side * sideways, side * turn], 1)
        steps[~(self.located[1:] & self.located[:-1])] = 0
        return steps

    @functools.cached_property
    def rates(self) -> Floats:
        """`travel` a second."""
        gaps = np.diff(self.times)[:, None]
        return np.divide(self.travel, gaps, np.zeros_like(self.travel), where=gaps > 0)

    @functools.cached_property
    def usual_pose(self) -> Floats:
        """The median of some of the poses in which it was seen, `(D,)`."""
        seen = np.flatnonzero(self.seen) if self.seen.any() else np.arange(len(self))
        frames = seen[evenly_spaced(len(seen), _USUAL_POSES)].tolist()
        return np.asarray(np.median([self.poses(frame, 1)[0] for frame in frames], 0))


@dataclass(frozen=True, kw_only=True)
class Tracks(Provenance):
    """The tracks of some recordings.

    Attributes:
        tracks: One for each animal of each recording.
        view: How the subjects are seen.
        clock_of: From a recording's name to its length and its own frame rate.
        digests: Each recording's hash, by its name.
        subjects: How many subjects the videos usually show, however many were followed.
        grounds: For a few recordings by name, a picture of the ground and the scale it is at.
        points: The names of the keypoints, if that is what the poses are.
        called: Whether a file names any of its animals.
        later: For each further file, which was checked and not held, what reads it again.
    """

    tracks: list[Track]
    view: View
    clock_of: Callable[[str], Clock]
    digests: dict[str, str]
    subjects: int = 1
    grounds: dict[str, tuple[Image.Image, float]] = field(default_factory=dict)
    points: tuple[str, ...] = ()
    called: bool = False
    later: Sequence[Callable[[], list[Track]]] = ()

    def in_turn(self) -> Iterator[Track]:
        """`tracks`, and then the `later` ones, each of which lasts until its file is done."""
        yield from self.tracks
        for read_again in self.later:
            tracks = read_again()
            yield from tracks
            release(tracks)

    @property
    def clocks(self) -> dict[str, Clock]:
        """The length and the frame rate of each recording, by its name."""
        return {name: self.clock_of(name) for name in self.digests}

    @property
    def resident(self) -> bool:
        """Whether no subject ever gets far from one place, so that it may be a limb."""
        for track in self.tracks:
            x = track.place[track.located, 0]
            if len(x) and np.ptp(np.quantile(x, [0.02, 0.98])) >= _LEAST_RANGE * track.length:
                return False
        return True

    @property
    def fingerprint(self) -> str:
        """One hash of all the recordings."""
        return hashlib.sha256("".join(self.digests.values()).encode()).hexdigest()


def introduce(tracks: list[Track]) -> list[Track]:
    """Tell each track of one recording about the others, and return them."""
    for track in tracks:
        track.others.extend(other for other in tracks if other is not track)
    return tracks


def release(tracks: list[Track]) -> None:
    """Empty a list of tracks. They refer to each other, and would wait for garbage collection."""
    while tracks:
        tracks.pop().others.clear()
