"""Folders for results that are not runs."""

import os
from pathlib import Path

from unbraid.shared.data import OUTPUT_MARKER
from unbraid.shared.errors import InputError
from unbraid.shared.processes import on_main
from unbraid.shared.storage import make_folder
from unbraid.shared.training.runs._run import Run, occupied


@on_main
def output_folder(path: str | os.PathLike[str] | Run, kind: str) -> Path:
    """Claim a folder for results of one `kind`: a new or empty one, or one that has such results.

    A run's folder is refused, unless it is given as the `Run` that is being made.
    """
    if isinstance(path, Run):
        return path.path
    folder = Path(path).expanduser()
    marker = folder / OUTPUT_MARKER
    if (folder / "config.json").exists():
        raise InputError(f"--out: {folder} is a run's folder. Choose a new or empty one.")
    if occupied(folder) and not (marker.is_file() and marker.read_text() == kind):
        raise InputError(f"--out: {folder} holds other files. Choose a new or empty folder.")
    make_folder(folder, "Choose another place with --out.")
    marker.write_text(kind)
    return folder
