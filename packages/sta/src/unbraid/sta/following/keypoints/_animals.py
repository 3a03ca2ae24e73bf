"""From the keypoints of one recording to a track for each of its animals."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.data.keypoints import Keypoints
from unbraid.shared.errors import InputError, warn
from unbraid.sta.following._drawing import draw_scene
from unbraid.sta.following._settings import ReadingSettings
from unbraid.sta.following._skeleton import Floats, Skeleton
from unbraid.sta.following._tracks import Track, introduce
from unbraid.sta.following._unseen import FROZEN, NOT_FOUND, Mask, long_runs, lost_frames, reasons
from unbraid.sta.following.keypoints._alignment import Complex, align
from unbraid.sta.following.keypoints._floor import Floor, find_floor

_LONGEST_BRIDGE = 1.0  # seconds; animals in contact hide each other for about this long
_LEAST_PRESENT = 0.05  # of the frames with any pose; a briefer track is a reflection or a shadow
_LEAST_POINTS = 0.25  # of an animal's usual number; fewer are likely to be on something else
_MOST_MISSING = 0.2  # of the points, before the user is told
_FROZEN_SECONDS = 2.0
_RARE_REPEATS = 0.01  # of the frames; a tracker that repeats more has merely coarse numbers
_JITTER = 0.3  # of a usual step: the least acceleration of points that a real tracker has found


def tracks_of(
    name: str, found: Keypoints, frame_rate: float, fps: float, settings: ReadingSettings
) -> list[Track]:
    """Clean the keypoints of one recording, and align them to each animal.

    Args:
        name: The recording's.
        found: Its keypoints. They have all of `settings.points`, and unlikely ones are NaN.
        frame_rate: The rate of its frames.
        fps: The rate at which they are sampled.
        settings: How to read them.

    Returns:
        A track for each animal that is found often enough.
    """
    taken = _sampled_frames(found.points.shape[1], frame_rate, fps)
    columns = [found.names.index(point) for point in settings.points]
    points = found.points[:, :, columns]
    present = np.flatnonzero(np.isfinite(found.points).any((1, 2, 3)))
    order = present[np.argsort(np.array(found.animals)[present])] if found.by_row else present
    digest = hashlib.sha256(_on_floor(points[:, taken][order]).tobytes()).hexdigest()[:24]
    animals = _frequent_animals(name, points, present.tolist(), settings)

    floor = Floor(np.eye(points.shape[3]))
    if points.shape[3] == 3:
        floor = find_floor(points[animals], settings.points, settings.up, name)
    if settings.earlier is not None:
        floor = floor._replace(mirrored=False)

    times = taken / frame_rate
    sampled: Floats = points[:, taken]
    if frame_rate < fps and settings.earlier is None:  # a repeated pose would look like a pause
        times = (np.arange(len(taken)) / fps).clip(max=times[-1])
        sampled = _interpolated(points, times * frame_rate, sampled)

    tracks: list[Track] = []
    bodies: list[Skeleton] = []
    for animal in animals:
        own = sampled[animal] @ floor.axes.T
        aligned = align(_on_floor(own), settings.points)
        frozen = _frozen(points[animal], frame_rate)[taken]
        lost = lost_frames(_has_enough(aligned.known) & ~frozen, fps, _LONGEST_BRIDGE)
        _warn_of_gaps(f"{name}: animal {animal}", aligned.known, lost)
        length = max(float(np.ptp(np.median(aligned.poses.real[~lost | lost.all()], 0))), 1e-9)
        poses = aligned.poses.conj() if floor.mirrored else aligned.poses
        flat = np.concatenate([poses.real, poses.imag], 1).astype(np.float32) / length
        place = np.stack([aligned.centre.real, aligned.centre.imag], 1)
        unit = tracks[0].length if tracks else length  # one for all, so that they share a space
        bodies.append(Skeleton.of(own, unit, floor.axes, settings.points))
        track = Track(
            video=name,
            animal=animal,
            name=found.animals[animal] if found.animals else "",
            digest=digest,
            times=times,
            place=place,
            heading=aligned.heading,
            length=length,
            unseen_reason=reasons(len(taken), (lost, NOT_FOUND), (frozen, FROZEN)),
            located=~lost if settings.earlier is None else _posed(own),
            turns=True,
            mirrored=floor.mirrored,
            poses=functools.partial(_rows, flat),
            picture=functools.partial(_picture, bodies, len(tracks), place / unit, aligned.heading),
            skeleton=bodies[-1],
        )
        tracks.append(track)
    return introduce(tracks)


def _sampled_frames(count: int, frame_rate: float, fps: float) -> NDArray[np.intp]:
    """The frame that is nearest to each multiple of 1 / fps."""
    nearest = np.round(np.arange(0, count - 0.5, frame_rate / fps)).astype(np.intp)
    return nearest.clip(max=count - 1)


def _interpolated(points: Floats, frames: Floats, nearest: Floats) -> Floats:
    """`(animals, T, P, C)` at fractional frames. Beside a gap, the `nearest` frame is kept."""
    before = np.minimum(frames.astype(int), points.shape[1] - 2)
    weight = (frames - before)[:, None, None]
    between = (1 - weight) * points[:, before] + weight * points[:, before + 1]
    return np.where(np.isnan(between), nearest, between)


def _on_floor(points: Floats) -> Complex:
    places = np.asarray(points[..., 0] + 1j * points[..., 1], complex)
    places[np.isnan(places)] = np.nan
    return places


def _posed(points: Floats) -> Mask:
    """Which frames of `(..., T, P, C)` have the two points that a heading takes."""
    return np.asarray(np.isfinite(points[..., :2]).all(-1).sum(-1) >= 2)


def _frequent_animals(
    name: str, points: Floats, present: Sequence[int], settings: ReadingSettings
) -> list[int]:
    posed = _posed(points)
    least = max(_LEAST_PRESENT * posed.any(0).sum(), 2)
    animals = [animal for animal in present if posed[animal].sum() >= least]
    if not animals:
        raise InputError(
            f"{name} has hardly any point with a likelihood of {settings.min_likelihood} or more."
        )
    for animal in sorted({*present} - {*animals}):
        warn(f"{name}: a track with points in {posed[animal].sum()} frames is left out.")
    return animals


def _has_enough(known: Mask) -> Mask:
    """Which frames of `(T, P)` have enough points to be the animal."""
    counts = known.sum(1)
    return np.asarray(counts >= max(_LEAST_POINTS * np.quantile(counts, 0.9), 2))


def _frozen(points: Floats, frame_rate: float) -> Mask:
    """Which frames of `(T, P, C)` repeat the last pose for long, in a track that else jitters."""
    steps = np.diff(points, axis=0, prepend=np.nan)
    measured = np.isfinite(steps)
    repeats = measured.any((1, 2)) & ((steps == 0) | ~measured).all((1, 2))
    frozen = long_runs(repeats, _FROZEN_SECONDS * frame_rate)
    if not frozen.any() or (repeats & ~frozen).mean() > _RARE_REPEATS:
        return np.zeros(len(points), bool)
    moving = steps[~repeats]
    changes = np.abs(np.diff(moving, axis=0))
    if not np.isfinite(changes).any():
        return frozen
    jitters = np.nanmedian(changes) > _JITTER * np.nanmedian(np.abs(moving))
    return frozen if jitters else np.zeros(len(points), bool)


def _warn_of_gaps(who: str, known: Mask, lost: Mask) -> None:
    missing = 1 - known[~lost].mean() if not lost.all() else 1.0
    if missing > _MOST_MISSING:
        warn(
            f"{who}: {missing:.0%} of the points are missing or unlikely, and are interpolated. "
            "--min-likelihood sets what is unlikely."
        )


def _rows(poses: Floats, first: int, count: int) -> Floats:
    return poses[first : first + count]


def _picture(
    bodies: list[Skeleton], own: int, centres: Floats, headings: Floats, frame: int
) -> Image.Image:
    ordered = [bodies[own], *bodies[:own], *bodies[own + 1 :]]
    return draw_scene(ordered, frame, centres[frame], float(headings[frame]))
