"""The columns of times in a table of labels: what each is, and in which unit."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError
from unbraid.sta.data.tables import Table, plain_heading

if TYPE_CHECKING:
    from pandas import Series

Role = Literal["start", "end", "duration", "moment"]
Unit = Literal["seconds", "unstated", "milliseconds", "minutes", "frames"]

_ROLES: dict[Role, str] = {
    "start": "start|begin|beginning|onset|from|first",
    "end": "end|stop|offset|to|last|finish",
    "duration": "duration|length|dur",
}
# In the order of preference, for a table that gives its times in several units.
_UNITS: dict[Unit, str] = {
    "seconds": "ssmsec|ssms|seconds|second|secs|sec|sf|ss|s",
    "unstated": "time|timestamp|t",
    "milliseconds": "milliseconds|msec|ms",
    "minutes": "minutes|mins|min",
    "frames": "frames|frame|index|idx|image",
}
_FILLERS = "bout|event|behaviou?r|relative|number|num|no|nr|id|hhmm|mm|in|at"
_WORDS = sorted("|".join([*_ROLES.values(), *_UNITS.values(), _FILLERS]).split("|"), key=len)
_HEADING = re.compile(f"(?:{'|'.join(_WORDS)})+")
_NEXT_WORD = re.compile(f"(?:{'|'.join(reversed(_WORDS))})(?=(?:{'|'.join(_WORDS)})*$)")
_LONGEST_HEADING = 40  # characters
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")  # 1:02:03.5 or 2:03

SECONDS_IN = {"milliseconds": 1e-3, "minutes": 60.0}


class TimeColumn(NamedTuple):
    """A column whose heading says that it holds times."""

    heading: str
    role: Role
    unit: Unit


def time_columns(headings: Iterable[str]) -> list[TimeColumn]:
    """The columns whose headings have only words for times, in the preferred order of units."""
    found = [column for column in map(_time_column, headings) if column is not None]
    return sorted(found, key=lambda column: list(_UNITS).index(column.unit))


def _time_column(heading: str) -> TimeColumn | None:
    plain = plain_heading(heading)
    if len(plain) > _LONGEST_HEADING or not _HEADING.fullmatch(plain):
        return None
    words = set(_NEXT_WORD.findall(plain))
    roles = [role for role, names in _ROLES.items() if words & {*names.split("|")}]
    units = [unit for unit, names in _UNITS.items() if words & {*names.split("|")}]
    stated = [unit for unit in units if unit != "unstated"]
    # `event` and `behaviours` are made of these words too, but neither is a time.
    names_a_moment = bool(words & {"time", "timestamp", "frame", "frames", "seconds", "second"})
    if len(roles) > 1 or not (roles or names_a_moment or plain in {"t", "sec", "ms"}):
        return None
    return TimeColumn(heading, roles[0] if roles else "moment", stated[0] if stated else "unstated")


def read_times(cells: "Series", path: Table) -> NDArray[np.float64]:
    """Numbers as they are, and times such as 1:02.5 as seconds. What is empty is NaN."""
    if cells.dtype.kind in "iuf":
        return np.asarray(cells.to_numpy(float))
    return np.array([_number(cell, str(cells.name), path) for cell in cells.fillna("")])


def is_clock_time(cells: "Series") -> bool:
    """Whether a column is written as 1:02.5, and so is in seconds whatever its heading says."""
    return cells.dtype.kind not in "iuf" and bool(cells.astype(str).str.contains(":").any())


def _number(cell: object, heading: str, path: Table) -> float:
    text = str(cell)
    clock = _CLOCK_TIME.fullmatch(text)
    if clock is not None:
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    try:
        return float(text or "nan")
    except ValueError as error:
        raise InputError(
            f"--labels: the column {heading} of {path} must hold seconds, as numbers or as "
            f"minutes:seconds, but it has {text!r}."
        ) from error
