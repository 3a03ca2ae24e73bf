"""Checkpoints: one safetensors file each, written whole or not at all."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic

_KEPT = 2


def _checksum(tensors: Mapping[str, Tensor], metadata: str) -> str:
    """CRC-32 of the metadata, then of each tensor's name and bytes, in the order of the names."""
    total = zlib.crc32(metadata.encode())
    for name in sorted(tensors):
        data = tensors[name].reshape(-1).view(torch.uint8).numpy().data
        total = zlib.crc32(data, zlib.crc32(name.encode(), total))
    return f"{total:08x}"


@on_main
def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    """Save tensors, with JSON metadata and a checksum. A failure leaves the file that was there."""
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    text = json.dumps(metadata)
    with atomic(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(copies, scratch, {"facts": text, "crc32": _checksum(copies, text)})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(mode)  # safetensors makes its files private to their owner


def read_tensors(path: Path, *, metadata_only: bool = False) -> tuple[dict[str, Tensor], Any]:
    """What `write_tensors` saved."""
    try:
        with safe_open(path, "pt") as file:
            names = [] if metadata_only else file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
            notes = file.metadata() or {}
        metadata = notes.get("facts", "{}")
        if (
            not metadata_only
            and "crc32" in notes
            and notes["crc32"] != _checksum(tensors, metadata)
        ):
            raise ValueError("its content does not match its checksum")
        return tensors, json.loads(metadata)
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
        self.folder = folder
        self.module = module
        self.optimiser = optimiser
        self.newest: Path | None = None

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)

    def save(self, metadata: Mapping[str, Any]) -> None:
        """Save under `metadata["step"]`, then drop older ones."""
        self.newest = self._write(
            self.folder / f"step-{metadata['step']:09d}.safetensors", metadata
        )

    @on_main
    def _write(self, path: Path, metadata: Mapping[str, Any]) -> Path:
        tensors = {f"model/{name}": value for name, value in self.module.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": value for name, value in state.items()}
        self.folder.mkdir(exist_ok=True)
        write_tensors(path, tensors, metadata)
        for old in [file for file in self._files() if file <= path][_KEPT:]:
            old.unlink()
        return path

    @on_main
    def _newest_whole(self) -> Path | None:
        """Damaged ones are set aside, so that they never count among the two that are kept."""
        for path in self._files():
            try:
                metadata = read_tensors(path)[1]
                if not (
                    isinstance(metadata, dict) and {"step", "seconds", "scaler"} <= metadata.keys()
                ):
                    raise InputError(f"{path} is damaged: it does not say its step.")
            except InputError as error:
                if isinstance(error.__cause__, OSError):  # such as a mount that has dropped
                    raise
                warn(f"{error} Going back to the one before.")
                path.replace(path.with_suffix(".damaged"))
            else:
                return path
        return None

    def restore(self) -> Any:
        """Load the newest whole checkpoint and return its metadata, or None if there is none."""
        self.newest = self._newest_whole()
        if self.newest is None:
            return None
        tensors, metadata = read_tensors(self.newest)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        load_weights(self.module, groups.pop("model"), self.newest)
        # A fused optimiser pairs a weight with its state by their places in memory.
        weights = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        state = {
            int(number): {
                name: torch.empty_like(weights[int(number)]).copy_(value) if value.ndim else value
                for name, value in values.items()
            }
            for number, values in groups.items()
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        return metadata
