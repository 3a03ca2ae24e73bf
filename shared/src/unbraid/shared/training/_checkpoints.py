"""Checkpoints: one safetensors file each, written whole or not at all."""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from unbraid.shared.errors import InputError, InputWarning, TrainingError
from unbraid.shared.storage import atomic

_KEPT = 2


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    """Save tensors, with facts as JSON. A failure leaves the file that was there."""
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    try:
        with atomic(path) as scratch:
            scratch.touch()
            mode = scratch.stat().st_mode
            save_file(copies, scratch, {"facts": json.dumps(facts)})
            scratch.chmod(mode)  # safetensors makes its files private to their owner
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"Cannot write {path}: {error}. Earlier checkpoints are intact; free some space and "
            "run the same command again."
        ) from error


def read_tensors(path: Path, *, facts_only: bool = False) -> tuple[dict[str, Tensor], Any]:
    """What `write_tensors` saved."""
    try:
        with safe_open(path, "pt") as file:
            names = [] if facts_only else file.keys()
            facts = json.loads((file.metadata() or {}).get("facts", "{}"))
            return {name: file.get_tensor(name).clone() for name in names}, facts
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load strictly, naming what does not fit."""
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n", 1)[-1].split())[:300]
        raise InputError(f"{path} does not fit the run's settings: {cause}") from error


class Checkpoints:
    """The newest two states of a module and its optimiser."""

    def __init__(self, folder: Path, module: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.folder, self.module, self.optimiser = folder, module, optimiser
        self.newest: Path | None = None

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)

    def save(self, facts: Mapping[str, Any]) -> None:
        """Save under `facts["step"]`, then drop older ones."""
        tensors = {f"model/{name}": value for name, value in self.module.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": value for name, value in state.items()}
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"step-{facts['step']:09d}.safetensors"
        write_tensors(path, tensors, facts)
        self.newest = path
        for old in [file for file in self._files() if file <= path][_KEPT:]:
            old.unlink()

    def restore(self) -> Any:
        """Load the newest whole checkpoint and return its facts, or None if there is none."""
        for leftover in self.folder.glob(".*"):
            leftover.unlink()
        for path in self._files():
            try:
                tensors, facts = read_tensors(path)
            except InputError as error:
                warnings.warn(f"{error} Going back to the one before.", InputWarning, stacklevel=2)
                continue
            groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in tensors.items():
                group, _, name = key.partition("/")
                groups[group][name] = tensor
            load_weights(self.module, groups.pop("model"), path)
            state = {int(number): values for number, values in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
            self.newest = path
            return facts
        return None
