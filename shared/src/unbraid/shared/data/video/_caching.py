"""Decoding footage into the cache, at the size at which a model sees whole frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from unbraid.shared.cache import make_room
from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data.video._footage import CachedVideo, Footage, Video
from unbraid.shared.data.video._frame_cache import CachedFrames, TimedFrames, cache_frames
from unbraid.shared.data.video._opening import open_videos
from unbraid.shared.data.video._sampling import Note, ignore
from unbraid.shared.data.video._sequences import ArrayVideo, true_motions
from unbraid.shared.data.video._settings import USUAL_SETTINGS, VideoSettings
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

T = TypeVar("T")

_NOTABLE_BYTES = 10**9  # room is made in the cache before more than this is written


def open_footage(
    data: object, *, size: int, settings: VideoSettings = USUAL_SETTINGS
) -> Footage[CachedVideo]:
    """Decode `data` into the cache, unless it is there already.

    Args:
        data: A path; an array, list or data set of sequences; or a mapping like an .npz file's.
        size: The side of the square that whole frames are resized to.
        settings: How to read it.

    Returns:
        The videos.
    """
    footage = open_videos(data, settings)
    first = footage.videos[0]
    if isinstance(first, ArrayVideo):
        videos, motions = _cache_sequences(footage, first, size)
        notes = list(videos[0].cached.notes)
        skipped: list[str] = []
    else:
        videos, skipped = _cache_files(footage, size, settings.skip_bad)
        notes = [note for video in videos for note in video.cached.notes]
        motions = ()
    for note in notes:
        warn(note)
    cached = cast("Footage[CachedVideo]", footage)  # the rest of it stays as it is
    return replace(
        cached, videos=videos, motions=motions, notes=footage.notes + notes, skipped=skipped
    )


def for_each_video(
    footage: Footage[Video], work: Callable[[Video, str], T], verb: str, skip_bad: bool
) -> tuple[list[tuple[Video, T]], list[str]]:
    """Do some work on each video, divided among the processes.

    Args:
        footage: The videos.
        work: Takes a video and a title for its progress. Its result must not be a string.
        verb: Begins that title.
        skip_bad: Go on without the videos for which `work` raises an `InputError`.

    Returns:
        Each video with its result, and why any was left out.
    """
    count = len(footage.videos)

    def work_on(indices: Sequence[int]) -> Iterator[T | str]:
        for index in indices:
            try:
                yield work(footage.videos[index], f"{verb} {index + 1} of {count}")
            except InputError as error:
                yield describe_error(error, skip_bad=skip_bad)

    done = []
    skipped = []
    for video, result in zip(footage.videos, distributed_map(work_on, range(count)), strict=True):
        if isinstance(result, str):
            skipped.append(result)
        else:
            done.append((video, result))
    raise_or_skip(skipped, count, footage.origin, skip_bad=skip_bad)
    return done, skipped


def _cache_files(
    footage: Footage[Video], size: int, skip_bad: bool
) -> tuple[list[CachedVideo], list[str]]:
    """Each video has a file of its own in the cache."""

    def decode(video: Video, title: str) -> CachedFrames:
        def read(note: Note) -> list[TimedFrames]:
            needed = video.about_length() * 3 * size**2
            if needed > _NOTABLE_BYTES:
                make_room(needed, needed, "Lower --fps or --image-size")
            return [track(_timed_frames(video, note), title, video.about_length())]

        cached = cache_frames(video.key(), size, read)
        _refuse_too_short(cached, video.origin, footage.fps)
        return cached

    done, skipped = for_each_video(footage, decode, "Decoding", skip_bad)
    videos = [
        CachedVideo(video, cached, 0, len(cached.times), str(cached.digests[0]))
        for video, cached in done
    ]
    return videos, skipped


def _cache_sequences(
    footage: Footage[Video], first: ArrayVideo, size: int
) -> tuple[list[CachedVideo], tuple[str, ...]]:
    """Sequences are many and short, so they share one file. Also returns the true motions."""

    def read(note: Note) -> Iterator[TimedFrames]:
        for video in track(footage.videos, "Resizing", len(footage.videos)):
            yield _timed_frames(video, note if video is first else ignore)  # they are all alike

    cached = cache_frames(first.key(), size, read)
    _refuse_too_short(cached, footage.origin, footage.fps)
    truth = true_motions(first.arrays, cached.lengths, footage.origin)
    videos = []
    start = 0
    for index, length in enumerate(cached.lengths.tolist()):
        spikes = None if truth.spikes is None else truth.spikes[index]
        speeds = None if truth.speeds is None else truth.speeds[index]
        digest = str(cached.digests[index])
        videos.append(
            CachedVideo(footage.videos[index], cached, start, length, digest, spikes, speeds)
        )
        start += length
    return videos, truth.names


def _timed_frames(video: Video, note: Note) -> TimedFrames:
    return ((frame.seconds, frame.pixels()) for frame in video.frames(note))


def _refuse_too_short(cached: CachedFrames, origin: str, fps: float) -> None:
    if cached.lengths.min() < 2:
        raise InputError(f"{origin} is too short to show motion at --fps {fps:g}. Raise that.")
