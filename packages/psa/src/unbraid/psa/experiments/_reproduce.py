"""The papers' experiments, by name."""

import os
from collections.abc import Sequence
from typing import Any

from unbraid.psa.experiments import _additive, _points, _scenes
from unbraid.shared.config import choose
from unbraid.shared.errors import InputError
from unbraid.shared.processes import together
from unbraid.shared.report import Table
from unbraid.shared.training import check_seeds, output_folder


@together()
def reproduce(
    name: str, out: str | os.PathLike[str], *, seeds: Sequence[int] | None = None, **settings: Any
) -> Table:
    """Run one of the papers' experiments. The same call again goes on where it stopped.

    Args:
        name: `points`, `scenes` or `additive`. All generate their data.
        out: A folder for the runs, `metrics.json` and `report.html`.
        seeds: By default five, and for `scenes` three.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    experiment = choose("NAME", name, {"points": _points, "scenes": _scenes, "additive": _additive})
    seeds = experiment.SEEDS if seeds is None else seeds
    check_seeds(experiment.BASE, seeds, settings, experiment.VARIED)
    if name != "additive" and len(seeds) < 2:
        raise InputError(f"--seeds: {name} compares runs, so it needs two or more.")
    table: Table = experiment.run(
        output_folder(out, name, settings.get("overwrite", False)), seeds, settings
    )
    return table
