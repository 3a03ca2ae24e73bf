"""From the arguments that every `train` has to its settings and its device."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig, choose, flag
from unbraid.shared.errors import InputError
from unbraid.shared.hub import at_commit
from unbraid.shared.places import note_places
from unbraid.shared.training._devices import check_setup, pick_precision
from unbraid.shared.training.runs._run import Run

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
        begun: The run that is in the folder already, if it has got anywhere.
        base: The preset's own settings.
        trains: False if the data is only being checked.
    """

    def __init__(
        self,
        method: str,
        presets: Mapping[str, C],
        out: str | os.PathLike[str],
        preset: str | C | None,
        settings: Mapping[str, Any],
    ) -> None:
        self.method = method
        self.path = Path(out).expanduser()
        self._presets = presets
        self.trains = True
        self.settings = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in settings.items()}
        note_places([self.path, *(v for v in self.settings.values() if isinstance(v, str))])
        self.preset: str | None = None
        before = None
        if (self.path / "config.json").exists():
            before = Run.open(self.path, method, unfinished=True)
        self.begun = before if before and before.progressed else None
        if preset is None or isinstance(preset, str):
            stored_preset = None if before is None else before.record.get("preset")
            self.preset = preset or stored_preset
            base = choose("--preset", self.preset or next(iter(presets)), presets)
            if self.begun and stored_preset and stored_preset == self.preset:
                base = _as_trained(self.begun, base)
        else:
            base = preset
        self._undecided = preset is None and self.preset is None
        self.base: C = base
        self.config: C = base.replace(**self.settings)
        self.device = check_setup(self.config)
        if not self._undecided:
            self._refuse_unread()

    def resolve_config(self, pick: Callable[[], str]) -> C:
        """The settings. If nothing has named a preset yet, `pick` does.

        Args:
            pick: Names the preset that suits the data.

        Returns:
            The preset with the given settings in it.
        """
        if self._undecided:
            self.preset = pick()
            self._undecided = False
            self.base = self._presets[self.preset]
            self.config = self.base.replace(**self.settings)
        if self.config.batch_size < processes.count():
            raise InputError(
                f"--batch-size {self.config.batch_size} is shared among {processes.count()} "
                "processes. Raise it, or launch fewer."
            )
        self._refuse_unread()
        return self.config

    def _refuse_unread(self) -> None:
        """Refuse a given setting that the recipe does not read, and say which presets do."""
        unread = sorted(self.settings.keys() & self.config.unread_fields())
        if not unread:
            return
        flags = ", ".join(map(flag, unread))
        model = f"the recipe {self.config.recipe}"
        if self.preset:
            model = f"the preset {self.preset}, which trains {model}"
        readers = [
            name
            for name, preset in self._presets.items()
            if preset.unread_fields().isdisjoint(unread)
        ]
        cure = "Leave that out"
        if readers:
            cure += f", or choose a --preset that reads it: {', '.join(readers)}"
        raise InputError(f"{flags} would have no effect on {model}. {cure}.")

    def refuse_other_run(self, config: C) -> None:
        """Refuse, before the data is read, a folder that `config` could not be trained into."""
        if self.trains:
            Run.resumable(self.path, self.method, config)

    @property
    def feature_precision(self) -> str:
        """That of any frozen backbone: `fp32`, `bf16` or `fp16`."""
        exact = self.begun is not None and self.begun.record["float32_features"]
        return "fp32" if exact else pick_precision(self.config.precision, self.device)

    @property
    def metadata(self) -> dict[str, Any]:
        """What the run's `config.json` should say of how its settings were chosen."""
        return {"preset": self.preset, "given": sorted(self.settings)}

    def backbone(self, name: str | None, role: str = "features") -> str | None:
        """A frozen model's name; for a run that goes on, at the commit that it began with."""
        frozen = self.begun.record["backbones"].get(role) if self.begun else None
        return at_commit(name, frozen["commit"]) if name and frozen else name

    def __str__(self) -> str:
        several = f" in {processes.count()} processes" if processes.count() > 1 else ""
        settings = f"preset {self.preset}" if self.preset else "the given settings"
        return f"{settings}, on {self.device}{several}"


def feature_precision(device: torch.device, asked: str | None, run: Run | None) -> str:
    """The precision of a loaded run's frozen backbone, unless another is `asked` for."""
    if asked is None and run is not None and run.record["float32_features"]:
        asked = "fp32"
    return pick_precision(asked or "auto", device)


def _as_trained(run: Run, preset: C) -> C:
    """The preset as it was when the run began: its settings, less the flags that it was given."""
    from_today = (TrainConfig.FREE_ON_RESUME - {"steps"}) | {*run.record["given"]}
    values = {name: getattr(preset, name) for name in from_today if hasattr(preset, name)}
    return run.settings(type(preset)).replace(**values)
