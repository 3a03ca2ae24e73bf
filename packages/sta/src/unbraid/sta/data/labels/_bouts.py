"""The one form that every reader of labels gives, and making it from starts and stops."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from unbraid.shared.errors import InputError, warn
from unbraid.sta.data.tables import Table


class Bout(NamedTuple):
    """A labelled span of one recording.

    Attributes:
        video: The recording, as the file of labels names it.
        start: In seconds from its first frame.
        end: In seconds.
        label: The behaviour; or None for time that was scored and is none of them.
        animal: Whose bout it is, or None if it is everyone's.
    """

    video: str
    start: float
    end: float
    label: str | None
    animal: str | None


class Event(NamedTuple):
    """The start or the stop of a bout.

    Attributes:
        video: As for `Bout`.
        time: In seconds.
        label: The behaviour.
        animal: As for `Bout`.
        starts: Whether it is a start; or None if starts and stops simply take turns.
        variant: Whatever else the two ends of a bout share, such as a modifier or a scorer.
    """

    video: str
    time: float
    label: str
    animal: str | None
    starts: bool | None = None
    variant: Hashable = None


def pair_events(events: Iterable[Event], path: Table) -> list[Bout]:
    """Make a bout from each start and the next stop of the same kind."""
    bouts = []
    unpaired = []
    running: dict[Hashable, Event] = {}
    # Of two events at one time, the stop of one bout comes before the start of the next.
    for event in sorted(events, key=lambda event: (event.time, event.starts is True)):
        kind = (event.video, event.label, event.animal, event.variant)
        start = running.pop(kind, None)
        if event.starts or (event.starts is None and start is None):
            running[kind] = event
            if start is not None:
                unpaired.append(start)
        elif start is None:
            unpaired.append(event)
        else:
            bouts.append(Bout(event.video, start.time, event.time, event.label, event.animal))
    unpaired += running.values()
    if unpaired:
        first = unpaired[0]
        warn(
            f"--labels: {path} has {len(unpaired)} start(s) or stop(s) without a partner, which "
            f"are left out, such as {first.label} at {first.time:g} s of {first.video}."
        )
    return bouts


def leave_out_points(labels: Iterable[str], has_bouts: bool, path: Table) -> None:
    """Tell the user of the behaviours that were scored as moments, with no duration."""
    names = ", ".join(sorted(set(labels)))
    if names and not has_bouts:
        raise InputError(
            f"--labels: {path} has only point events ({names}), which have no duration. Score "
            "them as state events, with a start and a stop."
        )
    if names:
        warn(f"--labels: the point events of {path} ({names}) have no duration, and are left out.")
