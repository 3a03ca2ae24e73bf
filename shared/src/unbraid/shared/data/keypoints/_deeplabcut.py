"""DeepLabCut's CSV and HDF5 files, whose columns are (scorer, [individual,] part, coordinate)."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._hdf5 import read_frame
from unbraid.shared.data.keypoints._keypoints import Keypoints, frames_of_index, on_clock
from unbraid.shared.data.tables import first_rows, read_table
from unbraid.shared.errors import InputError, Limits, note, warn

if TYPE_CHECKING:
    import h5py

Columns = Mapping[tuple[str, ...], NDArray[np.float64]]

_LANDMARKS = "single"  # the individual that holds the points which belong to no animal
_KNOWN_COORDINATES = frozenset({"x", "y", "z", "likelihood"})


def read_csv(path: Path, limits: Limits) -> Keypoints:
    """Read the CSV file of one video."""
    header_rows = [row[0] for row in first_rows(path)].index("coords") + 1
    table = read_table(path, header_rows=header_rows, max_cells=limits.max_cells)
    index, *labels = table.columns
    if table[index].dtype.kind not in "iuf":
        raise _training_labels_error(path)
    columns = {label: table[label].to_numpy(float) for label in labels}
    return _keypoints(columns, table[index].to_numpy(float), path, limits)


def read_hdf5(file: "h5py.File", path: Path, limits: Limits) -> Keypoints:
    """Read the open HDF5 file of one video."""
    tables = [group for group in file.values() if "pandas_type" in group.attrs]
    if len(tables) != 1:
        raise ValueError(f"it holds {len(tables)} tables, and not one")
    (table,) = tables
    columns = read_frame(table, limits)
    index = table["table"].fields("index")[:] if "table" in table else table.get("axis1")
    if index is None or index.dtype.kind not in "iuf":
        raise _training_labels_error(path)
    return _keypoints(columns, np.asarray(index, float), path, limits)


def _training_labels_error(path: Path) -> InputError:
    return InputError(
        f"{path} has no frame numbers in its first column, like the images that DeepLabCut is "
        "trained on. Give the file that analyze_videos writes for a video."
    )


def _keypoints(table: Columns, index: NDArray[np.float64], path: Path, limits: Limits) -> Keypoints:
    columns = {}
    landmarks = []
    for label, values in table.items():
        animal = label[1] if len(label) == 4 else ""
        name, coordinate = label[-2:]
        if animal == _LANDMARKS:
            landmarks.append(name)
        elif (animal, name, coordinate) in columns:
            raise InputError(f"{path} has the point {name} of several scorers. Keep one of them.")
        else:
            columns[animal, name, coordinate] = values
    if landmarks:
        note(f"{path}: {', '.join(dict.fromkeys(landmarks))} belong to no animal, and are unread.")
    animals = list(dict.fromkeys(animal for animal, _, _ in columns))
    names = list(dict.fromkeys(name for _, name, _ in columns))
    coordinates = {coordinate for _, _, coordinate in columns}
    if unknown := sorted(coordinates - _KNOWN_COORDINATES):
        warn(f"{path}: the columns {', '.join(unknown)} of each point are not used.")

    kinds = ["x", "y", "z", "likelihood"] if "z" in coordinates else ["x", "y", "likelihood"]
    values = np.full((len(animals), len(index), len(names), len(kinds)), np.nan)
    values[..., -1] = 1  # 3D files have no likelihood
    for (animal, name, kind), column in columns.items():
        if kind in kinds:
            values[animals.index(animal), :, names.index(name), kinds.index(kind)] = column
    frames, frame_rate = frames_of_index(index, path)
    if not np.array_equal(frames, np.arange(len(frames))):  # rows were dropped or reordered
        owners = np.arange(len(animals)).repeat(len(frames))
        rows = values.reshape(len(owners), len(names), len(kinds))
        values = on_clock(rows, owners, np.tile(frames, len(animals)), path, limits)
    return Keypoints(
        names=tuple(names),
        points=values[..., :-1],
        likelihood=values[..., -1],
        animals=tuple(animal for animal in animals if animal),
        fixed_animals=True,
        frame_rate=frame_rate,
    )
