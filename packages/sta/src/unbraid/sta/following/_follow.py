"""Following the subjects of a recording, into the cache."""

import dataclasses
import functools
import hashlib
import math
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from unbraid.shared.cache import cache_folder, touch, writing_cache
from unbraid.shared.data import LazyFrame, Reel, Reels, each_reel, open_images
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import track
from unbraid.shared.storage import atomic
from unbraid.sta.following._bodies import Body, Tracker
from unbraid.sta.following._ground import Ground, Picture, find_ground, measured, working_size
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._tracks import (
    CROP,
    Followed,
    Track,
    leading_ends,
    stored_picture,
    together,
)

_RECIPE = 3  # raise this when following changes its results
_SPANS = {"above": 2.2, "side": 1.25}  # of the crop, in body lengths
_PICTURE, _GROUNDS = 96, 4
_LEAST_SEEN, _MOST_EXTRA, _MOST_JUMPS = 0.9, 0.3, 0.01


def follow_reels(source: Reels, view: str, animals: int, skip_bad: bool = False) -> Followed:
    """A track for each animal of each recording. With the `view` none, it is the whole frame."""

    def work(reel: Reel, title: str) -> tuple[str, Path]:
        key, folder = reel.key(), cache_folder("tracks")
        recipe = f"{_RECIPE}:{view}:{animals}:{reel.name}:{key or _content(reel)}"
        index = (
            folder / f"{hashlib.sha256(recipe.encode(errors='backslashreplace')).hexdigest()}.npz"
        )
        touch(*(index.with_suffix(suffix) for suffix in (".npz", ".crops", ".jpegs")))
        if not _is_whole(index):
            with writing_cache(folder):
                _follow(reel, index, view, animals, title)
        return reel.name, index

    done, bad = each_reel(source, work, "Following" if view != "none" else "Decoding", skip_bad)
    result = Followed([], source.fps, source.origin, source.timed, view, bad, [*source.notes])
    result = dataclasses.replace(result, decoded=source.decoded, clocked=source.clocked)
    for name, index in done:
        with np.load(index) as file:
            stored = dict(file)
        tracks = together([_track(name, index, stored, n, view) for n in range(animals)])
        result.tracks.extend(tracks)
        result.notes.extend([*stored["notes"].tolist(), *_problems(tracks, float(stored["extra"]))])
        if len(result.grounds) < _GROUNDS and view != "none":
            result.grounds[name] = Image.fromarray(stored["ground"]), float(stored["scale"])
    for note in result.notes[:5]:
        warn(note)
    if len(result.notes) > 5:
        warn(f"{len(result.notes) - 5} more such warnings are in the report of train or eval.")
    return result


def follow_picture(source: Any, view: str, limits: Limits) -> Floats:
    """The crop `(CROP²,)` of the subject of one image, whose ground is its commonest colour."""
    images = open_images(
        source if isinstance(source, str | os.PathLike) else [source], limits=limits
    )
    picture = working_size(LazyFrame(0, lambda: images.pixels(0)))[0]
    if view == "none":
        return _whole_frame(picture)[0][1].ravel() / 255
    plain = np.full_like(picture, np.median(picture, (0, 1)))
    ground = measured(plain, 1, [picture])
    ((row, crop, _),) = _subjects(ground, Tracker(ground, 1, view == "side"), view, picture)
    return crop.ravel() / max(row[4], 1)


def _content(reel: Reel) -> str:
    digest = hashlib.sha256()
    for frame in reel.frames(lambda _: None):
        digest.update(f"{frame.seconds}".encode() + frame.pixels().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _is_whole(index: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(index) as f:
        sizes = [index.with_suffix(suffix).stat().st_size for suffix in (".crops", ".jpegs")]
        return sizes == [f["seen"].size * CROP**2, f["ends"][-1]]
    return False


def _follow(reel: Reel, index: Path, view: str, animals: int, title: str) -> None:
    """Write each frame's crops and pictures as they come. Only the poses stay in memory."""
    notes: list[str] = []
    look: Callable[[Picture], list[tuple[list[float], Picture, Picture]]] = _whole_frame
    facts: dict[str, Any] = {"length": 1.0, "extra": 0.0}
    if view != "none":
        ground = find_ground(track(reel.frames(lambda _: None), f"{title}: ground", reel.length()))
        tracker = Tracker(ground, animals, whole=view == "side")
        facts = {"ground": ground.picture, "length": tracker.length, "extra": tracker.extra}
        look = functools.partial(_subjects, ground._replace(samples=[]), tracker, view)
        del ground
    rows, times, ends, digest, scale = bytearray(), [], [0], hashlib.sha256(), 1.0
    with (
        atomic(index.with_suffix(".crops"), durable=False) as crops_path,
        atomic(index.with_suffix(".jpegs"), durable=False) as jpegs_path,
        crops_path.open("wb") as crops,
        jpegs_path.open("wb") as jpegs,
    ):
        for frame in track(reel.frames(notes.append), title, reel.length()):
            picture, scale = working_size(frame)
            digest.update(picture[::4, ::4].tobytes())
            times.append(frame.seconds)
            for row, crop, shown in look(picture):
                rows += np.array(row).tobytes()
                crops.write(crop.tobytes())
                ends.append(ends[-1] + jpegs.write(cv2.imencode(".jpg", shown[..., ::-1])[1].data))
        if len(times) < 2:
            raise InputError(f"{reel.origin} is too short to show motion. Raise --fps.")
    poses = np.frombuffer(rows).reshape(len(times), animals, -1)
    with atomic(index, durable=False) as scratch:
        np.savez(
            scratch,
            poses=poses[..., :-1],
            seen=poses[..., -1] > 0,
            times=times,
            ends=ends[1:],
            scale=scale,
            digest=digest.hexdigest()[:24],
            notes=np.array(notes, str),
            **facts,
        )


def _whole_frame(picture: Picture) -> list[tuple[list[float], Picture, Picture]]:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    crop = cv2.resize(grey, (CROP, CROP), interpolation=cv2.INTER_AREA)
    factor = 1.5 * _PICTURE / max(grey.shape)
    size = tuple(max(round(side * factor), 1) for side in grey.shape[::-1])
    return [([0.0, 0, 0, 0, 255, 1], crop, cv2.resize(picture, size, interpolation=cv2.INTER_AREA))]


def _subjects(
    ground: Ground, tracker: Tracker, view: str, picture: Picture
) -> list[tuple[list[float], Picture, Picture]]:
    """For each subject: (x, y, axis, lean, contrast, seen), its crop alone, and its picture."""
    contrast, span, found = ground.contrast(picture), _SPANS[view] * tracker.length, []
    for seen, body in zip(tracker.update(contrast), tracker.bodies, strict=True):
        body = body or Body(np.array(contrast.shape[::-1]) / 2, np.eye(2), 0)
        angle = body.axis if view == "above" else 0.0
        warp = _warp(body.centre, angle, span, 2 * CROP)
        crop = _cut(contrast, warp, 2 * CROP) * seen
        others = [other for other in tracker.bodies if other is not None and other is not body]
        if near := [o for o in others if np.linalg.norm(o.centre - body.centre) < 1.2 * span]:
            points = _cells(2 * CROP) @ warp.T
            theirs = np.max([other.log_density(points) for other in near], 0)
            crop = crop * (body.log_density(points) > theirs).reshape(crop.shape)
        if view == "side":  # a silhouette, so that clothes do not tell behaviours apart
            crop = (crop / (2 * ground.threshold)).clip(0, 1) * 255
        crop = cv2.resize(crop.astype(np.uint8), (CROP, CROP), interpolation=cv2.INTER_AREA)
        profile = crop.sum(0) + 1e-9
        lean = float(profile @ np.linspace(-1, 1, CROP) / profile.sum())
        shown = _cut(picture, _warp(body.centre, angle, span, _PICTURE), _PICTURE)
        peak = float(np.sort(crop, None)[-CROP // 2])
        found.append(([*body.centre, angle, lean, peak, float(seen)], crop, shown))
    return found


@functools.cache
def _cells(side: int) -> Floats:
    rows, columns = np.divmod(np.arange(side * side), side)
    return np.stack([columns, rows, np.ones(side * side)], 1)


def _warp(centre: Floats, angle: float, span: float, side: int) -> Floats:
    """From the pixels of a square crop to those of the frame, `(2, 3)`."""
    cos, sin = span / side * math.cos(angle), span / side * math.sin(angle)
    turn = np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([turn, centre - turn.sum(1) * (side - 1) / 2])


def _cut(picture: Picture, warp: Floats, side: int) -> Picture:
    return cv2.warpAffine(
        picture, warp, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )


def _track(name: str, index: Path, stored: dict[str, Any], animal: int, view: str) -> Track:
    seen, animals = stored["seen"][:, animal], stored["seen"].shape[1]
    first = int(seen.argmax())  # until it is first seen, it waits there
    rows = stored["poses"][np.maximum(np.arange(len(seen)), first), animal]
    place, axis, length = rows[:, :2], np.unwrap(rows[:, 2], period=np.pi), float(stored["length"])
    steps = np.diff(place, axis=0, prepend=place[:1]) * seen[:, None] / length
    along = (steps[:, 0] * np.cos(axis) + steps[:, 1] * np.sin(axis)).clip(-0.3, 0.3)
    stay = np.cos(np.diff(axis, prepend=axis[0])) ** 2
    turned = np.cos(axis - rows[:, 2]) < 0
    if view == "side":  # swaying in place is no reason to mirror a figure
        along[0] += 0.25
    backwards = leading_ends(along, stay)
    if view == "above":  # where it stands still, its build tells which end is which
        lean = rows[:, 3] * np.where(turned, -1, 1)
        sense = (lean * np.where(backwards, -1, 1)) @ np.abs(along)
        usual = max(float(np.abs(lean).mean()), 1e-9)
        sure = abs(sense) / max(np.abs(lean) @ np.abs(along), 1e-9)
        backwards = leading_ends(
            along + 0.02 * sure * np.sign(sense) * (lean / usual).clip(-1, 1), stay
        )
    flipped = backwards ^ turned
    heading = axis + np.pi * backwards
    level = max(float(np.median(rows[seen, 4])) if seen.any() else 1, 1)
    crops, shape = index.with_suffix(".crops"), (-1, animals, CROP, CROP)

    def poses(start: int, count: int) -> Floats:
        size = animals * CROP**2
        own = np.fromfile(crops, np.uint8, count * size, offset=start * size).reshape(shape)[
            :, animal
        ]
        other = own[:, ::-1, ::-1] if view == "above" else own[:, :, ::-1]
        upright = np.where(flipped[start : start + len(own), None, None], other, own)
        return (upright / np.float32(level)).reshape(len(own), -1)

    def picture(frame: int) -> Image.Image:
        shown = stored_picture(
            index.with_suffix(".jpegs"), stored["ends"], frame * animals + animal
        )
        how = Image.Transpose.ROTATE_180 if view == "above" else Image.Transpose.FLIP_LEFT_RIGHT
        return shown.transpose(how) if flipped[frame] else shown

    scale = float(stored["scale"])
    return Track(
        name,
        animal,
        str(stored["digest"]),
        stored["times"],
        (place + 0.5) * scale,
        np.unwrap(heading) if view == "above" else heading,
        length * scale,
        seen,
        view == "above",
        poses,
        picture,
    )


def _problems(tracks: list[Track], extra: float) -> list[str]:
    """Signs that following has failed."""
    name, found = tracks[0].video, []
    for subject in tracks:
        jumps = (np.linalg.norm(subject.travel[:, :2], axis=1) > 1).mean()
        if subject.seen.mean() < _LEAST_SEEN:
            found.append(
                f"Following fails in {name}: animal {subject.animal} is found in only "
                f"{subject.seen.mean():.0%} of the frames. Check --animals, and that it moves."
            )
        elif jumps > _MOST_JUMPS:
            found.append(
                f"Following fails in {name}: animal {subject.animal} jumps by more than its length "
                f"in {jumps:.0%} of the frames. The camera and the light must be still."
            )
    if extra > _MOST_EXTRA:
        found.append(
            f"{name} has more than {len(tracks)} subject(s) in {extra:.0%} of its frames, so "
            "following may mix them up. Give their number with --animals."
        )
    return found
