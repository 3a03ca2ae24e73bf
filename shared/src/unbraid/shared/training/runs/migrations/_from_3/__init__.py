"""The step from format 3 to format 4, with one module for each subject that changed."""

from typing import Any

from unbraid.shared.training.runs.migrations._from_3 import (
    coda,
    images,
    objects,
    psa,
    sepclr,
    sta,
    tables,
    tracks,
)

_STEPS = {
    "psa": (psa.migrate, objects.migrate, images.migrate),
    "coda": (coda.migrate, images.migrate),
    "sepclr": (sepclr.migrate, tables.migrate, images.migrate),
    "sta": (sta.migrate, tracks.migrate, images.migrate),
}


def from_3(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    for step in _STEPS.get(record["method"], ()):
        step(record)
