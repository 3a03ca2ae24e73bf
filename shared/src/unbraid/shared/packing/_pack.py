"""A copy of a run that can be shared: what using it needs, and nothing of its rows."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from torch import Tensor

from unbraid.shared.errors import InputError, warn
from unbraid.shared.hub import is_hub_id
from unbraid.shared.outputs import Outputs
from unbraid.shared.packing._card import model_card
from unbraid.shared.report import write_json
from unbraid.shared.storage import make_folder
from unbraid.shared.training import FORMAT_VERSION, Run, write_tensors

_KEPT = ("method", "seed", "preset", "versions", "preprocessing", "backbones", "float32_features")
_COUNTS = ("images", "rows", "frames")
# Settings that name the user's files.
_FILES = ("phenotypes", "labelled", "complete", "labels", "subjects")
_MODELS = ("backbone", "pipeline", "init", "pretrained")  # these may name the user's folders
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# All that a packed run of any method can hold. A push removes these from the hub, and no others.
_CONTENTS = (
    *("config.json", "README.md", "metrics.json", "speeds.json", "pipeline/*"),
    *(
        f"{name}.safetensors"
        for name in ("model", "initial", "preprocessing", "subtypes", "common", "patches")
    ),
)

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Packer:
    """How one method's runs are packed. Only what is named here or in `_KEPT` gets in.

    Attributes:
        method: Its name.
        use: A command that applies a run, with `{}` for its name.
        exposure: Measures what the copy would give away of the data, and says so if it is much.
        files: More files or folders of the run to copy, if it has them.
        entries: More of `config.json` to keep.
        scrub: Replaces the tensors that hold single rows.
        finish: Adds more of a run to the folder that it is given.
    """

    method: str
    use: str
    exposure: Callable[[Run], str | None] = lambda _: None
    files: Collection[str] = ()
    entries: Collection[str] = ()
    scrub: Callable[[Weights], Weights] = dict
    finish: Callable[[Run, Path], None] = lambda *_: None

    def pack(
        self,
        run: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        push: str | None = None,
        public: bool = False,
        public_data: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write what is needed to use a run, with a model card, and nothing of its training rows.

        Args:
            run: Its folder.
            out: A new or empty folder, or one that this wrote before.
            push: Then upload it to this `owner/model` on the Hugging Face hub.
            public: Make a new repository public. By default it is private.
            public_data: The training data is public, so the run may give it away.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            The folder, which `load` and every verb take.
        """
        if push is not None and not _REPO.fullmatch(push):
            raise InputError(f"--push takes a name such as owner/model, not {push}.")
        opened = Run.open(run, self.method)
        opened.refuse_links()
        weights = opened.weights()
        leak = None if public_data else self.exposure(opened)
        if leak:
            raise InputError(
                f"{opened.path} is not packed: {leak} If the data is public, pass --public-data."
            )
        outputs = _claim(Path(out).expanduser(), overwrite)
        with outputs.writing() as stage:
            self._fill(stage, opened, weights, push or "RUN", public_data)
            files = (file for file in stage.rglob("*") if file.is_file())
            written = [file.relative_to(stage).as_posix() for file in files]
        if push is not None:
            _upload(outputs.folder, written, push, public)
        return outputs.folder

    def _fill(self, stage: Path, run: Run, weights: Weights, name: str, public_data: bool) -> None:
        record = _record(run, self.entries)
        write_json(stage / "config.json", record)
        write_tensors(stage / "model.safetensors", self.scrub(weights), {"step": run.step})
        if (initial := run.initial_weights()) is not None:
            write_tensors(stage / "initial.safetensors", self.scrub(initial), {"step": 0})
        for file in ("metrics.json", *self.files):
            if (run.path / file).is_dir():
                shutil.copytree(run.path / file, stage / file)
            elif (run.path / file).exists():
                shutil.copy(run.path / file, stage / file)
        self.finish(run, stage)
        metrics = stage / "metrics.json"
        scores = json.loads(metrics.read_bytes()) if metrics.exists() else {}
        card = model_card(record, run.step, scores, self.use.format(name), public_data)
        (stage / "README.md").write_text(card, "utf-8")


def _claim(folder: Path, overwrite: bool) -> Outputs:
    if folder.is_file():
        raise InputError(f"--out: {folder} is a file. Give a folder.")
    config = folder / "config.json"
    packed = config.is_file() and b'"packed": true' in config.read_bytes()
    holds_other_files = any(folder.glob("[!.]*")) and not packed
    is_a_run = config.exists()  # which not even `overwrite` replaces by its packed copy
    if holds_other_files and (is_a_run or not overwrite):
        raise InputError(f"--out: {folder} holds other files. Choose a new or empty folder.")
    names = [name for name in _CONTENTS if "*" not in name]
    return Outputs(make_folder(folder), names, overwrite).check()


def _record(run: Run, entries: Collection[str]) -> dict[str, Any]:
    with run.reading():
        record = {name: run.record[name] for name in (*_KEPT, *entries) if name in run.record}
        settings: dict[str, Any] = dict(run.record["settings"])
        counts = {name: count for name, count in run.record["data"].items() if name in _COUNTS}
        record["backbones"] = {
            role: model | {"id": _shareable(model["id"], needed=True)}
            for role, model in record["backbones"].items()
        }
    settings |= {name: None for name in _FILES if name in settings}
    settings |= {name: _shareable(settings[name]) for name in _MODELS if settings.get(name)}
    return {
        "format_version": FORMAT_VERSION,
        "packed": True,
        "given": [],
        **record,
        "settings": settings,
        "data": {"origin": "data that is not shared", "fingerprint": "", "skipped": [], **counts},
    }


def _shareable(model: str, *, needed: bool = False) -> str:
    """A hub id as it is, and a folder by its last name alone."""
    if is_hub_id(model) or len(PurePath(model).parts) == 1:
        return model
    if needed:
        warn(f"{model} is not packed. Whoever loads the run must give --backbone or --pipeline.")
    return PurePath(model).name


def _upload(folder: Path, names: list[str], repo: str, public: bool) -> None:
    import huggingface_hub

    api = huggingface_hub.HfApi()
    try:
        api.create_repo(repo, private=not public, exist_ok=True)
        api.upload_folder(
            repo_id=repo,
            folder_path=folder,
            allow_patterns=names,
            delete_patterns=list(_CONTENTS),
            commit_message="Add the model",
        )
    except Exception as error:  # the hub's clients raise many types
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"--push: {folder} is packed, but {repo} did not take it: {cause} Run `hf auth login` "
            "with a token that may write there."
        ) from error
