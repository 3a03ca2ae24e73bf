"""Runs that live on the Hugging Face hub."""

import os
from pathlib import Path

from unbraid.shared.hub import Pretrained, commit_of, is_hub_id


def run_folder(run: str | os.PathLike[str], method: str) -> Path:
    """`run` as a folder. One that is `owner/model[/folder][@revision]` is downloaded, once."""
    name = os.fspath(run)
    # `runs/first` is far more often a slip of the working folder than somebody's model.
    if not is_hub_id(name) or name.startswith("runs/"):
        return Path(name).expanduser()
    cure = f"Give a folder made by `{method} train`, or the hub id of one made by `{method} pack`."
    return Pretrained(name, cure=cure).folder()


def workspace(run: str | os.PathLike[str]) -> Path:
    """Where what is made later from a run belongs: in it, or for one from the hub under `runs/`."""
    path = Path(run).expanduser()
    if is_hub_id(os.fspath(run)):
        return Path("runs", "--".join(path.parts))
    if commit := commit_of(path / "config.json"):
        # The hub's cache has models--OWNER--MODEL/snapshots/COMMIT/FOLDER.
        snapshots = path.parts.index("snapshots")
        repository = path.parts[snapshots - 1]
        if repository.startswith("models--"):
            subfolders = path.parts[snapshots + 2 :]
            name = [repository.removeprefix("models--"), commit[:8], *subfolders]
            return Path("runs", "--".join(name))
    return path
