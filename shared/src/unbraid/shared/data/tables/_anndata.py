"""AnnData's .h5ad files: a matrix that may be sparse, with a table of its rows."""

import shutil
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.errors import InputError, Limits, check_size, require
from unbraid.shared.storage import atomic

if TYPE_CHECKING:
    import h5py
    from pandas import Categorical, DataFrame
    from scipy.sparse import csr_matrix

_SPARSE_ALLOWANCE = 4  # a stored value takes a fraction of the memory of a table's cell


class AnnotatedMatrix(NamedTuple):
    """What is read of an AnnData."""

    values: "NDArray[np.number] | csr_matrix"
    """`(M, F)`."""
    features: list[str]
    obs: "DataFrame"
    """A row per sample. Its names are in the column `id`, unless it had one so called."""


def read_anndata(path: Path, layer: str | None, limits: Limits) -> AnnotatedMatrix:
    """Read X, or a `layer`, or with `raw` the raw matrix. A sparse one stays sparse."""
    try:
        with open_hdf5(path) as file:
            places = {"X": "X", "raw": "raw/X"}
            places |= {name: f"layers/{name}" for name in file.get("layers", ())}
            places = {name: place for name, place in places.items() if place in file}
            name = layer or "X"
            if name not in places:
                raise InputError(f"--layer: {path} has no {name}. It has {', '.join(places)}.")
            var = _read(file["raw/var" if places[name] == "raw/X" else "var"])
            obs = flat_obs(_read(file["obs"]))
            values = _matrix(file[places[name]], path, limits)
            return AnnotatedMatrix(values, var.index.astype(str).tolist(), obs)
    except InputError:
        raise
    except Exception as error:  # anndata has types of its own
        raise InputError(
            f"{path} cannot be read as AnnData: {error}. Write it again with anndata 0.8 or later."
        ) from error


def flat_obs(obs: "DataFrame") -> "DataFrame":
    """A table of rows with plain columns, and their names as `id` unless a column is so called."""
    plain = obs.astype(object).where(obs.notna(), np.nan).infer_objects()
    return plain.reset_index(drop="id" in obs, names=None if "id" in obs else "id")


def _read(element: "h5py.HLObject") -> Any:
    """An array, a sparse matrix or a DataFrame, whichever is stored."""
    with warnings.catch_warnings(action="ignore"):  # of the formats of earlier versions
        return require("anndata.io", "anndata").read_elem(element)


def _matrix(
    stored: "h5py.HLObject", path: Path, limits: Limits
) -> "NDArray[np.number] | csr_matrix":
    if hasattr(stored, "shape"):
        check_size(path, stored.shape, "cells", limits)
        return _read(stored)
    check_size(f"A quarter of {path}", [len(stored["data"]) // _SPARSE_ALLOWANCE], "cells", limits)
    return _read(stored).astype(np.float32, copy=False).tocsr()


def write_anndata(
    source: Path,
    out: Path,
    rows: Sequence[int] | NDArray[np.intp],
    obsm: Mapping[str, NDArray[np.generic]],
    obs: Mapping[str, NDArray[np.generic]],
    categories: Collection[str] = (),
) -> None:
    """Copy `source`, and add values that belong to its `rows`. Other rows get NaN.

    The `categories` among `obs` are whole numbers, which are stored as scanpy's clusters are.
    """
    hdf5 = require("h5py", "hdf5")
    write = require("anndata.io", "anndata").write_elem
    with atomic(out) as scratch:
        shutil.copyfile(source, scratch)
        # Through a Python file, HDF5 reports a full disk as an error, and does not crash.
        open_hdf5(scratch, "r+").close()
        with scratch.open("r+b") as copy, hdf5.File(copy, "r+") as file:
            table = file["obs"]
            names = list(dict.fromkeys([*table.attrs["column-order"], *obs]))
            table.attrs["column-order"] = np.array(names, hdf5.string_dtype())
            if "obsm" not in file:
                write(file, "obsm", {})
            count = len(_read(table[table.attrs["_index"]]))
            for group, arrays in ((file["obsm"], obsm), (table, obs)):
                for name, values in arrays.items():
                    kind = object if values.dtype == object else np.float32
                    whole = np.full((count, *values.shape[1:]), np.nan, kind)
                    whole[rows] = values
                    write(group, name, _categorical(whole) if name in categories else whole)


def _categorical(values: NDArray[np.generic]) -> "Categorical":
    pandas = require("pandas", "tables")
    found = pandas.Categorical(values)
    names = [f"{name:g}" if isinstance(name, float) else name for name in found.categories.tolist()]
    return found.from_codes(found.codes, pandas.Index(names, object))
