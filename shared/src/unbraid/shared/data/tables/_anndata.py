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
    from pandas import DataFrame

_SPARSE_ALLOWANCE = 4  # a stored value takes a fraction of the memory of a table's cell


class AnnotatedMatrix(NamedTuple):
    """What is read of an AnnData."""

    values: Any
    """`(M, F)`: an array, or a SciPy CSR matrix."""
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
            features, table = _read(var).index.astype(str).tolist(), flat_obs(_read(obs))
            return AnnotatedMatrix(_matrix(file[places[name]], path, limits), features, table)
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


def _read(element: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of the formats of earlier versions
        return require("anndata.io", "anndata").read_elem(element)


def _matrix(stored: Any, path: Path, limits: Limits) -> Any:
    if hasattr(stored, "shape"):
        check_size(path, stored.shape, "cells", limits)
        return _read(stored)
    check_size(f"A quarter of {path}", [len(stored["data"]) // _SPARSE_ALLOWANCE], "cells", limits)
    return _read(stored).astype(np.float32, copy=False).tocsr()


def write_anndata(
    source: Path,
    out: Path,
    rows: Sequence[int] | NDArray[np.intp],
    obsm: Mapping[str, NDArray[Any]],
    obs: Mapping[str, NDArray[Any]],
    categories: Collection[str] = (),
) -> None:
    """Copy `source`, and add values that belong to its `rows`. Other rows get NaN.

    The `categories` among `obs` are whole numbers, which are stored as scanpy's clusters are.
    """
    h5py, write = require("h5py", "hdf5"), require("anndata.io", "anndata").write_elem
    with atomic(out) as scratch:
        shutil.copyfile(source, scratch)
        # Through a Python file, HDF5 reports a full disk as an error, and does not crash.
        open_hdf5(scratch, "r+").close()
        with scratch.open("r+b") as copy, h5py.File(copy, "r+") as file:
            table = file["obs"]
            names = list(dict.fromkeys([*table.attrs["column-order"], *obs]))
            table.attrs["column-order"] = np.array(names, h5py.string_dtype())
            if "obsm" not in file:
                write(file, "obsm", {})
            count = len(_read(table[table.attrs["_index"]]))
            for group, arrays in ((file["obsm"], obsm), (table, obs)):
                for name, values in arrays.items():
                    kind = object if values.dtype == object else np.float32
                    whole = np.full((count, *values.shape[1:]), np.nan, kind)
                    whole[rows] = values
                    write(group, name, _categorical(whole) if name in categories else whole)


def _categorical(values: NDArray[Any]) -> Any:
    found = require("pandas", "tables").Categorical(values)
    names = [f"{v:g}" if isinstance(v, float) else v for v in found.categories.tolist()]
    return found.from_codes(found.codes, require("pandas", "tables").Index(names, object))
