"""Writing a file whole or not at all, and staying inside a folder."""

import errno
import hashlib
import os
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unbraid.shared.errors import InputError


def make_folder(folder: Path, cure: str = "Choose another place.") -> Path:
    """Create `folder` if need be, and make sure that it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {folder}: {error.strerror}. {cure}") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"The folder {folder} is read-only. {cure}")
    return folder


def inside(folder: Path, name: str | Path) -> Path:
    """`folder / name`, unless a link or a `..` takes it out of the folder."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise InputError(
            f"{path} leads out of {folder}, through a link or by its name, and is not followed. "
            "Remove the link, or put a copy of its target in its place."
        )
    return path


def refuse_links(folder: Path) -> None:
    """Refuse a folder that holds a link to anything outside it."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                inside(folder, path.relative_to(folder))
        # That tracker links to its own logs, and nothing of ours opens its folder.
        folders[:] = [name for name in folders if Path(parent, name) != folder / "wandb"]


def file_stamp(path: Path) -> str:
    """Text that changes when the file does, for files too large to hash on every use."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*values: object) -> str:
    """The SHA-256 of plain values, such as lists of numbers and text."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


class _Terminated(BaseException):
    pass


def _terminate(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a launcher sends a second one
    raise _Terminated


@contextmanager
def scratch_for(scratch: Path, path: Path) -> Iterator[None]:
    """For a block that fills `scratch` in place of `path`, and tidies it away on any exception.

    SIGTERM unwinds the block before it ends the process, and a failing disk is blamed on `path`.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handles = is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if handles:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except OSError as error:
        failed = Path(error.filename or scratch)
        if not failed.is_relative_to(scratch):
            raise
        meant = path / failed.relative_to(scratch)
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(meant)) from error
    finally:
        if handles:
            was_terminated = signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN
            if was_terminated:
                signal.raise_signal(signal.SIGTERM)


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has ended without error.

    `durable` also flushes it to the disk first, so that it survives a power cut.
    """
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    with scratch_for(scratch, path):
        try:
            yield scratch
            if durable:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
