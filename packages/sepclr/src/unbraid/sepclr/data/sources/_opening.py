"""Telling the forms of a cohort apart."""

import os
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

import pandas as pd
from scipy import sparse

from unbraid.sepclr.data.cohort import Matrix
from unbraid.sepclr.data.sources._arrays import (
    GIVEN_ARRAYS,
    open_array_file,
    open_arrays,
    open_pairs,
)
from unbraid.sepclr.data.sources._files import SAMPLE_SUFFIXES, open_files, open_group_folders
from unbraid.sepclr.data.sources._source import KNOWN_LAYOUTS, Source
from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    distinct_names,
    existing,
    flat_obs,
    open_hdf5,
    read_anndata,
)
from unbraid.shared.data.tables import TABLE_SUFFIXES, TableOptions, is_in_parts, load_table
from unbraid.shared.errors import InputError, Limits


@runtime_checkable
class _AnnData(Protocol):
    X: Matrix
    obs: pd.DataFrame
    var_names: Sequence[str]
    layers: Mapping[str, Matrix]


def open_source(data: object, options: TableOptions, layer: str | None, limits: Limits) -> Source:
    """Open paths, a DataFrame, an AnnData with its `layer`, arrays or a data set."""
    if isinstance(data, tuple | list) and data and isinstance(data[0], str | os.PathLike):
        if len(data) > 1:
            return open_group_folders([existing(path) for path in data], limits)
        data = data[0]
    if isinstance(data, str | os.PathLike):
        return _open_path(existing(data), options, layer, limits)
    if isinstance(data, pd.DataFrame):
        return Source("the table given", data.rename(columns=str).reset_index(drop=True))
    if isinstance(data, _AnnData):
        if layer is not None and layer not in data.layers:
            raise InputError(f"--layer: the AnnData given has no {layer}.")
        values = data.layers[layer] if layer else data.X
        return _with_matrix("the AnnData given", values, list(data.var_names), flat_obs(data.obs))
    if isinstance(data, Mapping):
        return open_arrays(GIVEN_ARRAYS, data)
    if isinstance(data, tuple) and len(data) == 2:
        return open_arrays(GIVEN_ARRAYS, {"images": data[0], "labels": data[1]})
    if not (isinstance(data, Sized) and hasattr(data, "__getitem__") and len(data)):
        raise InputError(
            "Give a path, a DataFrame, (samples, labels), or a data set of such pairs."
        )
    if not hasattr(data, "shape") and isinstance(data[0], tuple):
        return open_pairs(data)
    return open_arrays(GIVEN_ARRAYS, {"images": data})


def _open_path(path: Path, options: TableOptions, layer: str | None, limits: Limits) -> Source:
    name = path.name.lower()
    _refuse_10x(path)
    if is_in_parts(path) or (path.is_file() and name.endswith(tuple(TABLE_SUFFIXES))):
        table = load_table(path, options)
        return Source(
            str(path),
            table.frame,
            root=path.parent,
            quantity=table.quantity,
            facts=frozenset(table.metadata),
            irrelevant={"decoys and contaminants": table.decoys},
        )
    if path.is_dir() or name.endswith(tuple(SAMPLE_SUFFIXES)):
        return open_files(path, limits)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return open_array_file(path, limits)
    if name.endswith(".h5ad"):
        return _with_matrix(str(path), *read_anndata(path, layer, limits))
    raise InputError(f"{path} is not in a known layout. {KNOWN_LAYOUTS}")


def _with_matrix(origin: str, values: Matrix, names: Sequence[str], obs: pd.DataFrame) -> Source:
    matrix = sparse.csr_array(values) if sparse.issparse(values) else values
    return Source(
        origin, obs, matrix=matrix, matrix_names=distinct_names(names), facts=frozenset(obs)
    )


def _refuse_10x(path: Path) -> None:
    folder = path if path.is_dir() else path.parent
    reader = ""
    if (path.is_dir() or ".mtx" in path.name) and any(folder.glob("*matrix.mtx*")):
        reader = f"read_10x_mtx({str(folder)!r})"
    elif path.suffix.lower() == ".h5":
        with suppress(OSError), open_hdf5(path) as file:  # reading it says what is wrong
            if any(f"{name}/barcodes" in file for name in file):
                reader = f"read_10x_h5({str(path)!r})"
    if reader:
        raise InputError(
            f"{path} is Cell Ranger's. Save it as AnnData, and give that with --phenotypes:\n"
            f"    import scanpy\n    scanpy.{reader}.write('cells.h5ad')"
        )
