"""A user's labels of behaviour, from a table or from BORIS; and their names for the fields."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import existing, read_table
from unbraid.shared.errors import InputError, require
from unbraid.sta.data.tables import ANIMAL, about, column, is_animal, is_anyone, needed, read_about

Table = str | os.PathLike[str]

_START, _END = ("start", "start (s)", "onset"), ("end", "stop", "stop (s)", "offset")
_LABEL, TIME = ("label", "behaviour", "behavior", "class", "action"), ("seconds", "time", "t")
_STATUS = ("status", "behavior type", "behaviour type", "event")


class Labels(NamedTuple):
    """Labelled bouts, moments or whole videos.

    Attributes:
        table: Has `video`, and `_code` into `names`.
        times: The headings of the start and the end; of one time; or none.
    """

    table: Any
    names: list[str]
    times: list[str]

    def of_animal(self, video: str, number: int, name: str = "", alone: bool = True) -> Any:
        """The rows about one animal. Those that name none are about all."""
        rows = self.table[self.table["video"] == video]
        if (heading := column(rows, (*ANIMAL, "subject"))) is None:
            return rows
        own, anyone = is_animal(rows[heading], number, name), is_anyone(rows[heading])
        if own.any() or anyone.all():
            return rows[own | anyone]
        return rows if alone and rows[heading][~anyone].nunique() == 1 else rows[anyone]

    def codes(self, rows: Any, count: int, fps: float, first: int = 0) -> NDArray[np.intp]:
        """The label that `rows` give to each of `count` pairs from the `first`, or -1."""
        middles, found = (first + np.arange(count) + 0.5) / fps, np.full(count, -1)
        if len(self.times) == 2:
            places = np.searchsorted(middles, rows[self.times].to_numpy(float))
            for (start, end), code in zip(places.tolist(), rows["_code"], strict=True):
                found[start:end] = code
        elif self.times and len(rows):  # a label holds until the next row
            times = (rows := rows.sort_values(self.times))[self.times[0]]
            places = np.searchsorted(times, middles, "right") - 1
            last = times.iloc[-1] + max(1 / fps, times.diff().median()) + 0.5 / fps
            found = np.where((places >= 0) & (middles < last), rows["_code"].to_numpy()[places], -1)
        elif len(rows):
            found[:] = rows["_code"].iloc[0]
        return found


def read_labels(path: Table, videos: Iterable[str]) -> Labels:
    """Read a table of labels, BORIS's export of events, or its project."""
    if Path(path).suffix.lower() == ".boris":
        table = _bouts(about(_boris_events(path), path, "--labels", videos), "label", "time")
    else:
        table = read_about(path, "--labels", videos)
    label, time = needed(table, _LABEL, "--labels", path), column(table, TIME)
    if (status := column(table, _STATUS)) and time and not column(table, _START):
        marks = table[status].astype(str).str.upper().isin(["START", "STOP"])
        table = _bouts(table[marks], label, time, status) if marks.any() else table
    start = column(table, _START)
    times = [start, needed(table, _END, "--labels", path)] if start else [time] if time else []
    check_seconds(table, times, "--labels", path)
    table = table.dropna(subset=[label, *times])
    codes, names = table[label].astype(str).str.strip().factorize(sort=True)
    return Labels(table.assign(_code=codes), list(names), times)


def _boris_events(path: Table) -> Any:
    try:
        project = json.loads(existing(path).read_bytes())
        lasting = {b["code"] for b in project["behaviors_conf"].values() if "State" in b["type"]}
        rows = [
            (*_media(name, observation, float(time)), subject, code, name)
            for name, observation in project["observations"].items()
            for time, subject, code, *_ in observation["events"]
            if code in lasting
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"--labels: {path} is not a project of BORIS ({error}).") from error
    headings = ["video", "time", "subject", "label", "observation id"]
    return require("pandas", "tables").DataFrame(rows, None, headings)


def _media(name: str, observation: dict[str, Any], time: float) -> tuple[str, float]:
    """The file that plays at an observation's `time`, and the time in that file."""
    *earlier, last = (observation.get("file") or {}).get("1") or [name]
    for file in earlier:
        if time < (length := observation["media_info"]["length"][file]):
            return file, time
        time -= length
    return last, time


def _bouts(events: Any, label: str, time: str, status: str | None = None) -> Any:
    """From each START to the next STOP. With no `status`, events start and stop in turn."""
    keys = [key for key in ("video", "observation id", "subject", *ANIMAL, label) if key in events]
    grouped = (events := events.sort_values(time, kind="stable")).groupby(keys, dropna=False)
    bouts = events.assign(start=events[time], end=grouped[time].shift(-1))
    if status is None:
        return bouts[grouped.cumcount() % 2 == 0]
    return bouts[events[status].str.upper() == "START"]


def check_seconds(table: Any, headings: Sequence[str | None], flag: str, path: Table) -> None:
    """Refuse times that are not numbers."""
    for heading in headings:
        if table[heading].dtype.kind not in "iuf":
            raise InputError(
                f"{flag}: the column {heading} of {path} must hold seconds, as numbers."
            )


def read_names(path: Table, known: Sequence[str]) -> list[str]:
    """The name of each field, from a table of `field` and `name`. Others stay as `known`."""
    table = read_table(path).rename(columns=str.lower)
    given = table[needed(table, ("name", *_LABEL), "--names", path)]
    fields = table[needed(table, ("field",), "--names", path)][given.notna()].astype(str)
    numbers = {key: k for k, name in enumerate(known) for key in (name, f"{k}", f"{k}.0")}
    if wrong := [field for field in fields if field not in numbers] or [
        *fields[fields.duplicated()]
    ]:
        raise InputError(
            f"--names: {path} has the field {wrong[0]}. Give each of 0 to {len(known) - 1} once."
        )
    names = dict(zip(fields.map(numbers), given.dropna().astype(str).str.strip(), strict=True))
    return [names.get(k, name) for k, name in enumerate(known)]
