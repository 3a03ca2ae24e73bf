"""Reading labels, checking them against the recordings, and giving each frame its label."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import TABLE_SUFFIXES, existing, list_files
from unbraid.shared.data.video import Clock
from unbraid.shared.errors import InputError, note, require, warn
from unbraid.sta.data.labels import _boris
from unbraid.sta.data.labels._bouts import Bout
from unbraid.sta.data.labels._tables import table_bouts
from unbraid.sta.data.tables import Table, is_animal, is_anyone, match_videos, read_lower
from unbraid.sta.following import Track

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_SLACK = 1.0  # seconds by which a bout may pass an end of its recording, as people's timing does
_MOST_OUTSIDE = 0.1  # of a recording's labelled time; more means another clock, and not a slip
_NOTABLE_OVERLAP = 0.01  # of the labelled time
# A recording was scored from end to end if its labels cover this much, and leave no longer gap.
_LEAST_COVERED = 0.3
_LONGEST_GAP = 0.25


@dataclass(frozen=True)
class Labels:
    """Labelled bouts of some recordings.

    Attributes:
        table: A row for each bout: `video`, `start` and `end` in seconds, `label`, `animal`, and
            `_code`, which is the label's place in `names`.
        names: The labels, in alphabetical order.
        throughout: The recordings that were scored from end to end.
    """

    table: "DataFrame"
    names: list[str]
    throughout: frozenset[str]

    def scored_throughout(self, video: str) -> bool:
        """Whether a recording's time without a label is none of the behaviours, and not unknown."""
        return video in self.throughout

    def of_animal(self, video: str, number: int, name: str = "", alone: bool = True) -> "DataFrame":
        """The rows about one animal. Those that name none are about all.

        Args:
            video: Its recording.
            number: Its number there.
            name: What its file calls it, if anything.
            alone: Whether it is the only animal there. It then has any one name that the rows use.

        Returns:
            Those rows of `table`.
        """
        rows = self.table[self.table["video"] == video]
        own = is_animal(rows["animal"], number, name)
        anyone = is_anyone(rows["animal"])
        if not own.any() and alone and rows["animal"][~anyone].nunique() == 1:
            return rows
        return rows[own | anyone]

    def codes(self, rows: "DataFrame", count: int, fps: float, first: int = 0) -> NDArray[np.intp]:
        """The label that some `rows` give to each of `count` pairs from the `first`, or -1.

        Where bouts overlap, the shorter counts, since it says more about that moment.
        """
        middles = (first + np.arange(count) + 0.5) / fps
        starts, ends, codes = (rows[name].to_numpy() for name in ("start", "end", "_code"))
        places = np.searchsorted(middles, np.column_stack([starts, ends]))
        found = np.full(count, -1)
        for row in np.lexsort((codes, starts - ends)):
            found[places[row, 0] : places[row, 1]] = codes[row]
        return found

    def of_track(self, track: Track, fps: float) -> NDArray[np.intp]:
        """The label of each of a track's pairs of frames, or -1."""
        return self.codes(self._rows_of(track), len(track) - 1, fps)

    def check_animals(self, tracks: Sequence[Track]) -> None:
        """Refuse bouts that belong to none of these animals, as they would be lost in silence."""
        claimed = {row for track in tracks for row in self._rows_of(track).index}
        rows = self.table.drop(index=list(claimed))
        rows = rows[rows["video"].isin({track.video for track in tracks})]
        if rows.empty:
            return
        video, animal = rows.iloc[0][["video", "animal"]]
        known = ", ".join(
            track.name or str(track.animal) for track in tracks if track.video == video
        )
        message = (
            f"--labels: {len(rows)} bout(s) are of no animal here, such as {animal} in {video}"
        )
        if not claimed:
            raise InputError(f"{message}. Call them as its tracks are called: {known}.")
        warn(f"{message}, which has only {known}. They are left out.")

    def _rows_of(self, track: Track) -> "DataFrame":
        return self.of_animal(track.video, track.animal, track.name, alone=not track.others)

    def summary(self) -> str:
        """A sentence on what was read."""
        seconds = (self.table["end"] - self.table["start"]).groupby(self.table["label"])
        parts = [f"{name} {len(own)} ({own.sum():.0f} s)" for name, own in seconds]
        return (
            f"Labelled bouts: {', '.join(parts)}, in {self.table['video'].nunique()} recording(s), "
            f"of which {len(self.throughout)} seem to be scored from end to end."
        )


def read_labels(path: Table, clocks: Mapping[str, Clock]) -> Labels:
    """Read labels, and check that they fit their recordings.

    Args:
        path: A table, a project or an export of BORIS, or a folder of those.
        clocks: The length and the frame rate of each recording, by its name.

    Returns:
        The labels of those recordings.
    """
    source = existing(path)
    bouts = _folder_bouts(source, clocks) if source.is_dir() else _file_bouts(source, clocks)
    if not any(bout.label for bout in bouts):
        raise InputError(f"--labels: {path} has no labelled bout.")
    scored = require("pandas", "tables").DataFrame(bouts).drop_duplicates()
    videos = match_videos(scored["video"], list(clocks), "--labels", path)
    if others := scored["video"][videos.isna()].unique().tolist():
        note(f"{path} also labels {len(others)} other video(s), such as {others[0]}.")
    scored = _within_recordings(scored.assign(video=videos).dropna(subset="video"), clocks, path)
    throughout = frozenset(
        video for video, rows in scored.groupby("video") if _covers(rows, clocks[video].seconds)
    )
    table = scored.dropna(subset="label")
    table = table.assign(label=_one_spelling(table["label"], path))
    table = table.sort_values(["video", "start", "end", "label"])
    codes, names = table["label"].factorize(sort=True)
    table = table.assign(_code=codes).reset_index(drop=True)
    _warn_of_overlaps(table, path)
    return Labels(table, list(names), throughout)


def _file_bouts(path: Path, clocks: Mapping[str, Clock]) -> list[Bout]:
    if _boris.is_project(path):
        return _boris.project_bouts(path, clocks)
    table = read_lower(path, text=_boris.LIST_HEADINGS)
    if _boris.is_export(table):
        return _boris.export_bouts(table, path, clocks)
    return table_bouts(table, path, clocks)


def _folder_bouts(folder: Path, clocks: Mapping[str, Clock]) -> list[Bout]:
    bouts = []
    for name in list_files(folder, {*TABLE_SUFFIXES, ".boris", ".boris.gz"}):
        bouts += _file_bouts(folder / name, clocks)
    return bouts


def _one_spelling(labels: "Series", path: Table) -> "Series":
    """Give labels such as `Rear up`, `rear_up` and `rear up.` the commonest of their spellings."""
    usual: dict[str, str] = {}
    spelling = {}
    for label in labels.value_counts().index:
        key = " ".join(unicodedata.normalize("NFKC", label).replace("_", " ").rstrip(".").split())
        if len(key) > 1:  # single letters are keys of a keyboard, whose case tells them apart
            key = key.casefold()
        spelling[label] = usual.setdefault(key, label)
        if spelling[label] != label:
            warn(f"--labels: in {path}, {label!r} is taken for {spelling[label]!r}.")
    return labels.map(spelling)


def _within_recordings(table: "DataFrame", clocks: Mapping[str, Clock], path: Table) -> "DataFrame":
    """Cut the bouts to their recordings. Refuse them if they are on another clock."""
    backwards = table[table["end"] < table["start"]]
    if len(backwards):
        video, start, end, label, _ = backwards.iloc[0]
        raise InputError(
            f"--labels: in {path}, {label} of {video} starts at {start:g} s and ends before that, "
            f"at {end:g} s. If that column holds its length, head it `duration`."
        )
    lengths = table["video"].map({video: clock.seconds for video, clock in clocks.items()})
    for video, rows in table.groupby("video"):
        clock = clocks[video]
        times = rows[["start", "end"]].to_numpy()
        labelled = np.diff(times).sum()
        outside = labelled - np.diff(times.clip(-_SLACK, clock.seconds + _SLACK)).sum()
        facts = (
            f"--labels: the bouts of {video} in {path} run from {times.min():g} to {times.max():g} "
            f"s, but the recording ends after {clock.seconds:g} s at {clock.frame_rate:g} frames a "
            "second."
        )
        if outside > _MOST_OUTSIDE * labelled:
            raise InputError(
                f"{facts} If they are in another unit, head them `start_frame` and `end_frame`, or "
                "`start_ms` and `end_ms`. If not, check --frame-rate, or remove those past the end."
            )
        if outside > 1e-6:
            warn(f"{facts} What lies outside it is left out.")
    cut = table.assign(start=table["start"].clip(lower=0), end=table["end"].clip(upper=lengths))
    return cut[cut["end"] > cut["start"]]


def _gaps(rows: "DataFrame", seconds: float) -> NDArray[np.float64]:
    """The lengths of the spans of a recording that none of these rows covers."""
    rows = rows.sort_values("start")
    reached = np.r_[0, rows["end"].cummax()]
    return np.asarray((np.r_[rows["start"], seconds] - reached).clip(0))


def _covers(rows: "DataFrame", seconds: float) -> bool:
    """Whether these rows look like the scoring of a whole recording, and not like examples."""
    gaps = _gaps(rows, seconds) / seconds
    return bool(1 - gaps.sum() >= _LEAST_COVERED and gaps.max() <= _LONGEST_GAP)


def _warn_of_overlaps(table: "DataFrame", path: Table) -> None:
    overlap = 0.0
    example = ""
    for (video, _), rows in table.groupby(["video", "animal"], dropna=False):
        end = rows["end"].max()
        apart = sum(end - _gaps(own, end).sum() for _, own in rows.groupby("label"))
        shared = apart - (end - _gaps(rows, end).sum())
        example = video if shared > overlap else example
        overlap += shared
    if overlap > _NOTABLE_OVERLAP * (table["end"] - table["start"]).sum():
        warn(
            f"--labels: {path} gives an animal two labels at once for {overlap:.1f} s, such as in "
            f"{example}. An animal has one behaviour at a time, so the shorter bout counts there."
        )
