"""Writing annotations as tables, and as a project for BORIS."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unbraid.shared.data import table_outputs, write_columns, write_table
from unbraid.shared.data.video import CachedVideo, Footage
from unbraid.shared.outputs import Outputs
from unbraid.sta.annotations import AnimalAnnotation, Annotation, Bout
from unbraid.sta.data.boris import LabelledBout, write_project
from unbraid.sta.following import Tracks

Recordings = Footage[CachedVideo] | Tracks
"""What a trained model has read."""

_COLUMNS = ("video", "seconds", "field", "probability", "speed")
_TRAVEL = ("x", "y", "heading", "forward", "turn")
_BLOCK = 8192  # pairs that are written at a time
_DIGITS = 4


def annotation_outputs(out: str | os.PathLike[str], videos: object, overwrite: bool) -> Outputs:
    """Claim the three files of `write_tables`."""
    beside = [f".bouts{Path(out).suffix}", ".boris"]
    return table_outputs(out, beside=beside, sources=[videos], overwrite=overwrite)


@dataclass(frozen=True)
class _OptionalColumns:
    """The columns that both tables have only for some runs and recordings."""

    assumed_rate: float | None
    behaviour: bool
    animal_name: bool

    def cells(self, behaviour: ArrayLike, animal_name: str) -> dict[str, ArrayLike]:
        cells: dict[str, ArrayLike] = {}
        if self.assumed_rate is not None:
            cells["assumed_frame_rate"] = self.assumed_rate
        if self.behaviour:
            cells["behaviour"] = behaviour
        if self.animal_name:
            cells["animal_name"] = animal_name
        return cells


def write_tables(
    outputs: Outputs,
    recordings: Recordings,
    annotations: Iterable[Annotation],
    names: Sequence[str],
    named: bool,
) -> None:
    """Write a row for each pair and field, the bouts beside that, and those as a BORIS project.

    Args:
        outputs: From `annotation_outputs`.
        recordings: What was read. If its seconds rest on an assumed rate, all three files say so.
        annotations: Of those. Only one is held at a time.
        names: Of the fields.
        named: Whether those are names of behaviours, which get a column.
    """
    followed = isinstance(recordings, Tracks) and recordings.view != "none"
    called = isinstance(recordings, Tracks) and recordings.called
    optional = _OptionalColumns(recordings.assumed_rate, named, called)
    bout_rows: list[list[object]] = []
    labelled: list[LabelledBout] = []

    def blocks() -> Iterator[list[ArrayLike]]:
        for annotation in annotations:
            subject = annotation.animal_name or f"animal {annotation.animal}"
            for bout in annotation.bouts():
                name = names[bout.field]
                row: list[object] = [bout.video, bout.field]
                row += [round(number, _DIGITS) for number in bout[2:]]
                if followed:
                    row.append(annotation.animal)
                bout_rows.append([*row, *optional.cells(name, annotation.animal_name).values()])
                labelled.append(LabelledBout(bout.video, bout.start, bout.end, name, subject))
            for first in range(0, len(annotation.seconds), _BLOCK):
                yield _block(annotation, slice(first, first + _BLOCK), optional)

    last = list(optional.cells("", ""))
    animal = ["animal"] if followed else []
    travel = _TRAVEL if followed else ()
    description = "Model-labelled by sta"
    if recordings.assumed_rate is not None:
        description += f", at an assumed {recordings.assumed_rate:g} frames a second"
    with outputs.writing() as stage:
        table, beside, project = (stage / name for name in outputs.names)
        write_columns(table, [*_COLUMNS, *animal, *travel, *last, "reason"], blocks())
        write_table(beside, [*Bout._fields, *animal, *last], bout_rows)
        origin = Path(recordings.origin)
        write_project(
            project, labelled, recordings.clocks, names, origin, outputs.folder, description
        )


def _block(annotation: Annotation, pairs: slice, optional: _OptionalColumns) -> list[ArrayLike]:
    """The columns of some pairs, which broadcast to `(pairs, K)`."""
    columns: list[ArrayLike] = [
        annotation.video,
        annotation.seconds[pairs, None].round(_DIGITS),
        np.arange(len(annotation.names)),
        annotation.probability[pairs].round(_DIGITS),
        annotation.speed[pairs].round(_DIGITS),
    ]
    if isinstance(annotation, AnimalAnnotation):
        columns.append(annotation.animal)
        columns += [getattr(annotation, name)[pairs, None].round(_DIGITS) for name in _TRAVEL]
    columns += optional.cells(list(annotation.names), annotation.animal_name).values()
    return [*columns, annotation.reason[pairs, None].astype(str)]
