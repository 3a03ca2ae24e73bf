"""SLEAP's .slp and analysis HDF5 files.

SLEAP leaves out the points that score too low, and its scores are no probabilities, so they are
not read.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.data.keypoints._keypoints import Keypoints, untracked_error, video_names
from unbraid.shared.errors import Limits, check_size, require, warn

if TYPE_CHECKING:
    import h5py
    import sleap_io

_USUAL_AXES = '["track", "xy", "node", "frame"]'


def read_slp(path: Path, limits: Limits) -> list[Keypoints]:
    """Read every video of a .slp file."""
    open_hdf5(path).close()  # which refuses links to other files
    labels = require("sleap_io", "keypoints").load_slp(str(path), open_videos=False)
    if len(labels.videos) == 1:
        return [_one_video(labels, 0, "", path, limits)]
    # A video that is a list of images is known by the first.
    names = video_names([str(np.ravel(video.filename)[0]) for video in labels.videos])
    with_poses = {id(frame.video) for frame in labels.labeled_frames if frame.instances}
    found = []
    for index, (video, name) in enumerate(zip(labels.videos, names, strict=True)):
        if id(video) in with_poses:
            found.append(_one_video(labels, index, name, path, limits))
        else:
            warn(f"{path} has no poses for its video {name}.")
    return found


def _one_video(
    labels: "sleap_io.Labels", index: int, name: str, path: Path, limits: Limits
) -> Keypoints:
    video = labels.videos[index]
    frames = [frame for frame in labels.labeled_frames if frame.video is video]
    names = tuple(labels.skeleton.node_names)
    length = max(frame.frame_idx for frame in frames) + 1
    check_size(path, (length, max(len(labels.tracks), 1), len(names), 2), "cells", limits)
    tracks = {pose.track.name for frame in frames for pose in frame.instances if pose.track}
    points = np.asarray(labels.numpy(video=index, untracked=not tracks), float).swapaxes(0, 1)
    if not tracks and len(points) > 1:
        raise untracked_error(path)
    animals = tuple(track.name for track in labels.tracks)
    if len(animals) != len(points):  # a lone animal gets one row, whatever its tracks are
        animals = tuple(tracks) if len(tracks) == 1 else ()
    frame_rate = video.backend_metadata.get("fps") or None
    return Keypoints(names, points, animals=animals, video=name, frame_rate=frame_rate)


def read_analysis(file: "h5py.File", path: Path, limits: Limits) -> Keypoints:
    """Read an open analysis file."""
    check_size(path, file["tracks"].shape, "cells", limits)
    axes = json.loads(file["tracks"].attrs.get("dims", _USUAL_AXES))
    order = [axes.index(axis) for axis in ("track", "frame", "node", "xy")]
    points = np.asarray(file["tracks"][:], float).transpose(order)
    names = tuple(name.decode() for name in file["node_names"][:])
    if "track_names" not in file:
        return Keypoints(names, points)
    animals = tuple(name.decode() for name in file["track_names"][:])
    if not animals and len(points) > 1:
        raise untracked_error(path)
    return Keypoints(names, points, animals=animals)
