"""Pictures of keypoints."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from unbraid.sta.following._skeleton import Floats, Skeleton

_SIDE = 160  # pixels
_LINE = 3
_SPAN_ALONE = 2.0  # body lengths across the picture
_SPAN_IN_COMPANY = 3.6
_UPRIGHT = 1.5  # a body that is this much taller than it is long, as a person is, stands upright
_MARGIN = 12  # pixels above and below the view from the side
_FRAMES_FOR_BUILD = 50
_POSE_SIDE = 96


def draw_bones(
    draw: ImageDraw.ImageDraw,
    points: Floats,
    bones: Sequence[Sequence[int]],
    colour: str | None = None,
    line: int = _LINE,
) -> None:
    """Draw `points` `(P, 2)`, given in pixels, each in a colour of its own unless one is given."""
    for bone in bones:
        draw.line(points[list(bone)].ravel().tolist(), colour or "dimgray", line)
    for number, point in enumerate(points.tolist()):
        draw.circle(point, line + 1, colour or f"hsv({number * 137 % 360},90%,85%)")


def draw_scene(
    bodies: Sequence[Skeleton], frame: int, centre: Floats, heading: float
) -> Image.Image:
    """Draw the first of some bodies, facing right among the others.

    An animal is seen from above, and if it is 3D also from the side. A body that stands upright is
    seen from two sides, since from above it is a knot.

    Args:
        bodies: The skeletons of one recording.
        frame: The moment.
        centre: The first one's place, in body lengths.
        heading: Its heading, in radians.

    Returns:
        The picture.
    """
    cos = np.cos(heading)
    sin = np.sin(heading)
    turn = np.array([[cos, -sin], [sin, cos]])
    poses = [body.points[frame].astype(float) for body in bodies]
    for pose in poses:
        pose[:, :2] = (pose[:, :2] - centre) @ turn
    own = bodies[0]
    if _stands_upright(own):
        scale = (_SIDE - 2 * _MARGIN) / own.height
        views = [_from_side(bodies, poses, axis, scale, _SIDE, _SIDE * 2 // 3) for axis in (0, 1)]
        return Image.fromarray(np.hstack([np.asarray(view) for view in views]))
    scale = _SIDE / (_SPAN_ALONE if len(bodies) == 1 else _SPAN_IN_COMPANY)
    # Dots that are fixed to the floor show how it travels.
    dots = (np.mgrid[-5:6, -5:6].reshape(2, -1).T + (2 * centre).round()) / 2
    above = _from_above(bodies, poses, (dots - centre) @ turn, scale)
    if own.points.shape[2] == 2:
        return above
    height = min(round(own.height * scale) + 2 * _MARGIN, 2 * _SIDE)
    side = _from_side(bodies, poses, 0, scale, height, _SIDE)
    return Image.fromarray(np.vstack([np.asarray(above), np.asarray(side)]))


def _stands_upright(body: Skeleton) -> bool:
    some = body.points[:: max(len(body.points) // _FRAMES_FOR_BUILD, 1)]
    extent = np.median(np.ptp(some, axis=1), 0)
    return len(extent) == 3 and bool(extent[2] > _UPRIGHT * np.hypot(extent[0], extent[1]))


def _from_above(
    bodies: Sequence[Skeleton], poses: Sequence[Floats], dots: Floats, scale: float
) -> Image.Image:
    picture = Image.new("RGB", (_SIDE, _SIDE), "white")
    draw = ImageDraw.Draw(picture)
    for dot in (_SIDE / 2 + scale * dots).tolist():
        draw.circle(dot, 1, "silver")
    _draw_bodies(draw, bodies, [_SIDE / 2 + scale * pose[:, :2] for pose in poses], _LINE)
    return picture


def _from_side(
    bodies: Sequence[Skeleton],
    poses: Sequence[Floats],
    axis: int,
    scale: float,
    height: int,
    width: int,
) -> Image.Image:
    """With the body's own `axis` running to the right."""
    picture = Image.new("RGB", (width, height), "whitesmoke")
    draw = ImageDraw.Draw(picture)
    floor = height - _MARGIN
    draw.line((0, floor, width, floor), "silver")
    placed = [[width / 2, floor] + pose[:, [axis, 2]] * [scale, -scale] for pose in poses]
    _draw_bodies(draw, bodies, placed, _LINE - 1)
    return picture


def _draw_bodies(
    draw: ImageDraw.ImageDraw, bodies: Sequence[Skeleton], placed: Sequence[Floats], line: int
) -> None:
    for body, points in zip(bodies[1:], placed[1:], strict=True):
        draw_bones(draw, points, body.bones, "silver", line)
    draw_bones(draw, placed[0], bodies[0].bones, line=line)


def draw_pose(pose: Floats) -> Image.Image:
    """Draw a pose `(2 P,)`, all x and then all y, as spokes from its centre. It faces right."""
    picture = Image.new("RGB", (_POSE_SIDE, _POSE_SIDE), "white")
    points = np.vstack([pose.reshape(2, -1).T, [0, 0]])
    spokes = [(len(points) - 1, number) for number in range(len(points) - 1)]
    draw_bones(ImageDraw.Draw(picture), _POSE_SIDE * (0.5 + 0.4 * points), spokes)
    return picture
