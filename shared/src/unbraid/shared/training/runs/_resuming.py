"""Saying how a command differs from the run that it would resume."""

import csv
import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unbraid.shared.config import TrainConfig, flag
from unbraid.shared.storage import atomic

_FILE, _NAMES_SHOWN = "inputs.csv", 3
_TEXT: dict[str, Any] = {"newline": "", "encoding": "utf-8", "errors": "surrogateescape"}


def changed_settings(before: TrainConfig, now: TrainConfig) -> list[str]:
    """Each flag that may not change and has, with both values."""
    return [
        f"{flag(name)} {getattr(before, name)} (now {value})"
        for name, value in dataclasses.asdict(now).items()
        if name not in now.FREE_ON_RESUME and value != getattr(before, name)
    ]


def write_inputs(folder: Path, inputs: Mapping[str, str]) -> None:
    """Keep the name and hash of each input."""
    with atomic(folder / _FILE) as scratch, scratch.open("w", **_TEXT) as file:
        csv.writer(file).writerows([("name", "hash"), *inputs.items()])


def changed_inputs(folder: Path, now: Mapping[str, str]) -> str:
    """Which inputs are new, gone or altered since `write_inputs`."""
    before: dict[str, str] = {}
    with suppress(OSError, ValueError, csv.Error), (folder / _FILE).open(**_TEXT) as file:
        before = dict(list(csv.reader(file))[1:])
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
