"""Every form of a cohort, brought to one: a table, and the samples if they are not in it."""

import os
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.config import Layout
from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    VOLUME_SUFFIXES,
    ArrayFile,
    ArrayImages,
    ArrayVolumes,
    ImageFiles,
    ImageSet,
    VolumeFiles,
    announce_unread,
    as_array,
    distinct_names,
    existing,
    flat_obs,
    is_in_parts,
    is_multiframe,
    is_unknown,
    list_files,
    match_names,
    open_hdf5,
    read_anndata,
    read_table,
    series_folders,
    without_labels,
)
from unbraid.shared.errors import InputError, Limits, check_size, warn

GIVEN_ARRAYS = "the arrays given"

_KNOWN = (
    "Known layouts: a CSV, TSV, xlsx or Parquet table of features or of paths; AnnData; an "
    ".npz of images and labels; "
    " a folder with one subfolder of images or volumes per group, or those subfolders."
)
_SAMPLE_KEYS = ("images", "image", "volumes", "features")
_FILES = IMAGE_SUFFIXES | VOLUME_SUFFIXES


class Source(NamedTuple):
    """A row of `table` per sample. Paths in it are relative to `root`."""

    origin: str
    table: pd.DataFrame
    samples: ImageSet | None = None
    root: Path = Path()
    matrix: Any = None
    """Features that are kept apart from the table: `(M, F)`, dense or CSR."""
    matrix_names: Sequence[str] = ()
    facts: frozenset[str] = frozenset()
    """Columns of the table that are features only if they are named."""


def open_source(data: Any, text: Sequence[str], layout: Layout, limits: Limits) -> Source:
    """Open paths, a DataFrame, arrays or a data set. The columns in `text` are never numbers."""
    if isinstance(data, tuple | list) and data and isinstance(data[0], str | os.PathLike):
        if len(data) > 1:
            return _folders([existing(path) for path in data], limits)
        data = data[0]
    if isinstance(data, str | os.PathLike):
        return _path(existing(data), text, layout, limits)
    if all(hasattr(data, part) for part in ("obs", "var_names", "layers")):
        if layout.layer not in (None, *data.layers):
            raise InputError(f"--layer: the AnnData given has no {layout.layer}.")
        values = data.layers[layout.layer] if layout.layer else data.X
        return _matrix("the AnnData given", values, list(data.var_names), flat_obs(data.obs))
    if isinstance(data, pd.DataFrame):
        return Source("the table given", data.rename(columns=str).reset_index(drop=True))
    if isinstance(data, Mapping):
        return _arrays(GIVEN_ARRAYS, data)
    if isinstance(data, tuple) and len(data) == 2:
        return _arrays(GIVEN_ARRAYS, {"images": data[0], "labels": data[1]})
    if not (isinstance(data, Sized) and hasattr(data, "__getitem__") and len(data)):
        raise InputError(
            "Give a path, a DataFrame, (samples, labels), or a data set of such pairs."
        )
    if not hasattr(data, "shape") and isinstance(data[0], tuple):
        labels = [as_array(label).item() for label in _Column(data, 1)]
        return _arrays("the data set given", {"images": _Column(data, 0), "labels": labels})
    return _arrays(GIVEN_ARRAYS, {"images": data})


def files_of(root: Path, names: Sequence[str], limits: Limits) -> ImageSet:
    """Images or volumes, whichever the names are."""
    volumes = [
        name.lower().endswith(tuple(VOLUME_SUFFIXES))
        or (not name.lower().endswith(tuple(IMAGE_SUFFIXES)) and (root / name).is_dir())
        for name in names
    ]
    if names and is_multiframe(root / names[0]):
        volumes = [flag or is_multiframe(root / n) for flag, n in zip(volumes, names, strict=True)]
    if any(volumes) and not all(volumes):
        both = f"{names[volumes.index(True)]} and {names[volumes.index(False)]}"
        raise InputError(f"{root} mixes volumes and images, such as {both}. Give one kind.")
    if all(volumes):
        return VolumeFiles(root, names, limits)
    return ImageFiles(root, names, limits)


class _Column(Sequence[Any]):
    """One part of each item of a data set."""

    def __init__(self, dataset: Any, part: int) -> None:
        self.dataset, self.part = dataset, part

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if index >= len(self):
            raise IndexError(index)
        return self.dataset[index][self.part]


def _path(path: Path, text: Sequence[str], layout: Layout, limits: Limits) -> Source:
    suffix = path.suffix.lower()
    _refuse_10x(path)
    if is_in_parts(path):
        return Source(str(path), _table(path, text, layout, limits), root=path.parent)
    if path.is_dir() or path.name.lower().endswith(tuple(_FILES)):
        root, names = (path, _samples_in(path)) if path.is_dir() else (path.parent, [path.name])
        if not names:
            inside = list_files(path, TABLE_SUFFIXES | ARRAY_SUFFIXES)
            hint = f"Did you mean {path / inside[0]}?" if inside else _KNOWN
            raise InputError(f"{path} holds no images or volumes. {hint}")
        table = pd.DataFrame({"id": names})
        if any("/" in name for name in names):
            table["group"] = [name.partition("/")[0] if "/" in name else None for name in names]
            table["folder"] = [name.rpartition("/")[0] for name in names]
        return Source(str(path), table, files_of(root, names, limits))
    if suffix in ARRAY_SUFFIXES:
        file = ArrayFile(path)
        _check_sizes(file, limits)
        return _arrays(str(path), {name: file.find([name]) for name in file.names})
    if suffix == ".h5ad":
        return _matrix(str(path), *read_anndata(path, layout.layer, limits))
    if path.name.lower().endswith(tuple(TABLE_SUFFIXES)):
        return Source(str(path), _table(path, text, layout, limits), root=path.parent)
    raise InputError(f"{path} is not in a known layout. {_KNOWN}")


def _refuse_10x(path: Path) -> None:
    folder, reader = path if path.is_dir() else path.parent, ""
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


def _samples_in(folder: Path) -> list[str]:
    """Its images and volumes, less their labels. A folder of DICOM slices is one volume."""
    if names := without_labels(folder, list_files(folder, _FILES)):
        announce_unread(folder, _FILES)
    return series_folders(folder, names)


def _table(path: Path, text: Sequence[str], layout: Layout, limits: Limits) -> pd.DataFrame:
    options = {name: getattr(layout, name) for name in ("encoding", "missing", "transpose")}
    return read_table(path, text=text, max_cells=limits.max_cells, **options)


def _matrix(origin: str, values: Any, names: Sequence[str], obs: pd.DataFrame) -> Source:
    if sparse.issparse(values):
        values = sparse.csr_array(values)
    distinct = distinct_names(names)
    return Source(origin, obs, matrix=values, matrix_names=distinct, facts=frozenset(obs))


def join_phenotypes(
    source: Source, key: str | None, text: Sequence[str], layout: Layout, limits: Limits
) -> tuple[Source, str]:
    """Add the columns of `layout.phenotypes`, less the rows that it lacks. Also gives the ids'."""
    path = existing(str(layout.phenotypes))
    other = _table(path, text, layout.replace(transpose=False), limits)

    def key_of(table: pd.DataFrame) -> str:
        named = (name for name in table if name.casefold() == (key or "id").casefold())
        return str(next(named, table.columns[0]))

    own, theirs = key_of(source.table), key_of(other)
    other.index = pd.Index(as_text(other.pop(theirs)))
    other = other[other.index != ""]
    if other.index.has_duplicates:
        twice = other.index[other.index.duplicated()][0]
        raise InputError(f"--phenotypes: {path} has several rows whose {theirs} is {twice}.")
    ids = as_text(source.table[own])
    matches = match_names(ids.tolist(), other.index, people=True)
    for name, several in ((name, some) for name, some in matches.items() if len(some) > 1):
        raise InputError(f"--phenotypes: {name} could be {' or '.join(several[:2])} of {path}.")
    keys = np.array([matches.get(name, [""])[0] for name in ids.tolist()])
    if not (found := keys != "").any():
        raise InputError(
            f"--phenotypes: no {theirs} of {path}, such as {other.index[0]}, is among the {own} of "
            f"{source.origin}, such as {ids[0]}. Name the column with --id. If features are in "
            "rows, pass --transpose."
        )
    if not found.all():
        warn(
            f"{(~found).sum()} row(s) of {source.origin}, such as {ids[~found][0]}, are not in "
            f"{path}, and are left out."
        )
    added, table = other.loc[keys[found]].drop(columns=own, errors="ignore"), source.table[found]
    if len(set(keys[found])) < len(set(ids[found])):  # several scans are one person's
        added = added.assign(subject=added.get("subject", keys[found]))
    given = {name.casefold(): name for name in added}
    twice = [name for name in table if name.casefold() in given and name != own]
    for name in twice:
        if (as_text(table[name]) != as_text(added[given[name.casefold()]])).any():
            warn(f"{source.origin} and {path} differ in {name}. That of --phenotypes is used.")
    table = pd.concat([table.drop(columns=twice), added.set_axis(table.index)], axis=1)
    return source._replace(table=table, facts=source.facts | set(added) - set(twice)), own


def as_text(column: pd.Series) -> NDArray[np.str_]:
    """Missing cells become empty, and 1.0 becomes 1."""
    codes, cells = pd.factorize(column)
    names = (str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in cells)
    return np.take([*("" if is_unknown(name) else name for name in names), ""], np.asarray(codes))


def _check_sizes(file: ArrayFile, limits: Limits) -> None:
    for name in (name for name in _SAMPLE_KEYS if name in file.names):
        shape = file.shape(name)
        if len(shape) == 2:
            check_size(f"The table of {file.path}", shape, "cells", limits)
        elif len(shape) == 5:
            check_size(f"Each volume of {file.path}", shape[2:], "voxels", limits)
        else:
            file.check_pixels([name], limits)


def _folders(folders: Sequence[Path], limits: Limits) -> Source:
    rows, paths = [], []
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise InputError(
            "Groups are named after their folders, so give folders of different names."
        )
    for folder in folders:
        names = _samples_in(folder) if folder.is_dir() else []
        if not names:
            raise InputError(f"{folder} is not a folder of images or volumes. {_KNOWN}")
        group = folder.resolve().name
        rows += [
            {
                "id": f"{group}/{name}",
                "group": group,
                "folder": f"{group}/{name}".rpartition("/")[0],
            }
            for name in names
        ]
        paths += [str(folder / name) for name in names]
    origin = " and ".join(map(str, folders))
    return Source(origin, pd.DataFrame(rows), files_of(Path(), paths, limits))


def _arrays(origin: str, arrays: Mapping[str, Any]) -> Source:
    keys = [key for key in _SAMPLE_KEYS if key in arrays]
    if not keys:
        raise InputError(f"{origin} has no array called images; it holds {', '.join(arrays)}.")
    stack, samples = arrays[keys[0]], None
    origin = stack.origin if isinstance(stack, ImageSet) else origin
    count = stack.shape[0] if hasattr(stack, "shape") else len(stack)
    if count == 0:
        raise InputError(f"{origin} holds no samples.")
    if isinstance(stack, pd.DataFrame):
        table = stack.rename(columns=str).reset_index(drop=True)
    elif (axes := as_array(stack[0]).ndim) == 1:
        table = pd.DataFrame([_numpy(stack[i]) for i in range(count)], dtype=float).add_prefix("x")
    else:
        table = pd.DataFrame(index=range(count))
        images = stack if isinstance(stack, ImageSet) else ArrayImages(stack)
        samples = ArrayVolumes(stack) if axes == 4 else images
        samples.origin = origin
    for name, values in arrays.items():
        if name in (keys[0], "class_names"):
            continue
        shape = values.shape if hasattr(values, "shape") else np.shape(values)
        if not shape or tuple(shape[1:]) not in {(), (1,)}:
            continue
        column = _numpy(values).ravel()
        if len(column) == count:
            table[name] = column
        elif name == "labels":
            raise InputError(f"{origin} has {count} samples but {len(column)} labels.")
    if "class_names" in arrays and "labels" in table:
        table.attrs["class_names"] = dict(enumerate(map(str, _numpy(arrays["class_names"]))))
    return Source(origin, table, samples)


def _numpy(values: Any) -> Any:
    array = as_array(values[:])
    return array.astype(str) if array.dtype.kind == "S" else array
