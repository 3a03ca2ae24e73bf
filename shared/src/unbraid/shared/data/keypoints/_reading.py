"""Reading a file of keypoints in any known form, and mending what trackers leave in it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.data.keypoints import _deeplabcut, _nwb, _sleap, _tables
from unbraid.shared.data.keypoints._keypoints import Keypoints
from unbraid.shared.data.tables import first_rows
from unbraid.shared.errors import InputError, Limits, warn

HDF5_SUFFIXES = (".h5", ".hdf5")

_UNNAMED = re.compile(r"(track[_ ]?)?\d*")
_BRIEF = 0.05  # a track that lasts less of the recording may be a reflection or a shadow
_PLACEHOLDERS = (0, -1, -99, -999, -9999)  # what programs write in every axis of an unseen point
_LEAST_LEAP = 0.5  # in body sizes: no real point comes this far in one frame, to a round number


def read_keypoints(path: Path, limits: Limits) -> list[Keypoints]:
    """Read the file of a tracker, or a plain table.

    Args:
        path: DeepLabCut's CSV or HDF5; SLEAP's .slp, analysis HDF5 or CSV; NWB; or a table with
            columns such as `nose_x`.
        limits: The largest file that is read.

    Returns:
        The poses of each recording. Most files have one.
    """
    try:
        recordings = _read(path, limits)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read as keypoints: {error}. Export it again."
        ) from error
    if not recordings or not all(_has_motion(found) for found in recordings):
        raise InputError(f"{path} needs two or more points in two or more frames.")
    return [_join_tracks(_without_placeholders(found), path) for found in recordings]


def _read(path: Path, limits: Limits) -> list[Keypoints]:
    suffix = path.suffix.lower()
    if suffix == ".slp":
        return _sleap.read_slp(path, limits)
    if suffix == ".nwb":
        return _nwb.read_nwb(path, limits)
    if suffix in HDF5_SUFFIXES:
        with open_hdf5(path) as file:
            read = _sleap.read_analysis if "node_names" in file else _deeplabcut.read_hdf5
            return [read(file, path, limits)]
    if first_rows(path, 1)[0][0] == "scorer":
        return [_deeplabcut.read_csv(path, limits)]
    return _tables.read_plain_table(path, limits)


def _has_motion(found: Keypoints) -> bool:
    # A lone sensor passes here, so that it can be refused by its name.
    enough_points = len(found.names) > 1 or any(map(_tables.is_sensor, found.names))
    return enough_points and found.points.shape[1] > 1 and bool(np.isfinite(found.points).any())


def _without_placeholders(found: Keypoints) -> Keypoints:
    """Make NaN of the 0,0 or -1,-1 that stands for a point which was not seen."""
    if not np.isin(found.points[..., 0], _PLACEHOLDERS).any():
        return found
    points = found.points.copy()
    for own in points:
        own[_placeholders(own)] = np.nan
    return replace(found, points=points)


def _placeholders(points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which of `(T, P, C)` are placeholders, `(T, P)`."""
    suspect = np.isin(points[..., 0], _PLACEHOLDERS) & (points == points[..., :1]).all(-1)
    real = np.isfinite(points).all(-1) & ~suspect
    whole_pose = suspect & ~real.any(1, keepdims=True)
    posed = real.sum(1) >= 2
    if not posed.any():
        return np.asarray(whole_pose)
    poses = np.where(real[posed, :, None], points[posed], np.nan)
    size = np.median(np.linalg.norm(np.nanmax(poses, 1) - np.nanmin(poses, 1), axis=-1))
    # Poses that are centred on the animal have real points at 0,0, but those do not leap there.
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1)
    crossings = (suspect[1:] & real[:-1]) | (real[1:] & suspect[:-1])
    leaps = crossings & (steps > _LEAST_LEAP * size)
    leaping_points = 2 * leaps.sum(0) > crossings.sum(0)
    # If the file has placeholders at all, a point that is never anywhere else is one too.
    never_seen = ~real.any(0) & leaping_points.any()
    return np.asarray(whole_pose | (suspect & (leaping_points | never_seen)))


def _join_tracks(found: Keypoints, path: Path) -> Keypoints:
    """Join the pieces of a lone animal's track, as SLEAP starts anew whenever it loses one."""
    if found.fixed_animals or not all(map(_UNNAMED.fullmatch, found.animals)):
        return found
    seen = np.asarray(np.isfinite(found.points).all(-1).any(-1))  # (tracks, frames)
    if len(seen) == 1 or not seen.any():
        return found
    at_once = int(np.quantile(seen.sum(0)[seen.any(0)], 1 - _BRIEF, method="lower"))
    lengths = np.sort(seen.sum(1))[::-1]
    count = np.count_nonzero(lengths)
    what = path / found.video
    if at_once == 1 and count > 1:
        warn(f"{what}: its {count} tracks are joined, as one animal's.")
        longest = np.where(seen, seen.sum(1, keepdims=True), 0).argmax(0)
        chosen = longest[None], np.arange(len(longest))
        likelihood = None if found.likelihood is None else found.likelihood[chosen]
        points = found.points[chosen]
        return replace(found, points=points, likelihood=likelihood, animals=(), by_row=False)
    if lengths[at_once:].sum() > _BRIEF * seen.shape[1]:
        raise InputError(
            f"{what} has {count} tracks, but {at_once} animals at a time, so some are pieces of "
            "one animal's. Join them in SLEAP, or track again with "
            f"--tracking.max_tracks {at_once}."
        )
    return found
