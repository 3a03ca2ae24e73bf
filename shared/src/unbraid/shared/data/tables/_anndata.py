"""AnnData's .h5ad files: a matrix that may be sparse, with a table of its rows."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.errors import InputError, Limits, check_size, require
from unbraid.shared.storage import atomic

if TYPE_CHECKING:
    from pandas import DataFrame

_SPARSE_ALLOWANCE = 4  # a stored value takes a fraction of the memory of a table's cell


class AnnotatedMatrix(NamedTuple):
    """What is read of an AnnData."""

    values: Any
    """`(M, F)`: an array, or a SciPy CSR array."""
    features: list[str]
    obs: "DataFrame"
    """A row per sample. Its names are in the column `id`, unless it had one so called."""


def read_anndata(path: Path, layer: str | None, limits: Limits) -> AnnotatedMatrix:
    """Read X, or a `layer`, or with `raw` the raw matrix. A sparse one stays sparse."""
    try:
        with open_hdf5(path) as file:
            places = {"X": "X", "raw": "raw/X"} | {n: f"layers/{n}" for n in file.get("layers", ())}
            places = {name: place for name, place in places.items() if place in file}
            if (name := layer or "X") not in places:
                raise InputError(f"--layer: {path} has no {name}. It has {', '.join(places)}.")
            var, obs = file["raw/var" if places[name] == "raw/X" else "var"], file["obs"]
            features = [str(feature) for feature in _column(var, var.attrs["_index"])]
            columns = {str(key): _column(obs, key) for key in obs.attrs["column-order"]}
            names = {"id": _column(obs, obs.attrs["_index"])}
            table = require("pandas", "tables").DataFrame(names | columns)
            return AnnotatedMatrix(_matrix(file[places[name]], path, limits), features, table)
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as AnnData: {error}. Write it again with anndata 0.8 or later."
        ) from error


def _matrix(stored: Any, path: Path, limits: Limits) -> Any:
    from scipy import sparse

    if hasattr(stored, "shape"):
        check_size(path, stored.shape, "cells", limits)
        return stored[:]
    check_size(f"A quarter of {path}", [len(stored["data"]) // _SPARSE_ALLOWANCE], "cells", limits)
    shape, ends = tuple(stored.attrs["shape"]), stored["indptr"][:]
    index = np.int32 if max(ends[-1], *shape) < 2**31 else np.int64
    parts = stored["data"].astype("f4")[:], stored["indices"].astype(index)[:], ends.astype(index)
    kind = sparse.csr_array if stored.attrs["encoding-type"] == "csr_matrix" else sparse.csc_array
    return kind(parts, shape=shape).tocsr()


def _column(frame: Any, name: str) -> Any:
    pandas, stored = require("pandas", "tables"), frame[name]
    if hasattr(stored, "shape"):
        values = stored.asstr()[:] if stored.dtype.kind in "OS" else stored[:]
        if "categories" not in stored.attrs:  # where anndata 0.7 keeps them
            return values
        codes, kinds = values, _column(frame["__categories"], name)
    elif "codes" in stored:
        codes, kinds = stored["codes"][:], _column(stored, "categories")
    else:
        return pandas.Series(_column(stored, "values")).mask(stored["mask"][:])
    return pandas.Series(kinds).reindex(codes).to_numpy()


def write_anndata(
    source: Path,
    out: Path,
    rows: Sequence[int] | NDArray[np.intp],
    obsm: Mapping[str, NDArray[Any]],
    obs: Mapping[str, NDArray[Any]],
) -> None:
    """Copy `source`, and add numbers that belong to its `rows`. Other rows get NaN."""
    h5py = require("h5py", "hdf5")
    with atomic(out) as scratch:
        shutil.copyfile(source, scratch)
        # Through a Python file, HDF5 reports a full disk as an error, and does not crash.
        open_hdf5(scratch, "r+").close()
        with scratch.open("r+b") as copy, h5py.File(copy, "r+") as file:
            table = file["obs"]
            names = list(dict.fromkeys([*table.attrs["column-order"], *obs]))
            table.attrs["column-order"] = np.array(names, h5py.string_dtype())
            if "obsm" not in file:
                file.create_group("obsm").attrs.update(_encoding("dict", "0.1.0"))
            count = len(_column(table, table.attrs["_index"]))
            for group, arrays in ((file["obsm"], obsm), (table, obs)):
                for name, values in arrays.items():
                    whole = np.full((count, *values.shape[1:]), np.nan, np.float32)
                    whole[rows] = values
                    group.pop(name, None)
                    group.create_dataset(name, data=whole).attrs.update(_encoding("array", "0.2.0"))


def _encoding(kind: str, version: str) -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}
