"""Keypoints as a body: which points belong to it, where they are, and a picture of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Floats = NDArray[np.floating[Any]]

_PICTURE, _LINE = 160, 3
_FIXED = 0.05  # a point that ranges over less than this share of the others' range is a landmark


@dataclass(frozen=True)
class Skeleton:
    """An animal's keypoints, with their gaps interpolated.

    Attributes:
        points: `(T, P, 2 or 3)` in body lengths. A z is the height over the floor.
        missing: The share of them that each frame lacked, `(T,)`.
    """

    points: Floats
    missing: Floats

    @classmethod
    def of(cls, points: Floats, length: float) -> "Skeleton":
        """From `(T, P, 2 or 3)` with NaN for gaps, and the body's length in the same unit."""
        frames, known = np.arange(len(points)), np.asarray(np.isfinite(points).all(-1))
        whole = np.zeros(points.shape, np.float32)
        for point, axis in np.ndindex(*points.shape[1:]):
            where = known[:, point] if known[:, point].any() else known.any(1)
            values = points[where, point if known[:, point].any() else slice(None), axis]
            values = np.nanmean(values.reshape(len(values), -1), 1)
            whole[:, point, axis] = np.interp(frames, frames[where], values) / length
        sides = whole[:-2], whole[2:]  # the median of three frames
        whole[1:-1] = whole[1:-1].clip(np.minimum(*sides), np.maximum(*sides))
        whole[..., 2:] -= np.median(whole[..., 2:].min(1), 0)
        return cls(whole, 1 - known.mean(1))

    @cached_property
    def bones(self) -> list[list[int]]:
        """Pairs of points: the tree that joins those whose distance varies least."""
        from scipy import sparse

        some = self.points[:: -(-len(self.points) // 500)]
        apart = np.linalg.norm(some[:, :, None] - some[:, None], axis=-1)
        low, middle, high = np.quantile(apart, [0.2, 0.5, 0.8], 0)
        tree = sparse.csgraph.minimum_spanning_tree(middle + high - low + 1e-6)
        return [*np.transpose(tree.nonzero()).tolist()]


def landmarks(points: Floats) -> NDArray[np.bool_]:
    """Which of the P points of `(animals, T, P, C)` stay put while two or more others move."""
    places = points[..., :2].reshape(-1, points.shape[2], 2).swapaxes(0, 1)
    seen = (own[np.isfinite(own).all(1)] for own in places)
    strays = (np.abs(own - np.median(own, 0)).sum(1) if len(own) else [np.nan] for own in seen)
    reach = np.array([np.quantile(own, 0.8) for own in strays])
    fixed = reach < _FIXED * np.nanquantile(reach, 0.75)
    return np.asarray(fixed & ((~fixed).sum() >= 2))


def draw_bones(
    draw: ImageDraw.ImageDraw, points: Floats, bones: Sequence[Sequence[int]], colour: Any = None
) -> None:
    """Draw `points` `(P, 2)`, given in pixels, each in a colour of its own unless one is given."""
    for bone in bones:
        draw.line(points[list(bone)].ravel().tolist(), colour or "dimgray", _LINE)
    for number, point in enumerate(points.tolist()):
        draw.circle(point, _LINE + 1, colour or f"hsv({number * 137 % 360},90%,85%)")


def draw_scene(bodies: Sequence[Skeleton], frame: int, centre: Floats, turn: float) -> Image.Image:
    """The first body, facing right among the others, on a floor of dots; and if 3D, from the side.

    `centre` is in body lengths, and `turn` is its heading.
    """
    solid, unit = bodies[0].points.shape[2] > 2, _PICTURE / (2.0 if len(bodies) == 1 else 3.6)
    picture = Image.new("RGB", (_PICTURE, _PICTURE * (2 + solid) // 2 + 40 * solid), "white")
    draw, cos, sin = ImageDraw.Draw(picture), np.cos(turn), np.sin(turn)

    def placed(points: Floats) -> Floats:
        return np.asarray(_PICTURE / 2 + unit * (points - centre) @ [[cos, -sin], [sin, cos]])

    dots = placed((np.mgrid[-5:6, -5:6].reshape(2, -1).T + (2 * centre).round()) / 2)
    for dot in dots[(np.abs(dots - _PICTURE / 2) < _PICTURE / 2 + 2).all(1)].tolist():
        draw.circle(dot, 1, "silver")
    for number, body in reversed(list(enumerate(bodies))):
        draw_bones(draw, placed(body.points[frame, :, :2]), body.bones, number and "silver")
    if solid:
        floor, own = picture.height - 12, bodies[0].points[frame]
        draw.rectangle((0, _PICTURE, _PICTURE, picture.height), "whitesmoke")
        draw.line((0, floor, _PICTURE, floor), "silver")
        side = np.column_stack([placed(own[:, :2])[:, 0], floor - unit * own[:, 2]])
        draw_bones(draw, side, bodies[0].bones)
    return picture


def draw_pose(pose: Floats) -> Image.Image:
    """A pose `(2 P,)`, all x and then all y, as spokes from its centre. It faces right."""
    picture, points = Image.new("RGB", (96, 96), "white"), 48 + 38.4 * pose.reshape(2, -1).T
    spokes = [(len(points), number) for number in range(len(points))]
    draw_bones(ImageDraw.Draw(picture), np.vstack([points, [48, 48]]), spokes)
    return picture
