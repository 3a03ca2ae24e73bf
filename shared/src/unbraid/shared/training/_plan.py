"""From the arguments that every `train` has to its settings and its device."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig, choose
from unbraid.shared.errors import InputError
from unbraid.shared.training._devices import check_setup
from unbraid.shared.training._run import Run

C = TypeVar("C", bound=TrainConfig)


class Plan(Generic[C]):
    """What was asked for, checked before any data is read.

    Args:
        method: Its name.
        presets: Its presets. The first stands in until `suit` has picked one.
        out: The run folder. A run that is there keeps its preset, on any device.
        preset: A name in `presets`, a whole config, or None.
        settings: Fields that replace the preset's.

    Attributes:
        preset: Its name, or None for a whole config.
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
        self.settings = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in settings.items()}
        self.preset: str | None = None
        if preset is None or isinstance(preset, str):
            self.preset = preset or Run.preset_at(self.path, method)
            base = choose("--preset", self.preset or next(iter(presets)), presets)
        else:
            base = preset
        self._undecided = preset is None and self.preset is None
        self.config: C = base.replace(**self.settings)
        self.device = check_setup(self.config)

    def suit(self, pick: Callable[[], str]) -> C:
        """The settings. If nothing has named a preset yet, `pick` does."""
        if self._undecided:
            self.preset, self._undecided = pick(), False
            self.config = self._presets[self.preset].replace(**self.settings)
        if self.config.batch_size < processes.count():
            raise InputError(
                f"--batch-size {self.config.batch_size} is shared among {processes.count()} "
                "processes. Raise it, or launch fewer."
            )
        return self.config

    @property
    def size(self) -> str:
        """`cpu` or `gpu`, as the names of presets end."""
        return "cpu" if self.device.type == "cpu" else "gpu"

    def __str__(self) -> str:
        several = f" in {processes.count()} processes" if processes.count() > 1 else ""
        return f"{f'preset {self.preset}, ' if self.preset else ''}on {self.device}{several}"
