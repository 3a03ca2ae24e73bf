"""Bringing what an earlier release stored into today's form. No other code knows those formats.

A run is migrated in memory as it is opened, and on the disk only when it is trained further. Each
step writes out what the run meant, so that no default has to stay as it once was.
"""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import log
from unbraid.shared.training.runs.migrations._from_3 import from_3

FORMAT_VERSION = 4
"""The version of the run folders that this code writes, and the newest that it reads.

Raise it, and add a step here, when a run gains a file or a setting, or one changes its meaning.
"""

Record = dict[str, Any]
Files = dict[str, dict[str, Tensor]]

_RENAMED_IN_2 = {"clip": "max_grad_norm", "late_times": "timestep_power"}
# fmt: off
_ADDED_IN_2: dict[str, Record] = {
    "psa": {
        "cache": True, "crop": None, "max_objects": None, "outline": False, "merge_cost": 0.125,
        "composites": 300, "labelled": None, "networks": "mlp", "restarts": 1, "encoder_blur": 0.08,
    },
    "coda": {
        "cache": True, "revision": None, "authors_features": False, "grouping": "learned",
        "outline": False, "blank_tokens": 0,
    },
    "sepclr": {
        "cache": True, "transpose": False, "phenotypes": None, "layer": None, "missing": [],
        "encoding": None, "target": [], "exclude": [], "adjust": [], "folds": 0,
        "transform": "standard", "method": "sepclr", "trained_share": 0.1, "frozen_common": False,
        "removal_steps": 0,
    },
    "sta": {
        "digit_jitter": 0.06, "split": "all", "subjects": None, "exclusive": False,
        "follow": "none", "animals": 1, "bout_seconds": None, "min_likelihood": 0.6,
        "signed": False, "centre": False, "rival": "none", "decoder": "layers",
    },
}
_ADDED_IN_3: dict[str, Record] = {
    "psa": {"detector": False, "sharing": "em"},
    "sta": {"labels": None, "points": [], "social": True},
}
# fmt: on
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def migrate(record: Record) -> tuple[Record, Files]:
    """A `config.json` in today's format, and the tensors of any files that its run lacks."""
    files: Files = {}
    # Format 2 resumed and packed runs of format 1, and noted which they were.
    if record.pop("first_format_version", record["format_version"]) == 1:
        _from_1(record)
    if record["format_version"] < 3:
        files = _from_2(record)
    if record["format_version"] < 4:
        from_3(record)
    return record | {"format_version": FORMAT_VERSION}, files


def _from_1(record: Record) -> None:
    settings = {_RENAMED_IN_2.get(name, name): value for name, value in record["settings"].items()}
    record["settings"] = _ADDED_IN_2.get(record["method"], {}) | settings
    record["float32_features"] = True
    if record["method"] == "sta":  # it trained on every part of a folder
        record["settings"]["split"] = "all"
    steps = record.get("preprocessing", {})
    steps.setdefault("brightness", "each")
    if record["method"] == "sepclr":
        if not settings["features"]:  # today's rules would find others in some tables
            record["settings"]["features"] = steps["features"]
        schema = {"columns": steps["features"], "id": settings["id"], "colour": None}
        steps.setdefault("schema", schema | {"levels": {}, "adjusted": {}})
    backbones = record.get("backbones", {})
    if "features" in backbones:
        backbones["features"] = _IMAGENET | backbones["features"]


def _from_2(record: Record) -> Files:
    settings = record["settings"]
    steps = record.get("preprocessing", {})
    record.setdefault("float32_features", settings.get("precision") == "fp32")
    record["given"] = []  # which flags were typed is unknown, so all keep their values
    for backbone in record.get("backbones", {}).values():
        backbone.setdefault("commit", None)
    settings |= _ADDED_IN_3.get(record["method"], {})
    if record["method"] == "sta":
        steps.setdefault("retime", False)
        steps["stack_clocks"] = False
    if record["method"] != "sepclr":
        return {}
    if steps["kind"] == "table" and not settings["features"]:  # as for format 1
        settings["features"] = steps["schema"]["columns"]
    if settings["transform"] == "standard":
        settings["transform"] = "none" if steps["kind"] == "table" else "auto"
    steps["schema"]["left_out"], mean = [], steps.pop("mean")
    if steps["kind"] != "table" or "design" in steps:
        steps.setdefault("design", {})
        return {}
    steps["design"] = {}
    return {"preprocessing.safetensors": _plain_scaling(steps["fill"], mean, steps["scale"])}


def _plain_scaling(fill: list[float], mean: list[float], scale: list[float]) -> dict[str, Tensor]:
    """Means and standard deviations, as the arrays of sepclr's `Scaling`."""
    medians, centre, spread = torch.tensor([fill, mean, scale], dtype=torch.float64)
    return {
        "library": centre.new_zeros(()),
        "kept": torch.arange(len(centre)),
        "bounds": centre.new_tensor([[-torch.inf], [torch.inf]]).repeat(1, len(centre)),
        "offset": torch.full_like(centre, torch.nan),
        "fill": medians,
        "centre": centre,
        "scale": spread.where(spread > 0, torch.inf),
        "effects": centre.new_zeros(0, len(centre)),
        "axes": centre.new_zeros(0),
        "origin": torch.zeros_like(centre),
        "whitener": centre.new_zeros(0),
    }


def set_results_aside(results: Outputs) -> None:
    """Formats 1 and 2 kept no hashes of a run's results, so any of those may have been edited."""
    present = [name for name in results.names if (results.folder / name).exists()]
    if present and not results.recorded:
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=results.folder))
        log.info(f"The run's earlier results are kept in {aside}.")
        for name in present:
            (results.folder / name).rename(aside / name)


def listed_outputs(folder: Path) -> list[str]:
    """The files that format 2 listed, without hashes, in a folder of results; and that list."""
    file = folder / ".unbraid-files.json"
    with suppress(OSError, ValueError, TypeError):
        names = json.loads(file.read_bytes())
        return [*map(str, names), file.name]
    return []
