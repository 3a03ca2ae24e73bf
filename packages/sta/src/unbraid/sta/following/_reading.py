"""Reading tracks, from video or from keypoints."""

import os

from unbraid.shared.data import existing
from unbraid.shared.data.keypoints import KeypointFolder, find_keypoints
from unbraid.shared.data.video import open_videos
from unbraid.shared.errors import InputError, warn
from unbraid.sta.following._settings import ReadingSettings
from unbraid.sta.following._tracks import Tracks
from unbraid.sta.following.keypoints._following import follow_keypoints
from unbraid.sta.following.video._follow import follow_videos


def read_tracks(
    data: object, settings: ReadingSettings, *, social: bool = False, once: bool = False
) -> Tracks:
    """Read a track for each animal of each recording.

    Args:
        data: A path of keypoints or of footage, or footage in memory.
        settings: How to read it. Its `view` says which of those is wanted.
        social: Refuse a file of keypoints that has only one animal.
        once: The tracks will be gone through once, with `in_turn`. No more than an hour or two of
            keypoints is then held, and the other files are read again when their turn comes.

    Returns:
        The tracks.
    """
    if settings.view != "keypoints":
        if holds_keypoints(data):
            raise InputError(f"{data} holds keypoints, and this run was trained on videos.")
        footage = open_videos(data, settings)
        tracks = follow_videos(footage, settings)
        for note in tracks.notes[len(footage.notes) :]:
            warn(note)
        return tracks
    if not isinstance(data, str | os.PathLike):
        raise InputError("This run was trained on keypoints. Give the path of a file of those.")
    return follow_keypoints(existing(data), settings, social=social, once=once)


def holds_keypoints(data: object) -> bool:
    """Whether `data` is a file of keypoints, or a folder of them without videos."""
    folder = _folder(data)
    return folder is not None and bool(folder.files) and not folder.videos


def prefers_keypoints(data: object, *, asked: bool) -> bool:
    """Whether to train on the keypoints of `data` rather than on any videos that it also holds.

    Args:
        data: What is to be trained on.
        asked: Whether the flags name keypoints.

    Returns:
        True if it has keypoints and they are asked for, are all it has, or lie beside their videos.
    """
    folder = _folder(data)
    if folder is None or not folder.files:
        return False
    return asked or not folder.videos or bool(folder.videos_beside())


def _folder(data: object) -> KeypointFolder | None:
    return find_keypoints(existing(data)) if isinstance(data, str | os.PathLike) else None
