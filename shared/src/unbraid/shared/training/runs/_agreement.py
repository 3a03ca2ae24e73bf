"""Making sure that processes which train together have one run before them."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from unbraid.shared.cache import cache_folder
from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import InputError
from unbraid.shared.processes import distributed_map, on_main
from unbraid.shared.training._devices import pick_device, pick_precision

_NFS_SECONDS = 65


def check_agreement(path: Path, config: TrainConfig, fingerprint: str) -> None:
    """Refuse processes that were given other work than the main one, or cannot see its files."""
    device = pick_device(config.device)
    work = path, config, fingerprint
    arithmetic = f"{pick_precision(config.precision, device)} on {device.type}"
    with ExitStack() as held:

        @on_main
        def leave_token() -> tuple[str, object, str]:
            token = tempfile.NamedTemporaryFile(dir=cache_folder(), prefix=".")  # noqa: SIM115
            return held.enter_context(token).name, work, arithmetic

        def check(_: object) -> list[None]:
            if work != main_work:
                raise InputError("The processes were given different runs, settings or data.")
            if arithmetic != main_arithmetic:
                raise InputError(
                    f"One process would train in {main_arithmetic} and another in {arithmetic}. "
                    "Give a --device and a --precision that every machine has."
                )
            if not (_appears(path / "config.json") and _appears(Path(token))):
                raise InputError(
                    "Not every machine sees the run and the cache. Put --out and UNBRAID_CACHE on "
                    "a file system that they share."
                )
            return []

        token, main_work, main_arithmetic = leave_token()
        distributed_map(check, ())


def _appears(file: Path) -> bool:
    """Whether a file that another machine has made can be seen. NFS is slow to forget its lack."""
    deadline = time.monotonic() + _NFS_SECONDS
    while not file.exists() and time.monotonic() < deadline:
        time.sleep(1)
    return file.exists()
