"""Making sure that processes which train together have one run before them."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main, spread
from unbraid.shared.storage import cache_folder

_NFS_SECONDS = 65


def check_agreement(path: Path, fingerprint: str, *, same_run: bool) -> None:
    """Refuse processes that were given other work than the main one, or cannot see its files."""
    with ExitStack() as held:

        @on_main
        def leave_token() -> tuple[str, str]:
            token = tempfile.NamedTemporaryFile(dir=cache_folder(), prefix=".")  # noqa: SIM115
            return held.enter_context(token).name, fingerprint

        def check(_: object) -> list[None]:
            if not same_run or fingerprint != mains:
                raise InputError("The processes were given different runs, settings or data.")
            if not (_appears(path / "config.json") and _appears(Path(token))):
                raise InputError(
                    "Not every machine sees the run and the cache. Put --out and UNBRAID_CACHE on "
                    "a file system that they share."
                )
            return []

        token, mains = leave_token()
        spread(check, ())


def _appears(file: Path) -> bool:
    """Whether a file that another machine has made can be seen. NFS is slow to forget its lack."""
    deadline = time.monotonic() + _NFS_SECONDS
    while not file.exists() and time.monotonic() < deadline:
        time.sleep(1)
    return file.exists()
