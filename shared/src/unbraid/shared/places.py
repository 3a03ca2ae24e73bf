"""Speaking of files in what gets shared, without giving away where they are on this machine."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from unbraid.shared.cache import cache_folder
from unbraid.shared.errors import InputError
from unbraid.shared.storage import atomic

_ROOT = re.compile(r"(?<![\w.:/\\~)\]%*-])(?:[A-Za-z]:[/\\]|\\\\|(?:\.\./)+|/)(?=[^\s/])")
_FOLDER = re.compile(r"[^/\\\n]+[/\\]")
_REFERENCE = re.compile(r"local:([0-9a-f]{16})")


def hide_folders(text: str) -> str:
    """`text` with each absolute or climbing path cut down to its last name."""
    kept, position = "", 0
    while root := _ROOT.search(text, position):
        end = root.end()
        # A name with a space in it may as well be the rest of the sentence, so the disk decides.
        while (folder := _FOLDER.match(text, end)) and (
            " " not in folder[0] or os.path.isdir(text[root.start() : folder.end()])  # noqa: PTH112
        ):
            end = folder.end()
        kept += text[position : end if end == root.end() else root.start()]
        position = end
    return kept + text[position:]


def relative_path(path: Path, beside: Path) -> str | None:
    """The way from the folder `beside` to `path`, unless it spells out a whole path or a home."""
    path, beside = path.resolve(), beside.resolve()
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
    return [*filter(None, [relative_path(path, beside)]), f"local:{key}"]


def locations(given: Iterable[str], beside: Path) -> list[Path]:
    """The places that references stand for, as far as they exist."""
    found = []
    for reference in given:
        with suppress(OSError, InputError):
            if key := _REFERENCE.fullmatch(reference):
                reference = os.fsdecode((cache_folder(".places") / key[1]).read_bytes())
            found.append((beside / reference).resolve(strict=True))
    return found
