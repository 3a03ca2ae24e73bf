"""Following the subjects of some videos."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from unbraid.shared.data.video import NO_FRAMES, Clock, Footage, Video, for_each_video, held_frames
from unbraid.shared.errors import InputError
from unbraid.sta.following._settings import ReadingSettings
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._tracks import Track, Tracks, introduce
from unbraid.sta.following._unseen import JUMPS, NOT_FOUND, OBSCURED, Mask, lost_frames, reasons
from unbraid.sta.following.video._headings import find_headings
from unbraid.sta.following.video._track_cache import CachedTracks, follow_into_cache

_GROUNDS_SHOWN = 4
_LONGEST_BRIDGE = 0.2  # seconds; a crop is empty where its subject is lost, so gaps must be brief
# Following is said to fail beyond these shares of the frames.
_LEAST_FOUND = 0.9
_MOST_EXTRA = 0.3
_MOST_JUMPS = 0.01


def follow_videos(footage: Footage[Video], settings: ReadingSettings) -> Tracks:
    """Find a track for each animal of each video. With the view `none`, it is the whole frame.

    Args:
        footage: The videos.
        settings: How to follow them.

    Returns:
        The tracks. What was amiss is in their `notes`, and the user has not been warned of it yet.
    """
    view = settings.view

    def follow(video: Video, title: str) -> Path:
        index = follow_into_cache(video, title, view=view, animals=settings.animals)
        if settings.earlier is None:
            _refuse_moving_camera(video, CachedTracks(index))
        return index

    verb = "Decoding" if view == "none" else "Following"
    done, skipped = for_each_video(footage, follow, verb, settings.skip_bad)
    tracks = []
    notes: list[str] = []
    counts = []
    grounds: dict[str, tuple[Image.Image, float]] = {}
    for video, index in done:
        cached = CachedTracks(index)
        own = introduce([_track(video, cached, animal, view) for animal in range(cached.animals)])
        tracks += own
        notes += cached.notes
        counts.append(statistics.median_low(cached.counts.tolist()))
        if view != "none":
            notes += _problems(own, cached)
        if view != "none" and len(grounds) < _GROUNDS_SHOWN:
            grounds[video.name] = (Image.fromarray(cached.ground), cached.scale)
    videos = {video.name: video for video, _ in done}
    lengths = {track.video: len(track) / footage.fps for track in tracks}
    return Tracks(
        tracks=tracks,
        view=view,
        clock_of=lambda name: Clock(lengths[name], videos[name].clock.frame_rate),
        digests={track.video: track.digest for track in tracks},
        subjects=max(statistics.median_low(counts), 1),
        grounds=grounds,
        fps=footage.fps,
        origin=footage.origin,
        timed=footage.timed,
        assumed_rate=footage.assumed_rate,
        preprocessing=footage.preprocessing,
        notes=footage.notes + notes,
        skipped=skipped,
    )


def _track(video: Video, cached: CachedTracks, animal: int, view: str) -> Track:
    found = cached.column(animal, "found") > 0
    # Until it is first found, it is taken to wait there.
    frames = np.maximum(np.arange(len(found)), found.argmax())
    x, y, axes, leans, contrast = (
        cached.column(animal, name)[frames] for name in ("x", "y", "axis", "lean", "contrast")
    )
    place = np.column_stack([x, y])
    steps = np.diff(place, axis=0, prepend=place[:1]) / cached.length
    heading, backwards = find_headings(steps, axes, leans, view)
    usual_contrast = max(float(np.median(contrast[found])) if found.any() else 1, 1)

    def poses(first: int, count: int) -> Floats:
        crops = cached.crops(animal, first, count)
        turned = crops[:, ::-1, ::-1] if view == "above" else crops[:, :, ::-1]
        forwards = np.where(backwards[first : first + len(crops), None, None], turned, crops)
        return (forwards / np.float32(usual_contrast)).reshape(len(crops), -1)

    def picture(frame: int) -> Image.Image:
        shown = cached.picture(animal, frame)
        how = Image.Transpose.ROTATE_180 if view == "above" else Image.Transpose.FLIP_LEFT_RIGHT
        return shown.transpose(how) if backwards[frame] else shown

    obscured = cached.column(animal, "obscured") > 0
    lost = lost_frames(found & ~obscured, video.fps, _LONGEST_BRIDGE)
    causes = [
        (_jumps(cached, animal), JUMPS),
        (lost, NOT_FOUND),
        (lost & obscured, OBSCURED),
        (held_frames(cached.times), NO_FRAMES),
    ]
    return Track(
        video=video.name,
        animal=animal,
        digest=cached.digest,
        times=cached.times,
        place=(place + 0.5) * cached.scale,
        heading=heading,
        length=cached.length * cached.scale,
        unseen_reason=reasons(len(found), *causes),
        located=found,
        turns=view == "above",
        poses=poses,
        picture=picture,
    )


def _jumps(cached: CachedTracks, animal: int) -> Mask:
    """The frames on either side of a step of over a body's length, if such steps are frequent."""
    found = cached.column(animal, "found") > 0
    x, y = (np.diff(cached.column(animal, name)) for name in ("x", "y"))
    leaps = (np.hypot(x, y) > cached.length) & found[1:] & found[:-1]
    if leaps.mean() <= _MOST_JUMPS:
        return np.zeros(len(found), bool)
    return np.asarray(np.append(leaps, False) | np.append(False, leaps))


def _refuse_moving_camera(video: Video, cached: CachedTracks) -> None:
    """A ground that only ripples or trembles is no cause, so following must be failing too."""
    if not cached.camera_moves:
        return
    fills_frame = cached.length > min(cached.ground.shape[:2]) / 2
    if fills_frame or any(_jumps(cached, animal).any() for animal in range(cached.animals)):
        raise InputError(
            f"The camera of {video.origin} moves, so no subject can be told from the ground. Track "
            "its keypoints with DeepLabCut or SLEAP, or train on whole frames with --follow none."
        )


def _problems(tracks: list[Track], cached: CachedTracks) -> Iterator[str]:
    """The signs that following has failed in one video."""
    name = tracks[0].video
    for track in tracks:
        jumping = (track.unseen_reason == JUMPS).mean()
        if track.located.mean() < _LEAST_FOUND:
            yield (
                f"{name}: animal {track.animal} is found in only {track.located.mean():.0%} of the "
                "frames, and has no behaviour in the rest. Check --animals, and that it moves."
            )
        elif jumping:
            yield (
                f"{name}: animal {track.animal} jumps by more than its length in {jumping:.0%} of "
                "the frames, and has no behaviour there. The camera and the light must be still."
            )
    crowded = (cached.counts > len(tracks)).mean()
    if crowded > _MOST_EXTRA:
        yield (
            f"{name} has more than {len(tracks)} subject(s) in {crowded:.0%} of its frames, "
            "so following may mix them up. Give their number with --animals."
        )
