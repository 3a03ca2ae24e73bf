"""Many edits, from a table."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from unbraid.coda.retouching._drawing import carry_out
from unbraid.coda.retouching._plan import plan_retouch
from unbraid.shared.config import FileSettings
from unbraid.shared.data import existing, read_table, write_table
from unbraid.shared.discovery import check_changes, choice_numbers
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.training import output_folder


class _Edit(NamedTuple):
    image: Path
    remove: list[str]
    keep: list[str]
    other: Path | None
    bring: list[str]

    @classmethod
    def of(cls, root: Path, image: str, remove: str, keep: str, other: str, bring: str) -> "_Edit":
        donor = existing(root / other) if other else None
        return cls(existing(root / image), remove.split(), keep.split(), donor, bring.split())


def retouch_folder(
    model: Any,
    folder: str | os.PathLike[str],
    edits: str | os.PathLike[str],
    out: str | os.PathLike[str],
    strength: float | None,
    files: FileSettings,
) -> Path:
    """What `TrainedCODA.retouch_folder` does. Every row is checked before any is drawn."""
    root = existing(folder)
    table = read_table(
        edits, text=[form(name) for name in _Edit._fields for form in (str, str.title)]
    )
    table = table.rename(columns=str.lower)
    if "image" not in table:
        raise InputError(f"--edits: {edits} needs the column image, and remove, keep or bring.")
    cells = table.reindex(columns=_Edit._fields).astype(object).fillna("").astype(str)
    rows = cells.to_numpy().tolist()

    for number, row in enumerate(rows):
        with _blaming(edits, number):
            edit = _Edit.of(root, *row)
            check_changes(edit.remove, edit.keep, edit.other, edit.bring)
            choices = [*edit.remove, *edit.keep, *edit.bring]
            for choice in choices or [""]:  # a row that chooses nothing is refused too
                choice_numbers("The object", choice)

    names = [f"{number + 1:06d}-{Path(row[0]).stem}.png" for number, row in enumerate(rows)]
    written = [f"{kind}/{name}" for kind in ("images", "regions") for name in names]
    outputs = output_folder(out, "retouch", files.overwrite, ["edits.csv", *written])
    lines = []
    with outputs.writing() as stage:
        for kind in ("images", "regions"):
            (stage / kind).mkdir()
        for number, row in track(enumerate(rows), "Retouching", len(rows)):
            with _blaming(edits, number):
                plan = plan_retouch(model, *_Edit.of(root, *row), files.limits())
            (result,) = carry_out(model, [plan], strength)
            name = names[number]
            result.save(stage / "images" / name)
            Image.fromarray(result.region).save(stage / "regions" / name)
            lines.append([name, *row])
        write_table(stage / "edits.csv", ["file", *_Edit._fields], lines)
    return outputs.folder


@contextmanager
def _blaming(table: object, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--edits: row {number + 1} of {table}: {error}") from error
