"""A user's tables about their videos: subjects, groups, names and signals."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from unbraid.shared.data import match_names, read_table
from unbraid.shared.errors import InputError, warn

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Table = str | os.PathLike[str]

# The headings that each kind of column may have, the usual one first.
VIDEO = (
    *("video", "video_name", "video_file", "video_path", "video_id"),
    *("file", "file_name", "file_path", "path", "recording", "recording_name", "recording_id"),
    *("media file name", "media file path", "media file", "observation id"),  # of BORIS
)
SUBJECT = ("subject", "subject_id", "person", "participant", "individual", "mouse", "animal_id")
ANIMAL = ("animal", "track")
LABEL = (
    *("label", "behaviour", "behavior", "class", "action", "annotation"),
    *("labels", "behaviour_name", "behavior_name", "label_name", "classifier", "activity"),
)
TIME = ("seconds", "time", "t")


def read_lower(path: Table, text: Iterable[str] = ()) -> "DataFrame":
    """Read a table with its headings in lower case. Videos, subjects and `text` stay text."""
    headings = (*VIDEO, *SUBJECT, "filename")
    spellings = [spell(name) for name in headings for spell in (str, str.title, str.upper)]
    return read_table(path, text=[*spellings, *text]).rename(columns=str.lower)


def read_about(path: Table, flag: str, videos: Iterable[str]) -> "DataFrame":
    """Read the rows of a table that are about `videos`.

    Args:
        path: The table.
        flag: The flag that gave it, for messages.
        videos: The names of the recordings.

    Returns:
        Those rows, under headings in lower case. The column `video` has the recordings' own names.
    """
    names = list(dict.fromkeys(videos))
    table = read_lower(path)
    if column(table, VIDEO) is None and len(names) == 1:
        return table.assign(video=names[0])
    given = table.pop(needed(table, VIDEO, flag, path))
    table["video"] = match_videos(given, names, flag, path)
    listed = set(table["video"])
    if lacking := [name for name in names if name not in listed]:
        warn(f"{flag}: {path} has no row for {len(lacking)} video(s), such as {lacking[0]}.")
    return table.dropna(subset="video")


def match_videos(given: "Series", names: Sequence[str], flag: str, path: Table) -> "Series":
    """The recording among `names` that each cell means, or NaN. Some cell must mean one."""
    cells = given.dropna().astype(str)
    matches = match_names(cells, names)
    for cell, found in matches.items():
        if len(found) > 1:
            raise InputError(f"{flag}: {cell} could be {found[0]} or {found[1]}. Give its path.")
    if not matches:
        raise InputError(
            f"{flag}: {path} names videos such as {next(iter(cells), None)}, and none is among "
            f"these, such as {names[0]}."
        )
    return cells.map({cell: found[0] for cell, found in matches.items()}).reindex(given.index)


def plain_heading(heading: str) -> str:
    """In lower case, and with only its letters and digits."""
    return re.sub(r"[\W_]", "", heading.lower())


def column(table: "DataFrame", headings: Sequence[str]) -> str | None:
    """The table's column for the first of `headings` that it has, whatever parts its words."""
    own = {plain_heading(heading): heading for heading in reversed(table.columns)}
    return next((own[key] for key in map(plain_heading, headings) if key in own), None)


def needed(table: "DataFrame", headings: Sequence[str], flag: str, path: Table) -> str:
    """The same, or a refusal."""
    found = column(table, headings)
    if found is None:
        raise InputError(
            f"{flag}: {path} needs a column `{headings[0]}`; it has {[*table.columns]}."
        )
    return found


def check_seconds(table: "DataFrame", headings: Sequence[str], flag: str, path: Table) -> None:
    """Refuse times that are not numbers."""
    for heading in headings:
        if table[heading].dtype.kind not in "iuf":
            raise InputError(
                f"{flag}: the column {heading} of {path} must hold seconds, as numbers."
            )


def as_text(cells: "Series") -> "Series":
    """Cells as text, with NaN kept. A whole number has no `.0`."""
    text = cells.astype(str).str.strip()
    if cells.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return text.where(cells.notna())


def read_subjects(path: Table, videos: Iterable[str]) -> dict[str, str]:
    """Read each video's subject. One that is not listed is a subject of its own."""
    names = list(videos)
    table = read_about(path, "--subjects", names)
    others = [heading for heading in table.columns if heading != "video"]
    heading = others[0] if len(others) == 1 else needed(table, SUBJECT + ANIMAL, "--subjects", path)
    subjects = table.dropna(subset=heading).groupby("video")[heading].unique()
    if shared := [video for video, found in subjects.items() if len(found) > 1]:
        raise InputError(f"--subjects: {path} gives {shared[0]} more than one subject.")
    return {name: str(subjects[name][0]) if name in subjects else name for name in names}


def read_names(path: Table, known: Sequence[str]) -> list[str]:
    """Read the name of each field from a table of `field` and `name`. Others stay as `known`."""
    table = read_lower(path)
    name_heading = needed(table, ("name", *LABEL), "--names", path)
    field_heading = needed(table, ("field",), "--names", path)
    table = table.dropna(subset=name_heading)
    numbers = {key: number for number, name in enumerate(known) for key in (name, str(number))}
    names = list(known)
    given = set()
    fields = as_text(table[field_heading])
    for field, name in zip(fields, as_text(table[name_heading]), strict=True):
        if field not in numbers or numbers[field] in given:
            raise InputError(
                f"--names: {path} has the field {field}. Give each of 0 to {len(known) - 1} once."
            )
        given.add(numbers[field])
        names[numbers[field]] = name
    return names


def is_animal(cells: "Series", number: int, name: str) -> "Series":
    """Which cells of a column mean an animal: by its file's name for it, or else by its number."""
    text = cells.astype(str).str.removesuffix(".0")
    named = text.isin(match_names(text.dropna(), [name]))
    if named.any() or name.isdigit():
        return named
    return text.str.removeprefix("animal ") == str(number)


def is_anyone(cells: "Series") -> "Series":
    """Which cells name no animal, and so are about all."""
    return cells.isna() | cells.isin(["", "No focal subject"])
