"""Run folders: everything needed to evaluate, apply or resume a model."""

import dataclasses
import functools
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import InputError, TrainingError, is_out_of_memory
from unbraid.shared.hub import at_commit
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import hide_folders, note_places, private_folders
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.storage import atomic, make_folder, refuse_links
from unbraid.shared.training.runs._agreement import check_agreement
from unbraid.shared.training.runs._checkpoints import load_weights, read_tensors, write_tensors
from unbraid.shared.training.runs._fetching import run_folder
from unbraid.shared.training.runs._folder import locked, occupied, only_checked, what_is_kept
from unbraid.shared.training.runs._resuming import (
    INPUTS,
    changed_settings,
    refuse_changes,
    start_hashes,
    write_inputs,
)
from unbraid.shared.training.runs._weights import refuse_changed_weights, write_weights
from unbraid.shared.training.runs.migrations import FORMAT_VERSION, migrate, set_results_aside

C = TypeVar("C", bound=TrainConfig)

RESULTS = ("report.html", "metrics.json")

_INITIAL = "initial.safetensors"
# This file is there from the start of training until the recipe's work after the last step is done.
_OPEN = ".training"
_LIBRARIES = (
    "unbraid-shared",
    "torch",
    "accelerate",
    "numpy",
    "pillow",
    "transformers",
    "diffusers",
)

_in_training: set[Path] = set()  # the runs that this process is training


class Run:
    """A run folder.

    Attributes:
        record: Its `config.json`, in today's format.
        results: Its report, and the scores and tables that go with that.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path
        self.record = record
        self._weights = path / "model.safetensors"
        self._log = path / "log.jsonl"
        self.results = Outputs(path, RESULTS)
        self._migrated: dict[str, dict[str, Tensor]] = {}
        self._fetched = False

    @classmethod
    def open(cls, path: str | os.PathLike[str], method: str, *, unfinished: bool = False) -> "Run":
        """Open a run that `method` made.

        Args:
            path: Its folder, or the hub id of one that was packed.
            method: Such as `psa`.
            unfinished: Also open a run that was stopped between its last step and its end.

        Returns:
            The run. No weight has been read yet.
        """
        folder = run_folder(path, method)
        file = folder / "config.json"
        if not file.is_file():
            cause = "has no config.json" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}. Give a folder made by `{method} train`.")
        run = cls(folder, {})
        run._fetched = folder != Path(path).expanduser()
        with run.reading():
            run.record = json.loads(file.read_bytes())
            version = int(run.record["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {version}, and this Unbraid reads up to "
                f"{FORMAT_VERSION}. Upgrade Unbraid."
            )
        with run.reading():
            run.record, run._migrated = migrate(run.record)
            maker = run.record["method"]
            run.record["data"]["fingerprint"]  # a record without it is damaged
            note_places([folder, *_places_in(run.record)])
        if maker != method:
            raise InputError(f"{folder} is a run of {maker}, not of {method}.")
        if not unfinished:
            run._refuse_unclosed()
        return run

    def _refuse_unclosed(self) -> None:
        """Refuse a run that has all its steps but not its closing work, since it looks finished."""
        if not (self.path / _OPEN).exists() or self.path.resolve() in _in_training:
            return
        if self.step >= self.record["settings"]["steps"]:
            raise InputError(
                f"{self.path} has had its last step, but training has not finished. Give its "
                "train command again, or wait for it if it is still running."
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within the block, a missing or misshapen entry of `record` is blamed on the file."""
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            file = self.path / "config.json"
            raise InputError(f"{file} is damaged, or is not an Unbraid run's: {cause}.") from error

    @property
    def packed(self) -> bool:
        """Whether `pack` wrote it, so that it knows nothing of its training rows."""
        return bool(self.record.get("packed"))

    def refuse_links(self) -> None:
        """Refuse links that lead out of the folder. The hub's own cache is made of such links."""
        if not self._fetched:
            refuse_links(self.path)

    def backbone(self, role: str = "features") -> str:
        """The folder of a frozen model, or its hub id at the commit that the run was trained on."""
        with self.reading():
            frozen = self.record["backbones"][role]
            return at_commit(frozen["id"], frozen["commit"])

    def tensors(self, name: str) -> dict[str, Tensor]:
        """What one of its safetensors files holds."""
        return self._migrated.get(name) or read_tensors(self.path / name)[0]

    def has(self, name: str) -> bool:
        """Whether it has such a file."""
        return name in self._migrated or (self.path / name).exists()

    @property
    def progressed(self) -> bool:
        """Whether it has a checkpoint or a model. If not, nothing is lost by starting anew."""
        return any(self.path.glob("checkpoints/step-*.safetensors")) or self.step > 0

    @classmethod
    def resumable(cls, path: Path, method: str, config: TrainConfig) -> "Run | None":
        """The run at `path` that `config` continues, or None if the place is free."""
        if not (path / "config.json").exists():
            if occupied(path) and not only_checked(path):
                raise InputError(f"--out: {path} holds other files. Choose a new or empty folder.")
            return None
        run = cls.open(path, method, unfinished=True)
        if run.packed:
            raise InputError(f"{path} is a packed run, which cannot go on. Choose another --out.")
        if not run.progressed:
            return None
        if run.step < config.steps and not any(path.glob("checkpoints/step-*.safetensors")):
            raise InputError(f"{path} has no checkpoint to go on from. Choose another --out.")
        changes = changed_settings(run.settings(type(config)), config)
        if config.steps < run.step:
            changes.append(f"{run.step} steps done (now --steps {config.steps})")
        if changes:
            raise InputError(
                f"{path} is a run with other settings: {', '.join(changes)}. "
                "Use those to resume it, or choose another --out."
            )
        return run

    @classmethod
    @contextmanager
    def start(
        cls,
        path: Path,
        method: str,
        config: TrainConfig,
        metadata: Mapping[str, Any],
        inputs: Mapping[str, str] | None = None,
        *,
        results: Sequence[str] = (),
    ) -> Iterator["Run"]:
        """Create or resume a run, and keep other commands out of it during the block.

        Args:
            path: Its folder.
            method: Whose it is.
            config: Its settings.
            inputs: A hash of each file or row by its name, to say which of them have changed.
            metadata: Joins `config.json`. Its `data` entry has a `fingerprint`, which a resumed run
                must share, and an `origin` for messages. Under `depends`, it may have hashes of
                other things that must not change, each by the name that a message would use.
            results: The files that the method may write beside its report and scores.

        Yields:
            The run.
        """
        with processes.together(), ExitStack() as held:
            try:
                run = cls._claim(held, path, method, config, metadata, inputs or {}, results)
                if processes.count() > 1:
                    check_agreement(path, config, metadata["data"]["fingerprint"])
                _in_training.add(path.resolve())
                held.callback(_in_training.discard, path.resolve())
                yield run
                run.close()
            except OSError as error:
                raise TrainingError(f"{error}. {what_is_kept(path)}") from error
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                raise TrainingError(
                    f"Training has run out of memory. {config.memory_advice()} A run that has a "
                    "checkpoint needs another --out for other settings."
                ) from error

    @classmethod
    @on_main
    def _claim(
        cls,
        held: ExitStack,
        path: Path,
        method: str,
        config: TrainConfig,
        metadata: Mapping[str, Any],
        inputs: Mapping[str, str],
        more_results: Sequence[str],
    ) -> "Run":
        cls.resumable(path, method, config)
        refuse_links(path)
        held.enter_context(locked(make_folder(path)))
        run = cls.resumable(path, method, config)
        data = dict(metadata["data"])
        data["depends"] = {**data.get("depends", {}), **start_hashes(config)}
        if run is not None:
            refuse_changes(path, run.record, data, metadata, inputs)
        results = Outputs(path, [*RESULTS, *more_results], config.overwrite)
        finished = run is not None and run._is_finished(config)
        if not (finished or config.overwrite):
            refuse_changed_weights(path / "model.safetensors")
        if not (finished and results.path.exists()):
            set_results_aside(results)
            results.check()
        if run is None or not finished:
            (path / _OPEN).touch()
            run = cls._write(path, method, config, {**metadata, "data": data}, run)
            if inputs and not (run.progressed and run.has(INPUTS)):
                write_inputs(path, inputs)
        run.results = results
        return run

    @classmethod
    def _write(
        cls,
        path: Path,
        method: str,
        config: TrainConfig,
        metadata: Mapping[str, Any],
        before: "Run | None",
    ) -> "Run":
        for name, tensors in before._migrated.items() if before else ():
            write_tensors(path / name, tensors, {})
        record = {
            "format_version": FORMAT_VERSION,
            "float32_features": config.precision == "fp32",
            "given": [],
            **(before.record if before else {}),
            "method": method,
            "seed": config.seed,
            "settings": {k: v for k, v in dataclasses.asdict(config).items() if k != "overwrite"},
            "versions": _versions(method),
            **metadata,
        }
        if "summary" in record:  # reports show it, also when its folders are no longer known
            folders = private_folders()
            record["summary"] = [hide_folders(line, folders) for line in record["summary"]]
        note_places([path, *_places_in(record)])
        text = json.dumps(record, indent=2) + "\n"
        with atomic(path / "config.json") as scratch:
            scratch.write_text(text)
        return cls(path, json.loads(text))

    def settings(self, kind: type[C]) -> C:
        """The settings that the run was trained with."""
        with self.reading():
            return kind().replace(**self.record["settings"])

    @on_main
    def finished(self, config: TrainConfig) -> bool:
        """Whether the run has had all its steps and its closing work. If so, the user is told."""
        if not self._is_finished(config):
            return False
        log.info(f"{self.path} has had its {self.step} steps. Raise --steps to train it further.")
        return True

    def _is_finished(self, config: TrainConfig) -> bool:
        return self.step >= config.steps and not (self.path / _OPEN).exists()

    @on_main
    def close(self) -> None:
        """Record that the work after the last step, such as a calibration, is done too."""
        (self.path / _OPEN).unlink(missing_ok=True)

    @property
    def step(self) -> int:
        """How many steps the saved model has had."""
        if not self._weights.exists():
            return 0
        return int(self._read(metadata_only=True)[1].get("step", 0))

    @on_main
    def save_model(self, model: nn.Module, step: int) -> None:
        """Write `model.safetensors`, and drop the report and scores of the model before it."""
        self.results.discard()
        write_weights(self._weights, model.state_dict(), step)

    @on_main
    def save_initial(self, model: nn.Module) -> None:
        """Write `initial.safetensors`: the model as it is before its first gradient step."""
        write_tensors(self.path / _INITIAL, model.state_dict(), {"step": 0})

    def initial_weights(self) -> dict[str, Tensor] | None:
        """What `save_initial` kept, if anything."""
        return read_tensors(self.path / _INITIAL)[0] if (self.path / _INITIAL).exists() else None

    @on_main
    def needs_report(self) -> bool:
        """Whether the saved model has no `report.html` yet."""
        return not (self.path / "report.html").exists()

    def weights(self) -> dict[str, Tensor]:
        """What `model.safetensors` holds."""
        if not self._weights.exists():
            raise InputError(f"{self.path} has no model.safetensors yet. Train it further.")
        return self._read()[0]

    def _read(self, *, metadata_only: bool = False) -> tuple[dict[str, Tensor], Any]:
        try:
            return read_tensors(self._weights, metadata_only=metadata_only)
        except InputError as error:
            raise InputError(
                f"{error} Copy it again, or delete it and have the run's train command rebuild it "
                "from the checkpoints."
            ) from error

    def load_model(self, model: nn.Module) -> None:
        """Fill `model` from `model.safetensors`, strictly."""
        load_weights(model, self.weights(), self._weights)

    def history(self) -> list[dict[str, float]]:
        """The lines of `log.jsonl`, less any that a crash cut short."""
        rows = []
        for line in self._log.read_bytes().splitlines() if self._log.exists() else ():
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    @on_main
    def log(self, row: Mapping[str, float]) -> None:
        """Add a line to `log.jsonl`."""
        with self._log.open("a") as file:
            file.write(json.dumps(row) + "\n")

    @on_main
    def rewind_log(self, step: int) -> None:
        """Forget the lines after `step`, which are about to be done again."""
        rows = [row for row in self.history() if row["step"] <= step]
        with atomic(self._log) as scratch:
            scratch.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _places_in(record: Mapping[str, Any]) -> list[str]:
    """The texts of a `config.json` that are paths, or begin with one, if they name any file."""
    data = record["data"]
    return [
        *str(data.get("origin", "")).split(" and "),
        *(reason.partition(": ")[0] for reason in data.get("skipped", ())),
        *(backbone["id"] for backbone in record.get("backbones", {}).values()),
        *(value for value in record["settings"].values() if isinstance(value, str)),
    ]


@functools.cache
def _versions(method: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in (f"unbraid-{method}", *_LIBRARIES):
        with suppress(PackageNotFoundError):
            versions[name] = installed_version(name)
    return versions
