"""Finding the user's files."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from unbraid.shared.errors import InputError, Limits

OUTPUT_MARKER = ".unbraid-output"
"""Marks a folder that a command wrote, so that its pictures are never taken for data."""

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def existing(path: str | os.PathLike[str]) -> Path:
    """The path, which must exist."""
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{found} does not exist. Check the path.")
    return found


def check_annotations(path: Path, limits: Limits) -> None:
    """Refuse a file of annotations by its size."""
    if (size := path.stat().st_size / 1e6) > (most := limits.max_annotation_mb):
        raise InputError(
            f"{path} is {size:,.1f} MB, over the limit of {most:,} MB. Split it or raise "
            "--max-annotation-mb."
        )


def natural_key(name: str | Path) -> list[tuple[str, int]]:
    """Sorts frame2 before frame10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(name))]


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Relative paths of the files with these suffixes in any case, at any depth, in natural order.

    Hidden and system files are passed over. Links are followed, each folder once.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error

    names: list[str] = []
    visited: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or (OUTPUT_MARKER in files and visited):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SYSTEM_FOLDERS)
        prefix = Path(parent).relative_to(folder)
        names += [
            (prefix / file).as_posix()
            for file in files
            if file[0] != "." and file.lower().endswith(tuple(suffixes))
        ]
    return sorted(names, key=lambda name: (natural_key(name), name))
