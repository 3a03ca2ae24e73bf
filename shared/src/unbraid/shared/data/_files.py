"""Finding the user's files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from unbraid.shared.errors import InputError, Limits, note, warn
from unbraid.shared.outputs import note_inputs, own_outputs

OUTPUT_MARKER = ".unbraid-output"
"""Marks a folder that a command wrote, so that its pictures are never taken for data."""

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_SYSTEM_FILES = frozenset({"thumbs.db", "desktop.ini", "dicomdir"})
# These describe the data, or are the annotations of a known layout.
_NOTES = re.compile(r"readme|licen[cs]e|(.*_)?instances(_.*)?\.json$", re.I)
_KINDS_SHOWN = 8


def existing(path: str | os.PathLike[str]) -> Path:
    """The path, which must exist."""
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{found} does not exist. Check the path.")
    note_inputs([found])
    return found


def check_annotations(path: Path, limits: Limits) -> None:
    """Refuse a file of annotations by its size."""
    size = path.stat().st_size / 1e6
    most = limits.max_annotation_mb
    if size > most:
        raise InputError(
            f"{path} is {size:,.1f} MB, over the limit of {most:,} MB. Split it or raise "
            "--max-annotation-mb."
        )


def natural_key(name: str | Path) -> list[tuple[str, int]]:
    """Sorts frame2 before frame10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(name))]


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Relative paths of the files with these suffixes in any case, at any depth, in natural order.

    Hidden files, system files and Unbraid's own outputs are passed over. Links are followed, each
    folder once. With `.dcm` come the DICOM files that have no suffix.
    """
    names = [name for name in _walk(folder) if _matches(folder, name, suffixes)]
    note_inputs(folder / name for name in names)
    return sorted(names, key=lambda name: (natural_key(name), name))


def announce_unread(folder: Path, suffixes: Collection[str]) -> None:
    """Warn of the files that `list_files` passes over, counted by their suffix."""
    others = (Path(name) for name in _walk(folder) if not _matches(folder, name, suffixes))
    counts = Counter(
        name.suffix.lower() or "with no suffix" for name in others if not _NOTES.match(name.name)
    )
    if counts:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(_KINDS_SHOWN))
        more = ", ..." if len(counts) > _KINDS_SHOWN else ""
        warn(f"{folder}: {counts.total()} file(s) of other kinds are not read: {kinds}{more}.")


def is_dicom(path: Path) -> bool:
    """Whether a file starts as DICOM does."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _matches(folder: Path, name: str, suffixes: Collection[str]) -> bool:
    if name.lower().endswith(tuple(suffixes)):
        return True
    has_no_suffix = not Path(name).suffix[1:2].isalpha()  # a UID's last number is none
    return ".dcm" in suffixes and has_no_suffix and is_dicom(folder / name)


def _walk(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error

    visited: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        is_inner_output = OUTPUT_MARKER in files and len(visited) > 0
        if real in visited or is_inner_output:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SYSTEM_FOLDERS)
        prefix = Path(parent).relative_to(folder).as_posix()
        prefix = "" if prefix == "." else f"{prefix}/"
        names = [name for name in files if name[0] != "." and name.lower() not in _SYSTEM_FILES]
        written = own_outputs(Path(parent))
        only_results = OUTPUT_MARKER in files or (not folders and written.issuperset(names))
        asked_for = only_results and not prefix  # such as a folder of retouched photos
        if written and not asked_for:
            note(f"{parent}: Unbraid's own outputs, such as {min(written)}, are not read as data.")
            names = [name for name in names if name not in written]
        yield from (prefix + name for name in names)
