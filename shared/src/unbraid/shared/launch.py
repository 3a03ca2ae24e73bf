"""What a launcher, such as `accelerate launch`, has told this process. It imports nothing heavy."""

import os


def _first(names: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), default)


def launched_count() -> int:
    """How many processes were started together."""
    return _first(("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"), 1)


def launched_rank() -> int:
    """This one's number among them. The main process is 0."""
    names = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")
    return _first(names, 0) if launched_count() > 1 else 0


def launched_for_cpu() -> bool:
    """Whether `accelerate launch` was given `--cpu`."""
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in {"1", "true"}
