"""Giving results back in the form that the data came in."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.shared.data import table_outputs, write_anndata, write_table
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs

_WORDS = ("subtype", "explained_by")


def only_path(data: Any) -> Path | None:
    """The file or folder, if the data is exactly one."""
    single = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return Path(single).expanduser() if isinstance(single, str | os.PathLike) else None


def export_outputs(out: str | os.PathLike[str], data: Any, side: str, overwrite: bool) -> Outputs:
    """Claim a table or an .h5ad, and the table `NAME.side` beside it, before the work."""
    suffix, source = Path(out).suffix.lower(), only_path(data)
    if suffix == ".h5ad" and (source is None or source.suffix.lower() != ".h5ad"):
        raise InputError("--out: an .h5ad is a copy of the data, so that must be an .h5ad too.")
    beside = [f".{side}{suffix.replace('.h5ad', '.csv')}"]
    return table_outputs(out, ".h5ad", beside=beside, sources=[source], overwrite=overwrite)


def export(
    outputs: Outputs,
    data: Any,
    cohort: Cohort,
    tables: tuple[pd.DataFrame, pd.DataFrame],
    obsm: Mapping[str, NDArray[Any]],
    obs: Mapping[str, NDArray[Any]],
) -> None:
    """Write the first table, and beside it the second unless that is empty.

    An .h5ad gets `obsm` and `obs` in place of the first. They have a row per row of `cohort`.
    """
    with outputs.writing_file() as path:
        if path.suffix.lower() == ".h5ad":
            write_anndata(Path(only_path(data) or ""), path, cohort.places, obsm, obs, _WORDS)
        else:
            write_frame(path, tables[0])
        if len(tables[1]):
            write_frame(path.with_name(outputs.names[1]), tables[1])


def write_frame(path: Path, table: pd.DataFrame) -> None:
    """Write a table, with empty cells for what is missing."""
    if table.isna().any(axis=None):
        table = table.astype(object).where(table.notna(), None)
    write_table(path, list(table.columns), table.itertuples(index=False))
