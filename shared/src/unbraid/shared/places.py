"""Speaking of files in what gets shared, without giving away where they are on this machine."""

import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PureWindowsPath

from unbraid.shared.cache import cache_folder, cache_root
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import noted_inputs
from unbraid.shared.storage import atomic, inside

_REFERENCE_PREFIX = "local:"

_places: set[str] = set()


def note_places(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Record paths that a command may speak of, beside its inputs, for `private_folders`.

    Args:
        paths: As they were typed or stored, perhaps on another system. Text that is neither an
            absolute path nor one that climbs with `..` gives nothing away, and has no effect.
    """
    _places.update(os.fspath(path) for path in paths)


def private_folders() -> list[str]:
    """The folders above every input, every noted place and the cache, the longest first."""
    inputs = {os.path.join(os.path.dirname(path), "_") for path in noted_inputs()}  # noqa: PTH118, PTH120
    here = Path.cwd()
    places = {*inputs, *_places, str(cache_root())}
    folders = {folder for place in places for folder in _folders_above(place, here)}
    return sorted(folders, key=len, reverse=True)


@functools.cache
def _folders_above(place: str, here: Path) -> list[str]:
    folders = []
    for path in _spellings(place, here):
        separator = "\\" if isinstance(path, PureWindowsPath) else "/"
        folders += [f"{parent}{separator}" for parent in path.parents if parent.name]
    return folders


def _spellings(place: str, here: Path) -> list[PurePath]:
    """The forms in which a message may show a path, as far as they give a folder away."""
    if PureWindowsPath(place).drive:
        return [PureWindowsPath(place)]
    paths = [Path(place)]
    with suppress(OSError, RuntimeError, ValueError):  # a setting's text may be no path at all
        absolute = here / Path(place).expanduser()
        paths += [absolute, absolute.resolve()]
    return [path for path in paths if path.is_absolute() or path.parts[:1] == ("..",)]


def hide_folders(text: str, folders: Sequence[str] | None = None) -> str:
    """`text` without these `folders`, which by default are the `private_folders`."""
    if "/" not in text and "\\" not in text:
        return text
    for folder in private_folders() if folders is None else folders:
        text, *pieces = text.split(folder)
        for piece in pieces:
            inside_a_longer_path = text[-1:].isalnum()
            text += folder + piece if inside_a_longer_path else piece
    return text


def relative_path(path: Path, beside: Path) -> str | None:
    """The way from the folder `beside` to `path`, unless it spells out a whole path or a home."""
    path = path.resolve()
    beside = beside.resolve()
    with suppress(ValueError):  # on another drive
        common = Path(os.path.commonpath([path, beside]))
        if common.parent != common and common not in Path.home().resolve().parents:
            return Path(os.path.relpath(path, beside)).as_posix()
    return None


def references(path: Path, beside: Path) -> list[str]:
    """How a file in the folder `beside` can point to `path`. `locations` reads them.

    One is any `relative_path`. The other is a key that only this user's cache can look up, which
    still holds when the file has been moved.

    Returns:
        One or both, the relative one first.
    """
    whole = os.fsencode(path.resolve())
    key = hashlib.sha256(whole).hexdigest()[:16]
    with suppress(OSError, InputError), atomic(cache_folder(".places") / key) as scratch:
        scratch.write_bytes(whole)
    return [*filter(None, [relative_path(path, beside)]), _REFERENCE_PREFIX + key]


def locations(given: Iterable[str], beside: Path) -> list[Path]:
    """The places that references stand for, as far as they exist."""
    found = []
    for reference in given:
        with suppress(OSError, InputError):
            if reference.startswith(_REFERENCE_PREFIX):
                entry = inside(cache_folder(".places"), reference.removeprefix(_REFERENCE_PREFIX))
                reference = os.fsdecode(entry.read_bytes())
            found.append((beside / reference).resolve(strict=True))
    return found
