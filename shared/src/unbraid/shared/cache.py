"""Where the cache is, and keeping it within its limit."""

import atexit
import functools
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import platformdirs

from unbraid.shared.errors import CacheError, InputError
from unbraid.shared.storage import make_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock

KINDS = {
    "features": "features, latents and resized images",
    "frames": "decoded video",
    "tracks": "followed subjects",
    "coco": "indexes of COCO files",
    "arrays": "unpacked .npz arrays",
    "stills": "frames taken as photos",
    "progress": "photos of an unfinished find or segment",
    "coda": "the miniature pipeline",
    "kernels": "the ops, compiled for the CPU",
}
"""The cache's folders. Nothing else in it is ever deleted."""

_USUAL_GB = 100.0
_NEGLIGIBLE = 0.01  # a need under this share of the room is not worth a walk through the cache
_KEPT = "coda"  # it is small, and takes minutes to make again


class Entry(NamedTuple):
    """One file, with the time at which it was last used."""

    used: float
    size: int
    path: Path


def cache_root() -> Path:
    """Where the cache is, whether or not it exists yet.

    `UNBRAID_CACHE` may hold files of the user's, or serve several users. So the cache is a folder
    of its own in there, and nothing outside that is ever touched.

    Returns:
        The folder.
    """
    if chosen := os.environ.get("UNBRAID_CACHE"):
        user = os.getuid() if hasattr(os, "getuid") else os.getlogin()
        return Path(chosen).expanduser() / f"unbraid-cache-{user}"
    return Path(platformdirs.user_cache_dir("unbraid"))


def cache_folder(*parts: str) -> Path:
    """Make a folder of the cache, which only its user can read, and return it."""
    root = cache_root()
    cure = "Point UNBRAID_CACHE elsewhere."
    try:
        if make_folder(root, cure).stat().st_mode & 0o077:
            root.chmod(0o700)  # which fails if it is someone else's
        return make_folder(root.joinpath(*parts), cure)
    except InputError as error:
        raise CacheError(str(error)) from error
    except OSError as error:
        raise CacheError(f"Cannot make the cache {root} private: {error}. {cure}") from error


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """Within the block, a failing disk is reported as that of the cache in `folder`."""
    try:
        root = cache_folder()
        lease(root)
        if not (root / ".grown").exists():  # so that it is trimmed when the command ends
            (root / ".grown").touch()
        yield
    except OSError as error:
        raise CacheError(
            f"Cannot write to the cache in {folder}: {error}. "
            "Free some space, or point UNBRAID_CACHE elsewhere."
        ) from error


@contextmanager
def building(entry: Path) -> Iterator[None]:
    """Keep other processes from a cache's `entry` during the block, so that it is built once."""
    from filelock import FileLock  # it imports asyncio, which `--help` should not wait for

    with writing_cache(entry.parent), FileLock(entry.with_suffix(".lock")):
        yield


def limit() -> float:
    """In bytes: `UNBRAID_CACHE_GB`, or else what `set_limit` kept, or else 100 GB."""
    kept = cache_folder() / ".limit"
    text = os.environ.get("UNBRAID_CACHE_GB")
    if not text and kept.exists():
        text = kept.read_text()
    try:
        return float(text or _USUAL_GB) * 1e9
    except ValueError:
        raise CacheError(f"UNBRAID_CACHE_GB, or {kept}, should be a number, not {text}.") from None


def set_limit(gigabytes: float) -> None:
    """Keep a limit for this cache, and apply it."""
    if not gigabytes > 0:
        raise InputError(f"--limit cannot be {gigabytes}: it should be greater than 0.")
    (cache_folder() / ".limit").write_text(str(gigabytes))
    trim(limit())


def entries(kind: str) -> Iterator[Entry]:
    """The files of one of `KINDS`."""
    folder = cache_folder() / kind
    if folder.is_symlink():  # what it points to is not ours to count or delete
        return
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            with suppress(OSError):  # another command has dropped it
                status = path.stat()
                yield Entry(status.st_mtime, status.st_size, path)


def touch(*paths: Path) -> None:
    """Mark entries as used just now. Nothing that a running command has used is dropped."""
    lease(cache_folder())
    for path in paths:
        with suppress(OSError):  # it may not be there yet
            os.utime(path)


@functools.cache
def lease(root: Path) -> "BaseFileLock | None":
    """Say, for as long as this process lives, since when it has been using the cache."""
    from filelock import FileLock

    with suppress(OSError):
        (root / ".users").mkdir(exist_ok=True)
        # The file system's clock is coarser than this one.
        name = f"{int(time.time()) - 1}-{uuid.uuid4().hex}.lock"
        lock = FileLock(root / ".users" / name, thread_local=False)
        lock.acquire()
        atexit.register(_leave, lock, root, os.getpid())
        return lock
    return None


def _leave(lock: "BaseFileLock", root: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError, InputError):
            lock.release()
            Path(lock.lock_file).unlink(missing_ok=True)
            if (root / ".grown").exists() and root == cache_folder():
                trim(limit())


def _in_use_since() -> float:
    """When the oldest running command began to use the cache."""
    from filelock import FileLock, Timeout

    starts = [time.time()]
    for file in cache_folder().glob(".users/*.lock"):
        try:
            with FileLock(file, timeout=0):
                file.unlink(missing_ok=True)
        except Timeout:
            starts.append(float(file.name.partition("-")[0]))
        except OSError:
            continue
    return min(starts)


def trim(most: float) -> int:
    """Drop the least recently used entries until `most` bytes are left. Returns how many are."""
    (cache_folder() / ".grown").unlink(missing_ok=True)
    found = sorted(entry for kind in KINDS if kind != _KEPT for entry in entries(kind))
    total = sum(entry.size for entry in found)
    since = _in_use_since()
    for entry in found:
        if total <= most or entry.used >= since:
            break
        with suppress(OSError):
            entry.path.unlink()
            total -= entry.size
    return total


def clear() -> int:
    """Drop all that no running command is using. Returns the bytes that are left."""
    left = trim(0)
    if not left and not any(cache_folder().glob(".users/*.lock")):
        for kind in KINDS:
            shutil.rmtree(cache_folder() / kind, ignore_errors=True)
    return left


def make_room(whole: float, missing: float, cure: str) -> None:
    """Drop old entries for the `missing` bytes of a `whole`, or refuse what cannot fit."""
    root = cache_folder()
    most = limit()
    if whole > most:
        raise CacheError(
            f"This data's cache would take {whole / 1e9:.3g} GB, and the limit is "
            f"{most / 1e9:g} GB. {cure}, or raise the limit with `cache --limit GB`."
        )
    free = shutil.disk_usage(root).free
    if missing <= _NEGLIGIBLE * min(most, free):
        return
    held = sum(entry.size for kind in KINDS for entry in entries(kind))
    if missing < free + held:
        trim(min(most, free + held) - missing)
    free = shutil.disk_usage(root).free
    if missing > free:
        raise CacheError(
            f"This data's cache needs {missing / 1e9:.3g} GB in {root}, where {free / 1e9:.3g} "
            f"GB are free. {cure}, or point UNBRAID_CACHE elsewhere."
        )
