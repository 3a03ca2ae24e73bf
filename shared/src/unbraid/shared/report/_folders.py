"""Replacing the results in a folder, whole or not at all, and never what is not ours."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.shared.errors import InputError

_MANIFEST, _STAGE, _LOCK = ".unbraid-files.json", ".unbraid-partial", ".unbraid-lock"


@contextmanager
def replacing(folder: Path, former: Callable[[], Iterable[str]] = tuple) -> Iterator[Path]:
    """Yield an empty folder whose files replace the last results in `folder`, when the block ends.

    Args:
        folder: It is locked meanwhile.
        former: Lists the last results, in a folder that has no list of them.
    """
    stage = folder / _STAGE
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"--out: another command is writing to {folder}. Wait for it.") from None
    with lock:
        shutil.rmtree(stage, ignore_errors=True)  # of a command that was killed
        stage.mkdir()
        try:
            yield stage
            listed = folder / _MANIFEST
            _swap(stage, folder, json.loads(listed.read_text()) if listed.exists() else former())
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _swap(stage: Path, folder: Path, before: Iterable[str]) -> None:
    new = sorted(file.relative_to(stage).as_posix() for file in stage.rglob("*") if file.is_file())
    stale = {name for name in before if ".." not in Path(name).parts and name[0] != "/"} - {*new}
    (folder / _MANIFEST).write_text(json.dumps([*new, *stale]))
    for name in stale:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # it is not empty
                (folder / parent).rmdir()
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).replace(folder / name)
    (folder / _MANIFEST).write_text(json.dumps(new))
