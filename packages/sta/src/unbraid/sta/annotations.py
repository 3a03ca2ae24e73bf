"""When each field is on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_STATE = -1
"""The state of a pair in which no field is on, or for which there is no answer."""


class Bout(NamedTuple):
    """An unbroken stretch in which a field is on.

    Attributes:
        video: As in `Annotation`.
        field: From 0.
        start: In seconds.
        end: In seconds.
        duration: In seconds.
        probability: The mean over the bout.
        speed: The mean over the bout.
    """

    video: str
    field: int
    start: float
    end: float
    duration: float
    probability: float
    speed: float


def intervals(on: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The first index and the end of each unbroken run of true values."""
    edges = np.flatnonzero(np.diff(on, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True, eq=False)
class Annotation:
    """The motion in one video, with a row for each pair of neighbouring frames.

    Attributes:
        video: Its relative path, or its number.
        seconds: The time of each pair's first frame, `(pairs,)`.
        probability: That each field is on, `(pairs, K)`. It is NaN where there is no answer.
        speed: `(pairs, K)`. 1 is the field's usual speed in training, 0 means that it is off, and
            NaN that there is no answer.
        fps: The rate at which the video was sampled.
        names: What each field is called. By default they are numbered.
        reason: Why each pair has no answer, such as a lost animal, or else "". `(pairs,)`.
        animal: From 0, as in its file of keypoints. A whole frame counts as animal 0.
        animal_name: What that file calls the animal, or else "".
    """

    video: str
    seconds: NDArray[np.float64]
    probability: NDArray[np.float64]
    speed: NDArray[np.float64]
    fps: float
    names: Sequence[str] = ()
    reason: NDArray[np.object_] = field(default_factory=lambda: np.array("", object))
    animal: int = 0
    animal_name: str = ""

    def __post_init__(self) -> None:
        numbered = [f"field {k}" for k in range(self.speed.shape[1])]
        object.__setattr__(self, "names", list(self.names) or numbered)
        object.__setattr__(self, "reason", np.broadcast_to(self.reason, self.seconds.shape))
        seen = self.seen[:, None]
        object.__setattr__(self, "probability", np.where(seen, self.probability, np.nan))
        object.__setattr__(self, "speed", np.where(seen, self.speed, np.nan))

    @property
    def seen(self) -> NDArray[np.bool_]:
        """Which pairs have an answer, `(pairs,)`."""
        return np.asarray(self.reason == "")

    def on(self) -> NDArray[np.bool_]:
        """Which fields are on in each pair, `(pairs, K)`: those whose probability is above 0.5."""
        return self.probability > 0.5

    def states(self) -> NDArray[np.intp]:
        """The likeliest field of each pair, `(pairs,)`; or -1 where none is on."""
        return np.where(self.on().any(1), self.probability.argmax(1), NO_STATE)

    def bouts(self) -> list[Bout]:
        """Every field's bouts, in the order of their starts."""
        bouts = [
            Bout(
                video=self.video,
                field=number,
                start=first / self.fps,
                end=end / self.fps,
                duration=(end - first) / self.fps,
                probability=float(self.probability[first:end, number].mean()),
                speed=float(self.speed[first:end, number].mean()),
            )
            for number, on in enumerate(self.on().T)
            for first, end in intervals(on)
        ]
        return sorted(bouts, key=lambda bout: bout.start)


@dataclass(frozen=True, eq=False, kw_only=True)
class BehaviourAnnotation(Annotation):
    """An annotation of behaviours, of which one is on at a time.

    Attributes:
        path: The likeliest behaviour of each pair, `(pairs,)`.
    """

    path: NDArray[np.intp]

    def on(self) -> NDArray[np.bool_]:
        """Which behaviour is on in each pair, `(pairs, K)`."""
        return np.asarray(self.states()[:, None] == np.arange(len(self.names)))

    def states(self) -> NDArray[np.intp]:
        """The behaviour of each pair, `(pairs,)`; or -1 where there is no answer."""
        return np.where(self.seen, self.path, NO_STATE)


@dataclass(frozen=True, eq=False, kw_only=True)
class AnimalAnnotation(BehaviourAnnotation):
    """The behaviours of one animal, with where it went. Arrays are `(pairs,)`, and NaN if unseen.

    Attributes:
        x: In the video's pixels, at the pair's first frame.
        y: Downwards.
        heading: In radians from the x axis towards y, in -π..π.
        forward: In body lengths a second; below 0 is backwards.
        turn: In radians a second; above 0 is clockwise on the screen.
    """

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    heading: NDArray[np.float64]
    forward: NDArray[np.float64]
    turn: NDArray[np.float64]


def pair_reasons(frame_reasons: NDArray[np.object_]) -> NDArray[np.object_]:
    """Why each pair was not seen, from the same for each frame. A pair needs both of its frames."""
    first = frame_reasons[:-1]
    return np.where(first.astype(bool), first, frame_reasons[1:])
