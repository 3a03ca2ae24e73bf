"""A user's tables about their videos: subjects, groups, labels and signals."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from unbraid.shared.data import match_names, read_table
from unbraid.shared.errors import InputError, warn

_OF_BORIS = ("media file name", "media file path", "media file", "observation id")
VIDEO = ("video", "file", "filename", "file_name", "path", "recording", *_OF_BORIS)
SUBJECT = ("subject", "subject_id", "person", "participant", "individual", "mouse", "animal_id")
ANIMAL = ("animal", "track")


def read_about(path: str | os.PathLike[str], flag: str, videos: Iterable[str]) -> Any:
    """The rows that are about `videos`, under headings in lower case. `video` has their names."""
    headings = (*VIDEO, *SUBJECT)
    table = read_table(path, text=[f(h) for h in headings for f in (str, str.title, str.upper)])
    return about(table, path, flag, videos)


def about(table: Any, path: object, flag: str, videos: Iterable[str]) -> Any:
    """The same, of a table that has been read."""
    names = list(dict.fromkeys(videos))
    table.columns = [heading.lower() for heading in table.columns]
    if column(table, VIDEO) is None and len(names) == 1:
        return table.assign(video=names[0])
    if {"media file name", "observation id"} <= {*table}:  # a live one of BORIS has no file
        files = table["media file name"]
        table["media file name"] = files.mask(files == "NA").fillna(table["observation id"])
    given = table.pop(needed(table, VIDEO, flag, path)).dropna().astype(str)
    matches = match_names(given, names)
    for value, some in ((value, some) for value, some in matches.items() if len(some) > 1):
        raise InputError(f"{flag}: {value} could be {some[0]} or {some[1]}. Give its path.")
    known = {value: found for value, (found,) in matches.items()}
    table["video"] = given.map(known)
    if table["video"].isna().all():
        raise InputError(
            f"{flag}: {path} names videos such as {next(iter(given), None)}, and none is among "
            f"these, such as {names[0]}."
        )
    if (lacking := [name for name in names if name not in known.values()]) and flag != "--labels":
        warn(f"{flag}: {path} has no row for {len(lacking)} video(s), such as {lacking[0]}.")
    return table.dropna(subset="video")


def column(table: Any, headings: Sequence[str]) -> str | None:
    """The first of `headings` that the table has."""
    return next((heading for heading in headings if heading in table.columns), None)


def needed(table: Any, headings: Sequence[str], flag: str, path: object) -> str:
    """The same, or a refusal."""
    if (found := column(table, headings)) is None:
        raise InputError(
            f"{flag}: {path} needs a column `{headings[0]}`; it has {[*table.columns]}."
        )
    return found


def read_subjects(path: str | os.PathLike[str], videos: Iterable[str]) -> dict[str, str]:
    """Each video's subject. One that is not listed is a subject of its own."""
    names = list(videos)
    table = read_about(path, "--subjects", names)
    others = [heading for heading in table.columns if heading != "video"]
    heading = others[0] if len(others) == 1 else needed(table, SUBJECT + ANIMAL, "--subjects", path)
    subjects = table.dropna(subset=heading).groupby("video")[heading].unique()
    if shared := [video for video, found in subjects.items() if len(found) > 1]:
        raise InputError(f"--subjects: {path} gives {shared[0]} more than one subject.")
    return {name: str(subjects[name][0]) if name in subjects else name for name in names}


def is_animal(cells: Any, number: int, name: str) -> Any:
    """Which cells of a column mean an animal: by its file's name for it, or else by its number."""
    text = cells.astype(str).str.removesuffix(".0")
    if (named := text.isin(match_names(text.dropna(), [name]))).any() or name.isdigit():
        return named
    return text.str.removeprefix("animal ") == str(number)


def is_anyone(cells: Any) -> Any:
    """Which name no animal, and so are about all."""
    return cells.isna() | cells.isin(["", "No focal subject"])
