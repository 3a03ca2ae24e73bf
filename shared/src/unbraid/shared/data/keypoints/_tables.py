"""Plain tables of keypoints, with a row for each animal and frame and columns such as `nose_x`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.keypoints._keypoints import (
    Keypoints,
    RowTimes,
    frames_of_index,
    frames_of_times,
    on_clock,
    rate_of,
    video_names,
)
from unbraid.shared.data.tables import read_table
from unbraid.shared.errors import InputError, Limits, warn

if TYPE_CHECKING:
    from pandas import DataFrame

_CONFIDENCE = "likelihood|confidence|conf|score|probability|prob|visibility|vis|p|c|v"
_KIND = rf"(?P<kind>[xyz]|{_CONFIDENCE})"
_UNIT = r"(?P<unit> ?[(\[].*[)\]]|_(?:px|mm|cm|m))?"
_POINT_COLUMNS = (
    re.compile(rf"(?P<name>.+?)[._ -]{_KIND}{_UNIT}", re.I),  # nose_x
    re.compile(rf"(?P<kind>[xyz]|likelihood|confidence|conf)[._ -](?P<name>.+?){_UNIT}", re.I),
    re.compile(rf"(?P<name>.*[a-z\d])(?P<kind>[XYZ]){_UNIT}"),  # noseX
    re.compile(rf"(?P<kind>[xyz])(?P<name>\d+){_UNIT}", re.I),  # x1
    re.compile(rf"(?P<name>[agm])(?P<kind>[xyz]){_UNIT}", re.I),  # ax, of an inertial sensor
)
_SHORT_SENSORS = {"a": "acc", "g": "gyro", "m": "mag"}
_SENSOR_WORD = re.compile(
    r"acc|accel\w*|gyro?|gyros\w+|mag|magn|magnet\w*|grav|gravity|imu|quat\w*|euler|compass"
    r"|attitude|orientation|rot|rotation|angular|vel|velocity|force|torque|emg|sensor"
)
_SENSOR_UNIT = re.compile(r"[(\[](m?g|m/s.*|(deg|rad|°)(/s.*)?|dps|[uµμm]T|gauss|N|m?V)[)\]]", re.I)

# The headings of each role, once they are in lower case and have only letters and digits.
_ROLES = {
    "frame": r"frames?(idx|index|id|num|number|no|nr)?|fnum",
    "time": r"(t|time|timestamps?|seconds)(s|sec|seconds|ms|milliseconds)?",
    "animal": r"(track|animal|individual|subject|identity|person|mouse|fly)s?(id|name)?|id",
    "video": r"(video|file|recording)(name|path|id)?",
    "part": r"(keypoint|bodypart|node|joint|landmark)s?(name)?",
    "row": r"unnamed1|index",
}
# SLEAP's score of a pose, and Anipose's account of its triangulation.
_IRRELEVANT = re.compile(r"instance\.score|.+_(error|ncams)|M_\d\d|center_\d")
_PERCENT = 10  # confidences above this are out of 100


@dataclass
class _Layout:
    """What each column of a table is.

    Attributes:
        points: For each point, the heading of its `x`, `y`, and any `z` and `confidence`.
        roles: The heading of the frame, the time, the animal and so on, where there is one.
        unused: The headings that are not understood.
    """

    points: dict[str, dict[str, str]] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def holds_points(header: Sequence[str]) -> bool:
    """Whether a table with these headings has keypoints, or signals that look like them."""
    layout = _layout(header)
    one_row_per_point = "part" in layout.roles and {"x", "y"} <= {name.lower() for name in header}
    return one_row_per_point or len(layout.points) > 1 or any(map(is_sensor, layout.points))


def is_sensor(name: str) -> bool:
    """Whether a point's name is that of a sensor, such as `wrist_acc`, which measures no place."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)
    named = any(_SENSOR_WORD.fullmatch(word.lower()) for word in words)
    return named or _SENSOR_UNIT.search(name) is not None


def read_plain_table(path: Path, limits: Limits) -> list[Keypoints]:
    """Read a table of one recording, or of several with a column `video`."""
    table = read_table(path, max_cells=limits.max_cells)
    layout = _layout(table.columns)
    if "part" in layout.roles and not layout.points:
        table = _widened(table, layout, path)
        layout = _layout(table.columns)
    if not layout.points:
        raise InputError(f"{path} has no columns of keypoints, such as nose_x and nose_y.")
    if layout.unused:
        warn(f"{path}: the column(s) {', '.join(layout.unused)} are no keypoints, and are unused.")
    heading = layout.roles.get("video")
    if heading is None or table[heading].nunique() < 2:
        return [_recording(table, layout, "", path, limits)]
    parts = dict(list(table.groupby(heading, sort=False, dropna=False)))
    names = video_names([str(video) for video in parts])
    return [
        _recording(rows, layout, name, path, limits)
        for name, rows in zip(names, parts.values(), strict=True)
    ]


def _layout(header: Iterable[str]) -> _Layout:
    layout = _Layout()
    headings = list(header)
    for heading in headings:
        plain = re.sub(r"[\W_]", "", heading.lower())
        role = next((role for role, form in _ROLES.items() if re.fullmatch(form, plain)), None)
        point = _point_column(heading)
        if _IRRELEVANT.fullmatch(heading):
            continue
        if role is not None and role not in layout.roles:
            layout.roles[role] = heading
        elif point is not None and point[1] not in layout.points.get(point[0], {}):
            layout.points.setdefault(point[0], {})[point[1]] = heading
        else:
            layout.unused.append(heading)
    for name, columns in list(layout.points.items()):
        if not {"x", "y"} <= columns.keys():
            layout.unused += layout.points.pop(name).values()
        elif "instance.score" in headings:  # SLEAP's scores are no probabilities
            columns.pop("confidence", None)
    return layout


def _point_column(heading: str) -> tuple[str, str] | None:
    """The point that a heading is about, and whether it is its x, y, z or confidence."""
    for pattern in _POINT_COLUMNS:
        match = pattern.fullmatch(heading)
        if match is None:
            continue
        name = match["name"]
        if pattern is _POINT_COLUMNS[-1]:
            name = _SHORT_SENSORS[name.lower()]
        if _SENSOR_UNIT.search(match["unit"] or ""):
            name += match["unit"]
        kind = match["kind"].lower()
        return name, kind if kind in {"x", "y", "z"} else "confidence"
    return None


def _widened(table: "DataFrame", layout: _Layout, path: Path) -> "DataFrame":
    """From a row for each point to a row for each pose."""
    part = layout.roles["part"]
    keys = [heading for role, heading in layout.roles.items() if role not in {"part", "row"}]
    values = [heading for heading in layout.unused if re.fullmatch(_KIND, heading, re.I)]
    if not {"frame", "time"} & layout.roles.keys() or table.duplicated([*keys, part]).any():
        raise InputError(
            f"{path} has a row for each point, so it needs one for each frame, animal and point. "
            "Give it the columns `frame` and, with several animals, `animal`."
        )
    if unused := [heading for heading in layout.unused if heading not in values]:
        warn(f"{path}: the column(s) {', '.join(unused)} are no keypoints, and are unused.")
    wide = table.pivot(index=keys, columns=part, values=values)
    wide = wide[[(kind, name) for name in table[part].unique() for kind in values]]
    wide.columns = [f"{name}_{kind}" for kind, name in wide.columns]
    return wide.reset_index()


def _recording(
    table: "DataFrame", layout: _Layout, video: str, path: Path, limits: Limits
) -> Keypoints:
    animals = np.zeros(len(table), np.int64)
    animal_names = [""]
    if "animal" in layout.roles:
        cells = table[layout.roles["animal"]].fillna("")
        animals, animal_names = cells.factorize(sort=cells.dtype.kind in "iu")
    if len(table) > 2 and len(animal_names) == len(table):  # an `id` that only counts the rows
        animals[:] = 0
        animal_names = [""]
    frames, frame_rate = _row_times(table, layout, animals, path)

    bodies = [own for name, own in layout.points.items() if not is_sensor(name)]
    with_z = [own for own in bodies if "z" in own]
    if with_z and len(with_z) < len(bodies):
        warn(f"{path}: only some points have a z, such as {with_z[0]['z']}, so none is used.")
    axes = ["x", "y", "z"] if bodies and len(with_z) == len(bodies) else ["x", "y"]
    values = np.full((len(table), len(layout.points), len(axes) + 1), np.nan)
    values[..., -1] = 1  # the confidence of a point that has none
    for number, own in enumerate(layout.points.values()):
        for place, kind in enumerate([*axes, "confidence"]):
            if kind in own:
                values[:, number, place] = _numbers(table, own[kind], path)
    in_percent = (values[..., -1] > _PERCENT).any(0)
    values[:, in_percent, -1] /= 100
    placed = on_clock(values, animals, frames, path, limits)
    has_confidence = any("confidence" in own for own in layout.points.values())
    return Keypoints(
        names=tuple(layout.points),
        points=placed[..., :-1],
        likelihood=placed[..., -1] if has_confidence else None,
        animals=tuple(map(str, animal_names)),
        by_row=True,
        video=video,
        frame_rate=frame_rate,
    )


def _row_times(
    table: "DataFrame", layout: _Layout, animals: NDArray[np.int64], path: Path
) -> RowTimes:
    """By a column of frames, or of times, or of row numbers; or else each animal's rows in turn."""
    seconds = _seconds(table, layout.roles["time"], path) if "time" in layout.roles else None
    if "frame" in layout.roles:
        times = frames_of_index(_numbers(table, layout.roles["frame"], path), path)
        return times if seconds is None else RowTimes(times.frames, rate_of(times.frames, seconds))
    if seconds is not None:
        return frames_of_times(seconds, path)
    if "row" in layout.roles and not animals.any() and "video" not in layout.roles:
        return frames_of_index(_numbers(table, layout.roles["row"], path), path)
    return RowTimes(table.groupby(animals).cumcount().to_numpy())


def _seconds(table: "DataFrame", heading: str, path: Path) -> NDArray[np.float64] | None:
    if table[heading].dtype.kind not in "iuf":
        warn(f"{path}: the column {heading} does not hold seconds as numbers, and is unused.")
        return None
    in_milliseconds = re.search(r"(ms|milliseconds)\W*$", heading, re.I)
    return _numbers(table, heading, path) / (1000 if in_milliseconds else 1)


def _numbers(table: "DataFrame", heading: str, path: Path) -> NDArray[np.float64]:
    try:
        return np.asarray(table[heading].to_numpy(float))
    except ValueError as error:
        raise InputError(f"{path}: the column {heading} must hold numbers ({error}).") from error
