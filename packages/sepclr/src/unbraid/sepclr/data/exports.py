"""Giving results back in the form that the data came in."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.shared.data import write_anndata
from unbraid.shared.errors import InputError
from unbraid.shared.report import check_table_path, write_table
from unbraid.shared.storage import check_not_source, make_folder


def only_path(data: Any) -> Path | None:
    """The file or folder, if the data is exactly one."""
    single = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return Path(single).expanduser() if isinstance(single, str | os.PathLike) else None


def check_export(out: str | os.PathLike[str], data: Any, columns: Sequence[str]) -> Path:
    """Refuse a place that `export` could not write to, before the work that fills it."""
    path, source = Path(out).expanduser(), only_path(data)
    if path.suffix.lower() != ".h5ad":
        check_table_path(path, columns)
    elif source is None or source.suffix.lower() != ".h5ad":
        raise InputError("--out: an .h5ad is a copy of the data, so that must be an .h5ad too.")
    check_not_source(path, source)
    make_folder(path.parent)
    return path


def export(
    path: Path,
    data: Any,
    cohort: Cohort,
    table: pd.DataFrame,
    obsm: Mapping[str, NDArray[Any]],
    obs: Mapping[str, NDArray[Any]],
) -> None:
    """Write the `table`; or else `obsm` and `obs`, which have a row per row of `cohort`."""
    if path.suffix.lower() == ".h5ad":
        write_anndata(Path(only_path(data) or ""), path, cohort.places, obsm, obs)
    else:
        write_frame(path, table)


def write_frame(path: Path, table: pd.DataFrame) -> None:
    """Write a table, with empty cells for what is missing."""
    if table.isna().any(axis=None):
        table = table.astype(object).where(table.notna(), None)
    write_table(path, list(table.columns), table.itertuples(index=False))
