"""Saying how a command differs from the run that it would resume."""

import csv
import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from unbraid.shared.config import TrainConfig, flag
from unbraid.shared.data import read_rows, write_table

INPUTS = "inputs.csv"

_NAMES_SHOWN = 3


def changed_settings(before: TrainConfig, now: TrainConfig) -> list[str]:
    """Each flag that may not change and has, with both values."""
    return [
        f"{flag(name)} {getattr(before, name)} (now {value})"
        for name, value in dataclasses.asdict(now).items()
        if name not in now.FREE_ON_RESUME and value != getattr(before, name)
    ]


def write_inputs(folder: Path, inputs: Mapping[str, str]) -> None:
    """Keep the name and hash of each input."""
    write_table(folder / INPUTS, ("name", "hash"), inputs.items(), quiet=True)


def changed_inputs(folder: Path, now: Mapping[str, str]) -> str:
    """Which inputs are new, gone or altered since `write_inputs`."""
    before: dict[str, str] = {}
    with suppress(OSError, KeyError, csv.Error):
        before = {row["name"]: row["hash"] for row in read_rows(folder / INPUTS)}
    if not before or not now:
        return "its content differs"
    kinds = {
        "new": [name for name in now if name not in before],
        "gone": [name for name in before if name not in now],
        "changed": [name for name, digest in now.items() if before.get(name, digest) != digest],
    }
    found = []
    for kind, names in kinds.items():
        shown = names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], "..."]
        found += [f"{len(names)} {kind} ({', '.join(shown)})"] if names else []
    return ", ".join(found) or "the same inputs come in another order, or are split otherwise"
