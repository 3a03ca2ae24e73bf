"""From the arguments that every `train` has to its settings and its device."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig, choose, current_names
from unbraid.shared.errors import InputError
from unbraid.shared.training._devices import check_setup, pick_precision
from unbraid.shared.training.runs._run import FORMAT_VERSION, Run

C = TypeVar("C", bound=TrainConfig)


class Plan(Generic[C]):
    """What was asked for, checked before any data is read.

    Args:
        method: Its name.
        presets: Its presets. The first stands in until `resolve_config` has picked one.
        out: The run folder. A run that is there keeps its preset, on any device.
        preset: A name in `presets`, a whole config, or None.
        settings: Fields that replace the preset's.

    Attributes:
        preset: Its name, or None for a whole config.
        begun: The run that is in the folder already.
    """

    def __init__(
        self,
        method: str,
        presets: Mapping[str, C],
        out: str | os.PathLike[str],
        preset: str | C | None,
        settings: Mapping[str, Any],
    ) -> None:
        self.path, self._presets = Path(out).expanduser(), presets
        given = current_names(settings, next(iter(presets.values())).ALIASES)
        self.settings = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in given.items()}
        self.preset: str | None = None
        before = Run.open(self.path, method) if (self.path / "config.json").exists() else None
        self.begun = before
        if preset is None or isinstance(preset, str):
            begun = None if before is None else before.record.get("preset")
            self.preset = preset or begun
            base = choose("--preset", self.preset or next(iter(presets)), presets)
            if before and before.first_format < FORMAT_VERSION and begun and begun == self.preset:
                base = _as_trained(before, base)
        else:
            base = preset
        self._undecided = preset is None and self.preset is None
        self.config: C = base.replace(**self.settings)
        self.device = check_setup(self.config)

    def resolve_config(self, pick: Callable[[], str]) -> C:
        """The settings. If nothing has named a preset yet, `pick` does.

        Args:
            pick: Names the preset that suits the data.

        Returns:
            The preset with the given settings in it.
        """
        if self._undecided:
            self.preset, self._undecided = pick(), False
            self.config = self._presets[self.preset].replace(**self.settings)
        if self.config.batch_size < processes.count():
            raise InputError(
                f"--batch-size {self.config.batch_size} is shared among {processes.count()} "
                "processes. Raise it, or launch fewer."
            )
        return self.config

    suit = resolve_config  # its name in release 0.1

    @property
    def feature_precision(self) -> str:
        """That of any frozen backbone: `fp32`, `bf16` or `fp16`."""
        old = self.begun is not None and self.begun.first_format == 1
        return "fp32" if old else pick_precision(self.config.precision, self.device)

    @property
    def size(self) -> str:
        """`cpu` or `gpu`, as the names of presets end."""
        return "cpu" if self.device.type == "cpu" else "gpu"

    def __str__(self) -> str:
        several = f" in {processes.count()} processes" if processes.count() > 1 else ""
        settings = f"preset {self.preset}" if self.preset else "the given settings"
        return f"{settings}, on {self.device}{several}"


def feature_precision(device: torch.device, asked: str | None, run: Run | None) -> str:
    """The precision of a loaded run's frozen backbone, unless another is `asked` for."""
    if asked is None and run is not None:
        exact = run.first_format == 1 or run.record["settings"].get("precision") == "fp32"
        asked = "fp32" if exact else None
    return pick_precision(asked or "auto", device)


def _as_trained(run: Run, preset: C) -> C:
    """The run's own settings, which stand for its preset as that was. The machine's are today's."""
    free = TrainConfig.FREE_ON_RESUME - {"steps"}
    machine = {name: getattr(preset, name) for name in free if hasattr(preset, name)}
    return run.settings(type(preset)).replace(**machine)
