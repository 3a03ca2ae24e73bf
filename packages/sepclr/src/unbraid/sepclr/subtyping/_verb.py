"""Giving each patient a subtype."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.exports import Export
from unbraid.sepclr.inference import TrainedSepCLR, opened
from unbraid.sepclr.subtyping._assignment import assign
from unbraid.sepclr.subtyping._definition import Definition, define
from unbraid.sepclr.subtyping._outcomes import check_outcomes, outcome_columns
from unbraid.sepclr.subtyping._result import Subtyping, describe
from unbraid.sepclr.subtyping._storage import load_definition
from unbraid.shared.errors import InputError

_SIDE_TABLES = ("markers", "axes", "outcomes", "survival")
_SURVIVAL_PLOT = ".survival.svg"


def subtypes(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: object,
    out: str | os.PathLike[str] | None = None,
    *,
    k: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Subtyping:
    """Sort patients into the subtypes of the run's own cohort, which mean the same for any data.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. Without groups, every row is taken for a target.
        out: A .csv, .tsv, .xlsx or .parquet file. The other tables go beside it, as
            `NAME.markers.csv` and the like. For AnnData it may be an .h5ad: a copy with more
            columns of `obs`.
        k: The number of subtypes. By default the evidence picks one, or none.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`, such as `outcome`: columns to compare the
            subtypes on, with `"TIME:EVENT"` for a time to an event.

    Returns:
        Each target's subtype, a verdict on each subtype, and their markers and outcomes.
    """
    model = opened(run)
    export = None
    if out is not None:
        export = Export.claim(out, data, _SIDE_TABLES, overwrite, more=[_SURVIVAL_PLOT])
    cohort = model.read(data, labelled=None, **options)
    if not cohort.is_target.any():
        raise InputError(f"{cohort.origin} has only controls, who have no subtypes.")
    outcomes = cohort.settings.outcome
    if "outcome" not in options:  # those are the run's own, and new patients may have none yet
        outcomes = tuple(name for name in outcomes if outcome_columns(cohort, name))
    check_outcomes(cohort, outcomes)
    definition = load_definition(model.run) or _defined_anew(model, cohort)
    found = describe(model, assign(model, definition, cohort, k), outcomes)
    if doubt := definition.doubt("finding").text:
        verdict = f"{found.verdict} The targets stand out from the controls. {doubt}"
        found = replace(found, verdict=verdict)
    if export is not None:
        _write(export, cohort, found)
    return found


def _defined_anew(model: TrainedSepCLR, cohort: Cohort) -> Definition:
    if cohort.is_target.all():
        raise InputError(
            f"{model.run.path} keeps no subtypes, so {cohort.origin} needs its controls too. Or "
            "run its train command again, which adds them and trains nothing."
        )
    return define(model, cohort, np.ones(len(cohort), bool))


def _write(export: Export, cohort: Cohort, found: Subtyping) -> None:
    by_row = found.patients.drop(columns="id").set_index(np.flatnonzero(cohort.is_target))
    obs = by_row.reindex(pd.RangeIndex(len(cohort))).astype({"subtype": float})
    beside = {name: getattr(found, name) for name in _SIDE_TABLES}
    plots = {}
    if len(found.survival):
        from unbraid.sepclr.subtyping._plots import survival_curves  # Matplotlib is slow to import

        plots[_SURVIVAL_PLOT] = survival_curves(found.survival)
    export.write(found.patients, beside, cohort, obs=obs, plots=plots)
