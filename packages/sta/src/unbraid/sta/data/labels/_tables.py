"""Labels in a plain table: a row for each bout, each start and stop, each frame, or each video."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import match_names
from unbraid.shared.data.video import Clock
from unbraid.shared.errors import InputError, note, warn
from unbraid.sta.data.labels._bouts import Bout, Event, leave_out_points, pair_events
from unbraid.sta.data.labels._times import (
    SECONDS_IN,
    Role,
    TimeColumn,
    Unit,
    is_clock_time,
    read_times,
    time_columns,
)
from unbraid.sta.data.tables import (
    ANIMAL,
    LABEL,
    SUBJECT,
    VIDEO,
    Table,
    as_text,
    column,
    match_videos,
    needed,
    plain_heading,
)

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Times = NDArray[np.float64]

_STATUS = ("status", "behavior type", "behaviour type", "event type", "event", "type", "state")
_STARTS = frozenset({"start", "state start", "begin", "onset", "on"})
_STOPS = frozenset({"stop", "state stop", "end", "offset", "off"})
_WHOSE = (*ANIMAL, "subject", "individual", "animal_id", "track_id")
_SCORER = ("scorer", "rater", "observer", "annotator", "coder", "observation id")
# Columns that say nothing of who did what and when. The last are those of our own table of bouts.
_IRRELEVANT = re.compile(
    r"(comment|note|remark|description|date|modifier|unnamed).*|id|index|split|group|condition"
    r"|category|field|probability|speed|animalname|assumedframerate"
)
_LABELS_ENDING = re.compile(r"[ _.-](labels?|annotations?|bouts|targets|scored)$", re.I)
_LEAST_REACH = 0.25  # of a recording: bare numbers are frames only if as such they get this far
_SAME_LENGTH = 0.01  # the share by which the rows may differ from the frames, if there is one each
_MOSTLY = 0.8


def table_bouts(table: "DataFrame", path: Table, clocks: Mapping[str, Clock]) -> list[Bout]:
    """Read the bouts of the recordings in `clocks`, from a table with headings in lower case."""
    return _LabelTable(table, path, clocks).bouts()


class _LabelTable:
    """Works out what each column of a table is, and then reads its rows."""

    def __init__(self, table: "DataFrame", path: Table, clocks: Mapping[str, Clock]) -> None:
        self.path = path
        self.clocks = clocks
        videos = self._videos(table)
        self.table = table[videos.notna()]
        self.videos = videos.dropna().to_numpy()
        self.times = time_columns(table.columns)
        self.status = self._status_heading()
        others = table.drop(columns=[self.status] if self.status else [])
        self.label = column(others, (*LABEL, "event", "state", "name"))
        self.whose = column(table, _WHOSE)
        self.scorer = column(table, _SCORER)
        known = {plain_heading(name) for name in (*VIDEO, *SUBJECT, *_SCORER)}
        used = {self.status, self.label, self.whose, *(time.heading for time in self.times)}
        self.unused = [
            heading
            for heading in table.columns
            if heading not in used
            and plain_heading(heading) not in known
            and not _IRRELEVANT.fullmatch(plain_heading(heading))
        ]

    def bouts(self) -> list[Bout]:
        ticks = [] if self.label else self._tick_columns()
        if self.label is None and not ticks:
            needed(self.table, LABEL, "--labels", self.path)
        if self.status and self.label and self._time("moment") and not self._time("start"):
            bouts = self._from_events()
        elif self._time("start") or self._time("end") or self._time("duration"):
            bouts = self._from_bouts()
        else:
            bouts = self._from_moments(ticks)
        if unused := [heading for heading in self.unused if heading not in ticks]:
            warn(f"--labels: the column(s) {', '.join(unused)} of {self.path} are not used.")
        return bouts

    def _videos(self, table: "DataFrame") -> "Series":
        """Each row's recording: by its column, or by the name of the file, or the only one."""
        names = list(self.clocks)
        if column(table, VIDEO) is None:
            stem = _LABELS_ENDING.sub("", Path(self.path).stem)
            matches = match_names([stem], names).get(stem, names)
            if len(matches) == 1:
                return table.assign(video=matches[0])["video"]
        given = table[needed(table, VIDEO, "--labels", self.path)]
        if given.isna().any():
            if given.isna().iloc[0]:
                raise InputError(f"--labels: the first row of {self.path} names no video.")
            warn(f"--labels: rows of {self.path} with no video are taken for the one above them.")
        videos = match_videos(given.ffill(), names, "--labels", self.path)
        if elsewhere := given[videos.isna()].dropna().unique().tolist():
            note(
                f"{self.path} also labels {len(elsewhere)} other video(s), such as {elsewhere[0]}."
            )
        return videos

    def _status_heading(self) -> str | None:
        for name in _STATUS:
            heading = column(self.table, [name])
            if heading and as_text(self.table[heading]).str.lower().isin(_STARTS).any():
                return heading
        return None

    def _time(self, role: Role) -> TimeColumn | None:
        return next((time for time in self.times if time.role == role), None)

    def _tick_columns(self) -> list[str]:
        """Those that are named after a behaviour, and hold 1 in the frames that show it."""
        numbers = self.table[self.unused].select_dtypes(["number", "bool"]).astype(float)
        is_tick = numbers.fillna(0).isin([-1, 0, 1]).all()
        return list(numbers.columns[is_tick])

    def _text(self, heading: str | None) -> list[str | None]:
        if heading is None:
            return [None] * len(self.table)
        return [cell if isinstance(cell, str) else None for cell in as_text(self.table[heading])]

    def _frame_rates(self) -> Times:
        return np.array([self.clocks[video].frame_rate for video in self.videos])

    def _seconds(self, *columns: TimeColumn) -> tuple[list[Times], bool]:
        """Some columns in seconds, and whether they were in frames."""
        values = [read_times(self.table[time.heading], self.path) for time in columns]
        units: list[Unit] = []
        for time in columns:
            unit = "seconds" if is_clock_time(self.table[time.heading]) else time.unit
            # In `start_frame, duration`, the one unit is that of both.
            units.append(units[0] if units and unit == "unstated" else unit)
        if set(units) == {"unstated"} and self._are_frames(np.column_stack(values)):
            warn(
                f"--labels: as seconds, the times of {self.path} would lie past the end of their "
                "recordings. They fit as frame numbers, and are read so."
            )
            units = ["frames"] * len(units)
        rates = self._frame_rates()
        seconds = [
            own / rates if unit == "frames" else own * SECONDS_IN.get(unit, 1.0)
            for own, unit in zip(values, units, strict=True)
        ]
        return seconds, units[-1] == "frames"

    def _are_frames(self, values: Times) -> bool:
        """Whether bare numbers `(rows, columns)` fit their recordings as frames, and only so."""
        values = np.nan_to_num(values)
        lengths = np.array([self.clocks[video].seconds for video in self.videos])
        as_seconds = values.max(1) / lengths
        as_frames = as_seconds / self._frame_rates()
        is_whole = bool((values == values.round()).all())
        return is_whole and as_seconds.max() > 2 and _LEAST_REACH < as_frames.max() < 1.02

    def _from_bouts(self) -> list[Bout]:
        first = self._time("start") or self._time("moment")
        second = self._time("end") or self._time("duration")
        needed(self.table, (self.label,) if self.label else LABEL, "--labels", self.path)
        if first is None or second is None:
            lacking = "start" if first is None else "end"
            raise InputError(
                f"--labels: {self.path} needs a column `{lacking}`; it has {[*self.table.columns]}."
            )
        (starts, ends), in_frames = self._seconds(first, second)
        if second.role == "duration":
            ends = starts + ends
        elif in_frames and ("last" in second.heading or self._ends_are_inclusive(starts, ends)):
            ends = ends + 1 / self._frame_rates()
        rows = zip(
            self.videos,
            starts.tolist(),
            ends.tolist(),
            self._text(self.label),
            self._text(self.whose),
            strict=True,
        )
        bouts = [Bout(*row) for row in rows]
        whole = [bout for bout in bouts if not np.isnan(bout.start + bout.end) and bout.label]
        if len(whole) < len(bouts):
            warn(
                f"--labels: {len(bouts) - len(whole)} row(s) of {self.path} lack a time or a "
                "label, and are left out."
            )
        lasting = [bout for bout in whole if bout.end != bout.start]
        points = (str(bout.label) for bout in whole if bout.end == bout.start)
        leave_out_points(points, bool(lasting), self.path)
        return lasting

    def _ends_are_inclusive(self, starts: Times, ends: Times) -> bool:
        """Whether bouts that follow each other are written as 0 to 9 and 10 to 19."""
        rates = self._frame_rates()
        firsts = set(zip(self.videos, (starts * rates).round(), strict=True))
        lasts = list(zip(self.videos, (ends * rates).round(), strict=True))
        abutting = sum((video, frame) in firsts for video, frame in lasts)
        return sum((video, frame + 1) in firsts for video, frame in lasts) > abutting

    def _from_events(self) -> list[Bout]:
        time = self._time("moment")
        assert time is not None
        (seconds,), _ = self._seconds(time)
        modifiers = [self._text(h) for h in self.table.columns if h.startswith("modifier")]
        variants = zip(self._text(self.scorer), *modifiers, strict=True)
        columns = self._text(self.label), self._text(self.whose), self._text(self.status), variants
        events = []
        points = []
        for video, at, label, animal, status, variant in zip(
            self.videos, seconds.tolist(), *columns, strict=True
        ):
            mark = str(status).lower()
            if label is not None and mark in _STARTS | _STOPS and not np.isnan(at):
                events.append(Event(video, at, label, animal, mark in _STARTS, variant))
            elif label is not None:
                points.append(label)
        leave_out_points(points, bool(events), self.path)
        return pair_events(events, self.path)

    def _from_moments(self, indicators: list[str]) -> list[Bout]:
        """Join rows that each label one moment into bouts. Rows with no time label whole videos.

        Args:
            indicators: The columns of 0 and 1, one for each behaviour. With none, one column holds
                the behaviours' names.
        """
        time = self._time("moment")
        seconds = self._seconds(time)[0][0] if time else None
        # Behaviours in separate columns may overlap, so each column is a layer of labels.
        if indicators:
            values = self.table[indicators].astype(float)
            scored = (values >= 0).any(axis=1).to_numpy()  # -1 marks a frame that was not scored
            layers = [
                np.where(values[name] == 1, np.array(name, object), np.array(None))
                for name in indicators
            ]
        else:
            scored = np.ones(len(self.table), bool)
            layers = [np.array(self._text(self.label), object)]
        bouts: list[Bout] = []
        for (video, animal, _), rows in self._series().items():
            if seconds is not None:
                rows = rows[np.isfinite(seconds[rows])]
                rows = rows[np.argsort(seconds[rows], kind="stable")]
                starts = seconds[rows]
            elif self._has_a_row_per_frame(video, len(rows)):
                starts = np.arange(len(rows)) / self.clocks[video].frame_rate
            else:
                bouts += self._whole_video(video, animal, [layer[rows] for layer in layers])
                continue
            for layer in layers:
                ends = _ends(starts, layer[rows], 1 / self.clocks[video].frame_rate)
                # The last row ends with the video at the latest.
                ends[-1] = min(ends[-1], max(starts[-1], self.clocks[video].seconds))
                kept = scored[rows]
                runs = _runs(starts[kept], ends[kept], layer[rows][kept])
                bouts += [Bout(video, start, end, label, animal) for start, end, label in runs]
        return bouts

    def _series(self) -> dict[tuple[str, str | None, str | None], NDArray[np.intp]]:
        """The rows of each video, animal and scorer."""
        series: dict[tuple[str, str | None, str | None], list[int]] = {}
        keys = zip(self.videos, self._text(self.whose), self._text(self.scorer), strict=True)
        for row, key in enumerate(keys):
            series.setdefault(key, []).append(row)
        return {key: np.array(rows) for key, rows in series.items()}

    def _has_a_row_per_frame(self, video: str, rows: int) -> bool:
        frames = self.clocks[video].seconds * self.clocks[video].frame_rate
        return rows > 2 and abs(rows - frames) <= max(_SAME_LENGTH * frames, 2)

    def _whole_video(
        self, video: str, animal: str | None, layers: list[NDArray[np.object_]]
    ) -> list[Bout]:
        labels = {label for layer in layers for label in layer if label is not None}
        if len(labels) > 1 or len(layers[0]) > 1:
            raise InputError(
                f"--labels: {self.path} has {len(layers[0])} row(s) and {len(labels)} label(s) for "
                f"{video}, but no times that are understood among {[*self.table.columns]}. Head "
                "them `start` and `end` for seconds, `start_frame` and `end_frame`, or `frame`."
            )
        return [Bout(video, 0.0, self.clocks[video].seconds, label, animal) for label in labels]


def _ends(starts: Times, labels: NDArray[np.object_], frame: float) -> Times:
    """When the label of each of some moments ends.

    Samples that are taken at a steady rate last for one step, so a gap between them has no label.
    A list of the moments at which the behaviour changes has no gaps.
    """
    gaps = np.diff(starts)
    if not gaps.any():
        return starts + frame
    step = max(float(np.median(gaps)), frame)
    is_steady = np.mean(np.abs(gaps - step) < step / 2) > _MOSTLY
    are_samples = is_steady and bool((labels[1:] == labels[:-1]).any())
    continues = gaps < 1.5 * step if are_samples else np.ones(len(gaps), bool)
    return np.append(np.where(continues, starts[1:], starts[:-1] + step), starts[-1] + step)


def _runs(
    starts: Times, ends: Times, labels: NDArray[np.object_]
) -> Iterator[tuple[float, float, str | None]]:
    """Join the neighbouring moments that have one label."""
    breaks = np.flatnonzero((labels[1:] != labels[:-1]) | (starts[1:] != ends[:-1])) + 1
    for first, end in itertools.pairwise([0, *breaks, len(labels)] if len(labels) else []):
        yield float(starts[first]), float(ends[end - 1]), labels[first]
