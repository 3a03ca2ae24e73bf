"""Labels from BORIS: its project, and its exports of tabular and of aggregated events.

BORIS times an event from the start of its observation. That may play several files in a row, and
may have a time offset, which is added to every event. It pairs the events that have one subject,
behaviour and modifier.
"""

import gzip
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from unbraid.shared.data import match_names
from unbraid.shared.data.tables import first_rows
from unbraid.shared.data.video import Clock
from unbraid.shared.errors import InputError, warn
from unbraid.sta.data.labels._bouts import Bout, Event, leave_out_points, pair_events
from unbraid.sta.data.labels._times import read_times
from unbraid.sta.data.tables import as_text, column, needed

if TYPE_CHECKING:
    from pandas import DataFrame

LIST_HEADINGS = ("Source", "Media duration (s)", "FPS", "FPS (frame/s)", "Time offset (s)")
"""The columns of an export that may have a value for each file, and so must be read as text."""

_FILE = ("media file name", "media file path", "media file")
_NO_FILE = frozenset({"NA", "LIVE", "Not found"})
_DATE_AS_OFFSET = "media_creation_date_as_offset"
_PREAMBLE_ROWS = 60  # above the header of version 7's tabular export, at most
_SAME = 0.02  # the share by which two rates or two counts of frames may differ


@dataclass
class _Observation:
    """One session of scoring.

    Attributes:
        name: Its id.
        offset: The seconds that were added to each event.
        files: Those of the first player, in order. A live observation has none.
        lengths: Their seconds, where BORIS has noted them.
        rates: Their frames a second, likewise.
    """

    name: str
    offset: float = 0.0
    files: list[str] = field(default_factory=list)
    lengths: Mapping[str, float] = field(default_factory=dict)
    rates: Mapping[str, float] = field(default_factory=dict)


def is_project(path: Path) -> bool:
    """Whether a file is named as a project of BORIS is."""
    return path.name.lower().endswith((".boris", ".boris.gz"))


def is_export(table: "DataFrame") -> bool:
    """Whether a table, with its headings in lower case, has those of BORIS's exports."""
    has_source = "observation id" in table.columns or column(table, _FILE) is not None
    has_times = column(table, ("start (s)",)) or column(table, ("behavior type", "status"))
    return has_source and "behavior" in table.columns and has_times is not None


def project_bouts(path: Path, clocks: Mapping[str, Clock]) -> list[Bout]:
    """Read the state events of a project, in the seconds of their own files."""
    observations = []
    events = []
    points = []
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            project = json.load(file)
        ethogram = project["behaviors_conf"].values()
        states = {entry["code"] for entry in ethogram if "STATE" in entry["type"].upper()}
        for name, stored in project["observations"].items():
            observations.append(_stored_observation(name, stored, path))
            for time, subject, code, modifier, *_ in stored["events"]:
                if code in states:
                    events.append(Event(name, float(time), code, subject or None, None, modifier))
                else:
                    points.append(code)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"--labels: {path} is not a project of BORIS ({error}).") from error
    leave_out_points(points, bool(events), path)
    return _in_files(pair_events(events, path), observations, clocks, path)


def _stored_observation(name: str, stored: Mapping[str, Any], path: Path) -> _Observation:
    files = list((stored.get("file") or {}).get("1") or [])
    media = stored.get("media_info") or {}
    offset = float(stored.get("time offset") or 0)
    if stored.get("type") == "IMAGES" or (stored.get(_DATE_AS_OFFSET) and len(files) != 1):
        raise InputError(
            f"--labels: the observation {name} of {path} is timed by pictures or by the dates of "
            "several files. Give its bouts as a table of video, start, end and label."
        )
    if stored.get(_DATE_AS_OFFSET):
        offset += float(media["media_creation_time"][files[0]])
    return _Observation(name, offset, files, media.get("length", {}), media.get("fps", {}))


def export_bouts(table: "DataFrame", path: Path, clocks: Mapping[str, Clock]) -> list[Bout]:
    """Read the state events of an export, in the seconds of their own files."""
    # Version 7 writes an observation's id, its files and its offset above the header.
    preamble = [row for row in first_rows(path, _PREAMBLE_ROWS) if len(row) > 1]
    above = {row[0]: row[1] for row in preamble if not any(row[2:])}
    if "observation id" not in table.columns:
        table = table.assign(**{"observation id": above.get("Observation id", path.stem)})
    if "time offset (s)" not in table.columns:
        table = table.assign(**{"time offset (s)": above.get("Time offset (s)", "0")})
    playlist = [row[1] for row in preamble if row[0] == "Player #1"]

    is_aggregated = "start (s)" in table.columns
    time = "start (s)" if is_aggregated else needed(table, ("time", "time (s)"), "--labels", path)
    table = table.assign(**{time: read_times(table[time], path)}).sort_values(time, kind="stable")
    if table[time].isna().any():
        raise InputError(f"--labels: some events of {path} have no time, as those of pictures.")
    observations = [
        _exported_observation(str(name), rows, playlist)
        for name, rows in table.groupby("observation id")
    ]
    names = table["observation id"].astype(str).tolist()
    labels = as_text(table["behavior"]).tolist()
    subjects = _cells(table, ("subject",))
    kinds = [str(kind).upper() for kind in _cells(table, ("behavior type", "status"))]
    if is_aggregated:
        ends = read_times(table[needed(table, ("stop (s)",), "--labels", path)], path).tolist()
        rows = list(map(Bout, names, table[time], ends, labels, subjects))
        bouts = [bout for bout in rows if bout.end > bout.start]
        points = [str(bout.label) for bout in rows if not bout.end > bout.start]
    else:
        modifiers = [_cells(table, [h]) for h in table.columns if h.startswith("modifier")]
        variants = zip(names, *modifiers, strict=True)
        starts = [kind == "START" for kind in kinds]
        events = list(map(Event, names, table[time], labels, subjects, starts, variants))
        lasting = [kind in {"START", "STOP"} for kind in kinds]
        bouts = pair_events(itertools.compress(events, lasting), path)
        points = [event.label for event, lasts in zip(events, lasting, strict=True) if not lasts]
    leave_out_points(points, bool(bouts), path)
    return _in_files(bouts, observations, clocks, path)


def _cells(table: "DataFrame", headings: Sequence[str]) -> list[str | None]:
    heading = column(table, headings)
    cells = [None] * len(table) if heading is None else as_text(table[heading])
    return [cell if isinstance(cell, str) else None for cell in cells]


def _exported_observation(name: str, rows: "DataFrame", playlist: list[str]) -> _Observation:
    def of_first_player(*headings: str) -> list[str]:
        """A cell is like `a;b|c`, where the second player has c."""
        cell = _cells(rows[:1], headings)[0]
        return [] if cell is None else cell.split("|")[0].split(";")

    source = of_first_player("source")
    if source and re.match(r"player #1: ?", source[0]):
        playlist = [re.sub(r"^player #1: ?", "", file).strip() for file in source]
    named = [file for file in _cells(rows, _FILE) if file is not None and file not in _NO_FILE]
    files = playlist or list(dict.fromkeys(named))
    lengths = _numbers(of_first_player("media duration (s)", "total length"))
    rates = _numbers(of_first_player("fps", "fps (frame/s)"))
    offset = next(iter(_numbers(of_first_player("time offset (s)"))), 0.0)
    return _Observation(
        name,
        offset,
        files,
        dict(zip(files, lengths, strict=True)) if len(lengths) == len(files) else {},
        dict(zip(files, rates, strict=True)) if len(rates) == len(files) else {},
    )


def _numbers(cells: list[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in cells if cell not in _NO_FILE]


def _in_files(
    bouts: list[Bout], observations: list[_Observation], clocks: Mapping[str, Clock], path: Path
) -> list[Bout]:
    """From the bouts of observations to those of files. One that spans two files is cut in two."""
    by_observation: dict[str, list[Bout]] = {}
    for bout in bouts:
        by_observation.setdefault(bout.video, []).append(bout)
    placed = []
    for observation in observations:
        own = by_observation.get(observation.name, [])
        for number, file in enumerate(_playlist(observation, clocks, path)):
            for bout in own:
                # Time before the first file or after the last stays, for the checks to find.
                start = max(bout.start, file.start) if number else bout.start
                end = min(bout.end, file.end)
                if end > start:
                    start, end = (file.stretch * (time - file.start) for time in (start, end))
                    placed.append(Bout(file.video, start, end, bout.label, bout.animal))
    return placed


class _Played(NamedTuple):
    """A file, and when an observation plays it.

    Attributes:
        stretch: The recording's own seconds in one of BORIS's.
    """

    video: str
    start: float
    end: float
    stretch: float


def _playlist(
    observation: _Observation, clocks: Mapping[str, Clock], path: Path
) -> Iterator[_Played]:
    files = observation.files or [observation.name]
    matches = match_names([*files, observation.name], clocks)
    start = observation.offset
    for number, file in enumerate(files, 1):
        # Keypoints may be named after the observation, rather than after its one video.
        video = file if file in matches or len(files) > 1 else observation.name
        video = video if video in matches else file
        clock = clocks[matches[video][0]] if video in matches else None
        length = observation.lengths.get(file) or (clock and clock.seconds)
        if not length and number < len(files) and matches:
            raise InputError(
                f"--labels: {path} does not say how long {file} is, so the times in the files "
                "after it are unknown. Give the project itself, or export it from a newer BORIS."
            )
        end = start + length if length and number < len(files) else math.inf
        yield _Played(video, start, end, _stretch(observation, file, clock))
        start = end


def _stretch(observation: _Observation, file: str, clock: Clock | None) -> float:
    """If BORIS played the same frames at another rate, the frames are what its labels belong to."""
    rate = observation.rates.get(file)
    length = observation.lengths.get(file)
    if not (clock and rate and length) or math.isclose(rate, clock.frame_rate, rel_tol=_SAME):
        return 1.0
    if not math.isclose(rate * length, clock.frame_rate * clock.seconds, rel_tol=_SAME):
        return 1.0
    warn(
        f"--labels: BORIS played {file} at {rate:g} frames a second, and it is read at "
        f"{clock.frame_rate:g}. Its labels stay with their frames. Check --frame-rate."
    )
    return rate / clock.frame_rate
