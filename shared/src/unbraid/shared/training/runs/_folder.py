"""Whether a folder is free for a run, and keeping it to one command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.shared.data import OUTPUT_MARKER
from unbraid.shared.errors import InputError


def what_is_kept(path: Path) -> str:
    """What to tell a user whose run could not be written."""
    newest = max(path.glob("checkpoints/step-*.safetensors"), default=None)
    kept = f"The last checkpoint, {newest}, is intact" if newest else "Nothing was saved"
    return f"{kept}. If the disk is full, free some space and run the same command again."


def occupied(path: Path) -> bool:
    """Whether `path` is a folder that holds more than hidden files."""
    if path.exists() and not path.is_dir():
        raise InputError(f"--out: {path} is a file. Give a folder.")
    return path.exists() and any(not child.name.startswith(".") for child in path.iterdir())


def only_checked(path: Path) -> bool:
    """Whether all that a folder holds is the page of `check`."""
    marker = path / OUTPUT_MARKER
    names = [child.name for child in path.glob("[!.]*")]
    return names == ["report.html"] and marker.is_file() and marker.read_text() == "check"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands out of a run, and clear what a killed one was writing."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{folder} is in use by another command. Wait for it to end.") from error
    try:
        for place in (folder, folder / "checkpoints"):
            for scratch in (*place.glob(".*.partial*"), *place.glob(".tmp??????")):
                scratch.unlink()
        yield
    finally:
        lock.release()
