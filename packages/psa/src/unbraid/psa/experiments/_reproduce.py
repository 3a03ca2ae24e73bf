"""The papers' experiments, by name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from unbraid.psa.experiments import _additive, _clevr, _points, _slots
from unbraid.shared.config import TrainConfig, choose, flag
from unbraid.shared.data import existing
from unbraid.shared.errors import InputError, reporting_warnings
from unbraid.shared.processes import together
from unbraid.shared.report import Table
from unbraid.shared.training import check_seeds, output_folder


@dataclass(frozen=True)
class _Experiment:
    run: Callable[..., Table]
    """From the outputs, the settings of all rows, the seeds and any data to the scores."""
    base: TrainConfig
    seeds: Sequence[int] = range(3)
    varied: Sequence[str] = ()
    """The settings that differ between its rows, and so cannot be given."""
    compares_seeds: bool = True
    needs_data: bool = False


_SLOT_MODELS = ("variant", "decoder")
_BLOCK_MODELS = ("decoder", "blocks")
_EXPERIMENTS = {
    "points": _Experiment(_points.run, _points.BASE, seeds=range(5)),
    "scenes": _Experiment(_slots.on_scenes, _slots.SCENES, varied=_SLOT_MODELS),
    "crowded": _Experiment(_slots.on_crowded_scenes, _slots.CROWDED_SCENES, varied=("variant",)),
    "discs": _Experiment(_slots.on_discs, _slots.DISCS, varied=_SLOT_MODELS),
    "photos": _Experiment(_slots.on_photos, _slots.PHOTOS, varied=("variant",), needs_data=True),
    "clevr": _Experiment(_clevr.run, _clevr.BASE, seeds=(0,), compares_seeds=False),
    "additivity": _Experiment(
        _additive.run, _additive.PAPER, varied=_BLOCK_MODELS, compares_seeds=False
    ),
    "additive": _Experiment(
        _additive.run, _additive.OURS, seeds=range(5), varied=_BLOCK_MODELS, compares_seeds=False
    ),
}


@together()
@reporting_warnings()
def reproduce(
    name: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    seeds: Sequence[int] | None = None,
    **settings: object,
) -> Table:
    """Run one of the papers' experiments. The same call again goes on where it stopped.

    Args:
        name: `points`, `scenes`, `crowded`, `discs` or `photos` for PSA, and `clevr` for a short
            check of that preset on a GPU. `additivity` trains the additive decoder as its paper
            does, and `additive` with our additions.
        out: A folder for the runs, `metrics.json` and `report.html`.
        data: For `photos`, a data set with masks. The others generate their data.
        seeds: By default three; five for `points` and `additive`, and one for `clevr`.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    experiment = choose("NAME", name, _EXPERIMENTS)
    if experiment.needs_data and data is None:
        raise InputError(f"--data: {name} needs the data set.")
    if data is not None and not experiment.needs_data:
        raise InputError(f"--data: {name} generates its own.")
    seeds = experiment.seeds if seeds is None else seeds
    check_seeds(experiment.base, seeds, settings, ("recipe", *experiment.varied))
    if experiment.compares_seeds and len(seeds) < 2:
        raise InputError(f"--seeds: {name} compares runs, so it needs two or more.")
    config = experiment.base.replace(**settings)
    unread = sorted(settings.keys() & config.unread_fields())
    if unread:
        raise InputError(f"{', '.join(map(flag, unread))} would have no effect on {name}.")
    run = experiment.run if data is None else partial(experiment.run, data=existing(data))
    return run(output_folder(out, name, config.overwrite), config, seeds)
