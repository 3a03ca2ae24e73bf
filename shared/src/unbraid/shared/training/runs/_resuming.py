"""Saying how a command differs from the run that it would resume."""

import csv
import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unbraid.shared.config import TrainConfig, flag
from unbraid.shared.data import read_rows, write_table
from unbraid.shared.errors import InputError
from unbraid.shared.storage import digest_of, file_digest

_STARTS = ("init", "pretrained")  # settings that may name a folder of first weights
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
        if names:
            found.append(f"{len(names)} {kind} ({', '.join(shown)})")
    return ", ".join(found) or "the same inputs come in another order, or are split otherwise"


def refuse_changes(
    path: Path,
    record: Mapping[str, Any],
    data: Mapping[str, Any],
    metadata: Mapping[str, Any],
    inputs: Mapping[str, str],
) -> None:
    """Refuse to resume the run at `path` on other data or another backbone than in its `record`."""
    before = record["data"]
    cure = "to resume it, or choose another --out."
    trained = f"{path} was trained on other data ({before.get('origin')}, as it was then)"
    if before["fingerprint"] != data["fingerprint"]:
        raise InputError(f"{trained}: {changed_inputs(path, inputs)}. Use that data {cure}")
    for name, digest in before.get("depends", {}).items():
        if data["depends"].get(name, digest) != digest:
            raise InputError(f"{trained}: {name} changed. Put that back {cure}")
    if _hashes(record) != _hashes(metadata):
        raise InputError(
            f"{path} was trained on a backbone with other weights. Put those back {cure}"
        )


def start_hashes(config: TrainConfig) -> dict[str, str]:
    """Of the first weights that come from a folder, as long as that is still there."""
    hashes = {}
    for name in _STARTS:
        start = getattr(config, name, None)
        if not start:
            continue
        folder = Path(start).expanduser()
        files = sorted([*folder.glob("model.safetensors"), *folder.glob("*/*model.safetensors")])
        if files:
            hashes[f"the weights of {flag(name)}"] = digest_of(*map(file_digest, files))
    return hashes


def _hashes(metadata: Mapping[str, Any]) -> list[str]:
    return [backbone["fingerprint"] for backbone in metadata.get("backbones", {}).values()]
