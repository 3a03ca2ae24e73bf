"""Cutting each subject out of a frame."""

import functools
import math
import os
from typing import NamedTuple

import cv2
import numpy as np

from unbraid.shared.data import AS_STORED, open_images
from unbraid.shared.data.video import LazyFrame
from unbraid.shared.errors import Limits
from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._tracks import CROP
from unbraid.sta.following.video._bodies import Body, Tracker
from unbraid.sta.following.video._ground import (
    Ground,
    Picture,
    is_blank,
    measure_ground,
    working_size,
)

_SPANS = {"above": 2.2, "side": 1.25}  # of the crop, in body lengths
_NEIGHBOURHOOD = 1.2  # spans; another animal that is further away cannot be in the crop
_PICTURE = 96  # the side of the picture that reports show
_ACROSS = np.linspace(-1, 1, CROP)
_MOST_CHANGED = 0.5  # of the frame; if more differs from the ground, the view is obscured
_LARGEST_SUBJECT = 3  # times its usual area, so that a subject which fills the frame is still seen


class Sighting(NamedTuple):
    """What one frame says of one subject, in working pixels.

    Attributes:
        x: Of its centre.
        y: Of its centre.
        axis: The angle of its long axis, up to half a turn.
        lean: Towards which end of that axis its bulk lies, in -1..1.
        contrast: Its peak contrast.
        found: Whether it was found. If not, the rest is from when it last was.
        obscured: Whether the frame shows nothing of the scene.
    """

    x: float
    y: float
    axis: float
    lean: float
    contrast: float
    found: bool
    obscured: bool


class Cutout(NamedTuple):
    """A sighting, with the grey crop that a model sees and the picture that a report shows."""

    sighting: Sighting
    crop: Picture
    picture: Picture


def whole_frame(picture: Picture) -> list[Cutout]:
    """The frame as its one subject."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    crop = cv2.resize(grey, (CROP, CROP), interpolation=cv2.INTER_AREA)
    factor = 1.5 * _PICTURE / max(grey.shape)
    size = tuple(max(round(side * factor), 1) for side in grey.shape[::-1])
    shown = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return [Cutout(Sighting(0, 0, 0, 0, 255, found=True, obscured=is_blank(grey)), crop, shown)]


def cut_subjects(ground: Ground, tracker: Tracker, view: str, picture: Picture) -> list[Cutout]:
    """Move the tracker to the next frame, and cut out each of its subjects."""
    contrast = ground.contrast(picture)
    obscured = _is_obscured(ground, tracker, picture, contrast)
    found = [False] * len(tracker.bodies) if obscured else tracker.update(contrast)
    span = _SPANS[view] * tracker.length
    cutouts = []
    for is_found, last in zip(found, tracker.bodies, strict=True):
        body = last or Body(np.array(contrast.shape[::-1]) / 2, np.eye(2))
        angle = body.axis if view == "above" else 0.0
        crop: Picture = np.zeros((CROP, CROP), np.uint8)
        if is_found:
            others = [other for other in tracker.bodies if other is not None and other is not body]
            large = _alone(contrast, body, others, angle, span)
            if view == "side":  # a silhouette, so that clothes do not tell behaviours apart
                large = ((large / (2 * ground.threshold)).clip(0, 1) * 255).astype(np.uint8)
            crop = cv2.resize(large, (CROP, CROP), interpolation=cv2.INTER_AREA)
        profile = crop.sum(0) + 1e-9
        lean = float(profile @ _ACROSS / profile.sum())
        peak = float(np.sort(crop, None, kind="stable")[-CROP // 2])
        x, y = body.centre.tolist()
        shown = _cut(picture, _warp(body.centre, angle, span, _PICTURE), _PICTURE)
        cutouts.append(Cutout(Sighting(x, y, angle, lean, peak, is_found, obscured), crop, shown))
    return cutouts


def follow_picture(source: object, view: str, limits: Limits) -> Floats:
    """The crop `(CROP²,)` of the subject of one image, whose ground is its commonest colour."""
    given = source if isinstance(source, str | os.PathLike) else [source]
    images = open_images(given, limits=limits, reading=AS_STORED)
    picture, _ = working_size(LazyFrame(0, lambda: images.pixels(0)))
    if view == "none":
        (cutout,) = whole_frame(picture)
    else:
        ground = measure_ground(np.full_like(picture, np.median(picture, (0, 1))), 1, [picture])
        (cutout,) = cut_subjects(ground, Tracker(ground, 1, view == "side"), view, picture)
    return cutout.crop.ravel() / max(cutout.sighting.contrast, 1)


def _is_obscured(ground: Ground, tracker: Tracker, picture: Picture, contrast: Picture) -> bool:
    """Whether a frame shows nothing of the ground, or differs from it nearly everywhere."""
    if is_blank(picture[::4, ::4]) and not is_blank(ground.picture[::4, ::4]):
        return True
    changed = np.count_nonzero(contrast > math.floor(ground.threshold))
    subjects = _LARGEST_SUBJECT * tracker.area * len(tracker.bodies)
    return bool(changed > max(_MOST_CHANGED * contrast.size, subjects))


def _alone(contrast: Picture, body: Body, others: list[Body], angle: float, span: float) -> Picture:
    """The contrast around a body at twice the crop's size, less the pixels of its neighbours."""
    side = 2 * CROP
    warp = _warp(body.centre, angle, span, side)
    crop = _cut(contrast, warp, side)
    near = [one for one in others if math.dist(one.centre, body.centre) < _NEIGHBOURHOOD * span]
    if near:
        points = _pixel_grid(side) @ warp.T
        theirs = np.maximum.reduce([one.log_density(points) for one in near])
        crop[(body.log_density(points) <= theirs).reshape(side, side)] = 0
    return crop


@functools.cache
def _pixel_grid(side: int) -> Floats:
    """x, y and 1 for each pixel of a square."""
    rows, columns = np.divmod(np.arange(side * side), side)
    return np.stack([columns, rows, np.ones(side * side)], 1)


def _warp(centre: Floats, angle: float, span: float, side: int) -> Floats:
    """The affine map `(2, 3)` from the pixels of a square crop to those of the frame."""
    cos = span / side * math.cos(angle)
    sin = span / side * math.sin(angle)
    middle = (side - 1) / 2
    x, y = centre.tolist()
    return np.array([[cos, -sin, x - (cos - sin) * middle], [sin, cos, y - (sin + cos) * middle]])


def _cut(picture: Picture, warp: Floats, side: int) -> Picture:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, warp, (side, side), flags=flags)
