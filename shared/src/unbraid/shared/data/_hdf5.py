"""Opening HDF5 files so that nothing in them runs, and nothing outside their folder is read."""

import io
import os
import pickle
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError, Limits, check_size, require
from unbraid.shared.storage import inside


def open_hdf5(path: Path, mode: str = "r") -> Any:
    """An `h5py.File`. It may draw on other files in its folder, unless it is to be written."""
    _check_links(path, path.parent if mode == "r" else None, set())
    return require("h5py", "hdf5").File(path, mode)


def _check_links(path: Path, folder: Path | None, seen: set[Path]) -> None:
    """Refuse a file that draws on any outside `folder`, or without a folder on any other at all."""
    seen.add(path.resolve())
    for name in _linked_files(path):
        if folder is None:
            raise InputError(
                f"The data links to {name}, so it cannot be copied. Save it as one file."
            )
        other = inside(folder, path.parent.relative_to(folder) / name)
        if other.resolve() not in seen:
            _check_links(other, folder, seen)


def _linked_files(path: Path) -> list[str]:
    """The names of the other files that its external links and virtual data sets point to."""
    h5py = require("h5py", "hdf5")
    others = []
    with h5py.File(path) as file:
        links: list[tuple[bytes, int]] = []
        file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        for key, kind in links:
            if kind == h5py.h5l.TYPE_EXTERNAL:
                others.append(os.fsdecode(file.id.links.get_val(key)[0]))
            elif kind == h5py.h5l.TYPE_HARD and isinstance(file[key], h5py.Dataset):
                item = file[key]
                if item.external:  # such bytes are looked for from the working folder
                    raise InputError(f"{path} keeps its values in another file. Save it as one.")
                if item.is_virtual:
                    others += [part.file_name for part in item.virtual_sources()]
    return [name for name in others if name != "."]


class _PlainValues(pickle.Unpickler):
    """Reads lists, tuples, text and numbers. Without a class or a function, nothing can run."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError(f"its column names hold a {module}.{name}, which is never loaded")


def read_frame(group: Any, limits: Limits) -> dict[tuple[str, ...], NDArray[np.float64]]:
    """The columns of a DataFrame of numbers under several header rows, as pandas stores one.

    `pandas.read_hdf` would unpickle every attribute in the file.

    Returns:
        Each column by its headings, in their order.
    """
    if "table" in group:
        table = group["table"]
        fields = [name for name in table.dtype.names if name.startswith("values_block_")]
        check_size(group.file.filename, (len(table), table.dtype.itemsize // 8), "cells", limits)
        labels = [_plain(table.attrs[f"{field}_kind"]) for field in fields]
        blocks = [table.fields(field)[:] for field in fields]
        order = _plain(group.attrs["non_index_axes"])[0][1]
    else:
        names = [f"block{number}" for number in range(int(group.attrs["nblocks"]))]
        for name in names:
            check_size(group.file.filename, group[f"{name}_values"].shape, "cells", limits)
        labels = [_header(group, f"{name}_items") for name in names]
        blocks = [group[f"{name}_values"][:] for name in names]
        order = _header(group, "axis0")
    columns = {
        label: column.astype(float)
        for own, block in zip(labels, blocks, strict=True)
        for label, column in zip(own, block.T, strict=True)
    }
    return {tuple(map(str, label)): columns[label] for label in order}


def _plain(stored: bytes) -> Any:
    try:
        return _PlainValues(io.BytesIO(stored), encoding="utf-8").load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"its column names are damaged: {error}") from error


def _header(group: Any, axis: str) -> list[tuple[str, ...]]:
    rows = []
    for level in range(int(group.attrs[f"{axis}_nlevels"])):
        words, places = (group[f"{axis}_{part}{level}"][:] for part in ("level", "label"))
        if words.dtype.kind == "O":
            raise ValueError("its column names are Python objects, which are never loaded")
        rows.append([w.decode() if isinstance(w, bytes) else str(w) for w in words[places]])
    return list(zip(*rows, strict=True))
