"""Writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unbraid.shared.errors import InputError

__all__ = [
    "atomic",
    "check_not_source",
    "check_output_file",
    "file_stamp",
    "make_folder",
]


def make_folder(folder: Path, cure: str = "Choose another place.") -> Path:
    """Create `folder` if need be, and make sure that it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {folder}: {error.strerror}. {cure}") from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"The folder {folder} is read-only. {cure}")
    return folder


def check_output_file(path: Path, suffixes: Sequence[str]) -> None:
    """Refuse an `--out` that could not be written, before the work that fills it."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        kinds = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise InputError(f"--out: {path} must be a file that ends in {kinds}.")
    make_folder(path.parent)


def check_not_source(path: Path, *sources: object) -> None:
    """Refuse an `--out` that would replace one of the files that it is made from."""
    files = [Path(s).expanduser() for s in sources if isinstance(s, str | os.PathLike)]
    if path.exists() and any(file.exists() and path.samefile(file) for file in files):
        raise InputError(f"--out: {path} is the input itself. Choose another name.")


def file_stamp(path: Path) -> str:
    """Text that changes when the file does, for files too large to hash on every use."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has ended without error.

    `durable` also flushes it to the disk first, so that it survives a power cut.
    """
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
