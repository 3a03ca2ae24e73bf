"""A user's tables about their videos: subjects, groups, labels and signals."""

import os
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from unbraid.shared.data import read_table
from unbraid.shared.errors import InputError, warn

VIDEO = ("video", "file", "filename", "file_name", "path", "recording", "observation id")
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
    given = table.pop(needed(table, VIDEO, flag, path))
    known = {value: _named(str(value), names, flag) for value in given.dropna().unique()}
    table["video"] = given.map(known)
    if table["video"].isna().all():
        raise InputError(
            f"{flag}: {path} names videos such as {next(iter(given), None)}, and none is among "
            f"these, such as {names[0]}."
        )
    if lacking := [name for name in names if name not in known.values()]:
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


def _named(given: str, names: Sequence[str], flag: str) -> str | None:
    """The video that a cell means: by its path, the end of it, or its name without suffixes."""
    wanted = PurePosixPath(given.replace("\\", "/"))

    def ends_alike(name: str) -> bool:
        count = min(len(parts := PurePosixPath(name).parts), len(wanted.parts))
        return parts[-count:] == wanted.parts[-count:]

    def stem(path: PurePosixPath) -> str:  # DeepLabCut adds its model's name to the video's
        return path.stem.split("DLC")[0].removesuffix(".keypoints").removesuffix(".analysis")

    tests = (
        lambda name: name == str(wanted),
        ends_alike,
        lambda name: stem(PurePosixPath(name)) in {wanted.name, stem(wanted)},
        lambda name: PurePosixPath(name).name.startswith((f"{wanted.name}.", f"{wanted.stem}.")),
    )
    for test in tests:
        if len(found := [name for name in names if test(name)]) > 1:
            raise InputError(f"{flag}: {given} could be {found[0]} or {found[1]}. Give its path.")
        if found:
            return found[0]
    return None
