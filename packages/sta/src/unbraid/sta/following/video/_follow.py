"""Following the subjects of some videos."""

import functools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from unbraid.shared.data.video import NO_FRAMES, Clock, Footage, Video, for_each_video, held_frames
from unbraid.shared.errors import warn
from unbraid.sta.following._settings import ReadingSettings
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._tracks import Track, Tracks, introduce
from unbraid.sta.following._unseen import NOT_FOUND, OBSCURED, lost_frames, reasons
from unbraid.sta.following.video._headings import find_headings
from unbraid.sta.following.video._track_cache import CachedTracks, follow_into_cache

_GROUNDS_SHOWN = 4
_WARNINGS_SHOWN = 5
_LONGEST_BRIDGE = 0.2  # seconds; a crop is empty where its subject is lost, so gaps must be brief
# Following is said to fail beyond these shares of the frames.
_LEAST_FOUND = 0.9
_MOST_EXTRA = 0.3
_MOST_JUMPS = 0.01


def follow_videos(footage: Footage[Video], settings: ReadingSettings) -> Tracks:
    """Find a track for each animal of each video. With the view `none`, it is the whole frame."""
    view = settings.view
    follow = functools.partial(follow_into_cache, view=view, animals=settings.animals)
    verb = "Decoding" if view == "none" else "Following"
    done, skipped = for_each_video(footage, follow, verb, settings.skip_bad)
    tracks = []
    notes: list[str] = []
    grounds: dict[str, tuple[Image.Image, float]] = {}
    for video, index in done:
        cached = CachedTracks(index)
        own = introduce([_track(video, cached, animal, view) for animal in range(cached.animals)])
        tracks += own
        notes += cached.notes
        if view != "none":
            notes += _problems(own, cached)
        if view != "none" and len(grounds) < _GROUNDS_SHOWN:
            grounds[video.name] = (Image.fromarray(cached.ground), cached.scale)
    for note in notes[:_WARNINGS_SHOWN]:
        warn(note)
    if len(notes) > _WARNINGS_SHOWN:
        warn(
            f"{len(notes) - _WARNINGS_SHOWN} more such warnings are in the report of train or eval."
        )
    videos = {video.name: video for video, _ in done}
    lengths = {track.video: len(track) / footage.fps for track in tracks}
    return Tracks(
        tracks=tracks,
        view=view,
        clock_of=lambda name: Clock(lengths[name], videos[name].clock.frame_rate),
        digests={track.video: track.digest for track in tracks},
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
    causes = (lost, NOT_FOUND), (lost & obscured, OBSCURED), (held_frames(cached.times), NO_FRAMES)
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


def _problems(tracks: list[Track], cached: CachedTracks) -> Iterator[str]:
    """The signs that following has failed in one video."""
    name = tracks[0].video
    for track in tracks:
        jumps = (np.linalg.norm(track.travel[:, :2], axis=1) > 1).mean()
        if track.located.mean() < _LEAST_FOUND:
            yield (
                f"{name}: animal {track.animal} is found in only {track.located.mean():.0%} of the "
                "frames, and has no behaviour in the rest. Check --animals, and that it moves."
            )
        elif jumps > _MOST_JUMPS:
            yield (
                f"Following fails in {name}: animal {track.animal} jumps by more than its length "
                f"in {jumps:.0%} of the frames. The camera and the light must be still."
            )
    if cached.extra > _MOST_EXTRA:
        yield (
            f"{name} has more than {len(tracks)} subject(s) in {cached.extra:.0%} of its frames, "
            "so following may mix them up. Give their number with --animals."
        )
