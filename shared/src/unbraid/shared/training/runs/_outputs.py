"""Folders for results that are not runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from unbraid.shared.data import OUTPUT_MARKER
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import note_places
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic, inside, make_folder
from unbraid.shared.training.runs._folder import occupied
from unbraid.shared.training.runs._run import RESULTS, Run
from unbraid.shared.training.runs.migrations import listed_outputs


@on_main
def output_folder(
    path: str | os.PathLike[str] | Run,
    kind: str,
    overwrite: bool = False,
    names: Sequence[str] = RESULTS,
) -> Outputs:
    """Claim a folder, before the work that fills it.

    Args:
        path: A new or empty folder, or one that has results of this kind. A run's folder is
            refused, unless it is given as the `Run` that is being made.
        kind: Of the results.
        overwrite: Take any folder, and replace the user's files in it.
        names: As for `Outputs`.

    Returns:
        What is to be written there.
    """
    if isinstance(path, Run):
        return path.results.check()
    folder = Path(path).expanduser()
    note_places([folder])
    held = occupied(folder)
    marker = inside(folder, OUTPUT_MARKER)
    same_kind = marker.is_file() and marker.read_bytes() == kind.encode()
    if (folder / "config.json").exists() and not same_kind:
        raise InputError(f"--out: {folder} is a run's folder. Choose a new or empty one.")
    if held and not (same_kind or overwrite):
        raise InputError(
            f"--out: {folder} holds other files, such as {min(folder.glob('[!.]*')).name}. Choose "
            "a new or empty folder, or pass --overwrite."
        )
    make_folder(folder, "Choose another place with --out.")
    outputs = Outputs(folder, [*names, *listed_outputs(folder)], overwrite).check()
    if not held or marker.exists():  # the mark would hide the user's own photos from every reader
        with atomic(marker) as scratch:
            scratch.write_text(kind)
    return outputs
