"""Experiments that are a table of runs: some rows, each trained from several seeds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from unbraid.shared.config import TrainConfig, flag
from unbraid.shared.errors import InputError
from unbraid.shared.progress import log
from unbraid.shared.storage import inside

T = TypeVar("T")


def check_seeds(
    base: TrainConfig, seeds: Sequence[int], settings: Mapping[str, Any], varied: Iterable[str] = ()
) -> None:
    """Refuse, before any run starts, bad `seeds`, or `settings` that the experiment varies."""
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("--seeds needs one or more seeds, each once.")
    for name in ("seed", *varied):
        if name in settings:
            cure = "Use --seeds." if name == "seed" else "Leave it out."
            raise InputError(f"{flag(name)} differs between the runs of this experiment. {cure}")
    for seed in seeds:
        base.replace(**settings, seed=seed)


def run_seeds(folder: Path, seeds: Sequence[int], run: Callable[[int, Path], T]) -> list[T]:
    """`run(seed, its folder)` for each seed."""
    done = []
    for seed in seeds:
        log.info(f"{folder.name}, seed {seed}")
        done.append(run(seed, inside(folder, f"seed-{seed}")))
    return done


def run_rows(
    folder: Path, rows: Iterable[str], seeds: Sequence[int], run: Callable[[str, int, Path], T]
) -> dict[str, list[T]]:
    """`run(row, seed, its folder)` for each row and seed."""
    return {
        row: run_seeds(inside(folder, re.sub(r"\W+", "-", row.lower())), seeds, partial(run, row))
        for row in rows
    }
