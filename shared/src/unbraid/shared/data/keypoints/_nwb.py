"""Poses in an NWB file, as the extension ndx-pose stores them."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.data.keypoints._keypoints import Keypoints, frames_of_times, video_names
from unbraid.shared.errors import InputError, Limits, check_size, require

if TYPE_CHECKING:
    from ndx_pose import PoseEstimation


def read_nwb(path: Path, limits: Limits) -> list[Keypoints]:
    """Read each `PoseEstimation` as an animal. Those that name one video are one recording."""
    pynwb = require("pynwb", "keypoints")
    hdmf = require("hdmf.build", "keypoints")
    require("ndx_pose", "keypoints")
    with open_hdf5(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="hdmf|pynwb|ndx_pose")  # of the schema's versions
        with pynwb.NWBHDF5IO(file=file, mode="r", load_namespaces=True) as reader:
            try:
                containers = reader.read().objects.values()
            except hdmf.ConstructError as error:
                raise ValueError(error.args[-1]) from error
            by_video: dict[str, list[PoseEstimation]] = {}
            for container in containers:
                if container.neurodata_type == "PoseEstimation":
                    by_video.setdefault(_video_of(container), []).append(container)
            if not by_video:
                raise InputError(f"{path} holds no poses: it has no PoseEstimation of ndx-pose.")
            videos = sorted(by_video)
            names = video_names(videos) if len(videos) > 1 else [""]
            return [
                _recording(by_video[video], name, path, limits)
                for video, name in zip(videos, names, strict=True)
            ]


def _video_of(animal: "PoseEstimation") -> str:
    videos = animal.original_videos
    return str(videos[0]) if videos is not None and len(videos) else str(animal.parent.name)


def _recording(
    animals: Sequence["PoseEstimation"], video: str, path: Path, limits: Limits
) -> Keypoints:
    animals = sorted(animals, key=lambda animal: (len(animal.name), animal.name))
    series = [
        (number, name, one)
        for number, animal in enumerate(animals)
        for name, one in animal.pose_estimation_series.items()
    ]
    names = list(dict.fromkeys(name for _, name, _ in series))
    axes = min(one.data.shape[1] for _, _, one in series)
    check_size(path, (sum(len(one.data) for _, _, one in series), axes), "cells", limits)
    # Each point has its own times. Rounding makes those of one frame equal.
    times = [np.asarray(one.get_timestamps(), float).round(5) for _, _, one in series]
    frames, frame_rate = frames_of_times(np.concatenate(times), path)
    frames_of_each = np.split(frames, np.cumsum([len(own) for own in times])[:-1])

    shape = (len(animals), int(frames.max()) + 1, len(names))
    check_size(path, (*shape, axes), "cells", limits)
    points = np.full((*shape, axes), np.nan)
    likelihood = np.ones(shape)
    for (number, name, one), own in zip(series, frames_of_each, strict=True):
        points[number, own, names.index(name)] = one.data[:, :axes]
        if one.confidence is not None and np.isfinite(one.confidence[:]).any():
            likelihood[number, own, names.index(name)] = one.confidence[:]
    return Keypoints(
        names=tuple(names),
        points=points,
        likelihood=likelihood,
        animals=tuple(animal.name for animal in animals) if len(animals) > 1 else (),
        video=video,
        frame_rate=frame_rate,
    )
