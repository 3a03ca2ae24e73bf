"""Opening videos and folders of frames as footage."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from unbraid.shared.cache import make_room
from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data.video._frame_cache import TimedFrames, cache_frames
from unbraid.shared.data.video._reading import JUMP
from unbraid.shared.data.video._recordings import Decoding, Footage, Recording, Reel, Reels
from unbraid.shared.data.video._reels import open_reels
from unbraid.shared.data.video._sequences import from_arrays
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

T = TypeVar("T")

_NOTABLE_BYTES = 10**9


def open_footage(
    data: Any,
    *,
    size: int,
    fps: float | None = None,
    frame_rate: float | None = None,
    skip_bad: bool = False,
    limits: Limits = USUAL_LIMITS,
    decoding: Decoding | None = None,
) -> Footage:
    """Decode `data` into the cache, unless it is there already.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        size: The side of the square that whole frames are resized to.
        fps: By default the videos' own rate, divided by the whole number that brings it nearest 10
            and leaves at least 500 frames.
        frame_rate: The rate at which the frames were taken. By default a file's own, or `fps`.
        skip_bad: Go on without videos that cannot be read.
        limits: The largest frames that are read.
        decoding: A run's.

    Returns:
        The recordings.
    """
    source = open_reels(data, fps=fps, frame_rate=frame_rate, limits=limits, decoding=decoding)
    if source.arrays is not None:
        return _told(from_arrays(source, size))

    def decode(reel: Reel, title: str) -> Recording:
        def read(note: Callable[[str], None]) -> list[TimedFrames]:
            if (needed := reel.length() * 3 * size**2) > _NOTABLE_BYTES:
                make_room(needed, needed, "Lower --fps or --image-size")
            frames = track(reel.frames(note), title, reel.length())
            return [((frame.seconds, frame.pixels()) for frame in frames)]

        cached = cache_frames(reel.key(), size, read)
        if len(cached.times) < 2:
            raise InputError(
                f"{reel.origin} is too short to show motion at --fps {source.fps:g}. Raise that."
            )
        return Recording(reel.name, cached, 0, len(cached.times), str(cached.digests[0]))

    recordings, bad = each_reel(source, decode, "Decoding", skip_bad)
    notes = [note for recording in recordings for note in recording.cached.notes] + source.notes
    facts = (
        source.fps,
        source.origin,
        source.timed,
        (),
        bad,
        notes,
        source.decoded,
        source.clocked,
    )
    return _told(Footage(recordings, *facts))


def each_reel(
    source: Reels, work: Callable[[Reel, str], T], verb: str, skip_bad: bool
) -> tuple[list[T], list[str]]:
    """`work` of each reel and a title for its progress; and why any reel was left out."""

    def some(numbered: Sequence[tuple[int, Reel]]) -> Iterator[T | str]:
        for number, reel in numbered:
            try:
                yield work(reel, f"{verb} {number} of {len(source.reels)}")
            except InputError as error:
                yield describe_error(error, skip_bad=skip_bad)

    results = distributed_map(some, list(enumerate(source.reels, 1)))
    bad = [result for result in results if isinstance(result, str)]
    raise_or_skip(bad, len(source.reels), source.origin, skip_bad=skip_bad)
    return [result for result in results if not isinstance(result, str)], bad


def _told(footage: Footage) -> Footage:
    steady = (r for r in footage.recordings if not any(JUMP in note for note in r.cached.notes))
    if held := [r for r in steady if (r.gaps == 0).mean() > 0.02]:
        others = f" and {len(held) - 1} more have" if held[1:] else " has"
        footage.notes.append(
            f"{held[0].name}{others} fewer than {footage.fps:g} frames a second, at least in "
            f"places: {(held[0].gaps == 0).mean():.0%} of its samples repeat a frame, and look "
            "like pauses. Train with a lower --fps."
        )
    for note in footage.notes:
        warn(note)
    return footage
