"""Cohorts that are arrays, in memory or in a file such as an .npz."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.sources._source import Source
from unbraid.shared.data import ArrayFile, ArrayImages, ArrayVolumes, ImageSet, as_array
from unbraid.shared.errors import InputError, Limits, check_size

GIVEN_ARRAYS = "the arrays given"

Stack = Any
"""An array, a tensor, an HDF5 data set, a DataFrame or a list. They share only their indexing."""

_SAMPLE_KEYS = ("images", "image", "volumes", "features")


def open_array_file(path: Path, limits: Limits) -> Source:
    """An .npz or HDF5 file, whose sizes are checked before it is read."""
    file = ArrayFile(path)
    for name in _SAMPLE_KEYS:
        if name not in file.names:
            continue
        shape = file.shape(name)
        if len(shape) == 2:
            check_size(f"The table of {file.path}", shape, "cells", limits)
        elif len(shape) == 5:
            check_size(f"Each volume of {file.path}", shape[2:], "voxels", limits)
        else:
            file.check_pixels([name], limits)
    return open_arrays(str(path), {name: file.find([name]) for name in file.names})


def open_pairs(dataset: Stack) -> Source:
    """A data set of `(sample, label)`."""
    labels = [as_array(label).item() for label in _Part(dataset, 1)]
    return open_arrays("the data set given", {"images": _Part(dataset, 0), "labels": labels})


def open_arrays(origin: str, arrays: Mapping[str, Stack]) -> Source:
    """The samples, and as columns any other arrays that have one value for each."""
    key = next((key for key in _SAMPLE_KEYS if key in arrays), None)
    if key is None:
        raise InputError(f"{origin} has no array called images; it holds {', '.join(arrays)}.")
    stack = arrays[key]
    if isinstance(stack, ImageSet):
        origin = stack.origin
    count = stack.shape[0] if hasattr(stack, "shape") else len(stack)
    if count == 0:
        raise InputError(f"{origin} holds no samples.")
    table, samples = _table_and_samples(stack, count)
    if samples is not None:
        samples.origin = origin

    for name, values in arrays.items():
        if name in {key, "class_names"}:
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


def _table_and_samples(stack: Stack, count: int) -> tuple[pd.DataFrame, ImageSet | None]:
    """Vectors are a table's rows. Images and volumes get a table without columns."""
    if isinstance(stack, pd.DataFrame):
        return stack.rename(columns=str).reset_index(drop=True), None
    axes = as_array(stack[0]).ndim
    if axes == 1:
        rows = [_numpy(stack[row]) for row in range(count)]
        return pd.DataFrame(rows, dtype=float).add_prefix("x"), None
    empty = pd.DataFrame(index=range(count))
    if axes == 4:
        return empty, ArrayVolumes(stack)
    return empty, stack if isinstance(stack, ImageSet) else ArrayImages(stack)


def _numpy(values: Stack) -> NDArray[np.generic]:
    array = as_array(values[:])
    return array.astype(str) if array.dtype.kind == "S" else array


class _Part(Sequence[Stack]):
    """One part of each item of a data set."""

    def __init__(self, dataset: Stack, part: int) -> None:
        self.dataset = dataset
        self.part = part

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int | slice) -> Stack:
        if isinstance(index, int) and index >= len(self):
            raise IndexError(index)
        return self.dataset[index][self.part]
