"""From a file to a DataFrame. This needs the extra `tables`, which `_reading` checks for."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from unbraid.shared.data.tables._layout import column_names, find_layout
from unbraid.shared.data.tables._marks import is_id_name
from unbraid.shared.data.tables._numbers import read_numbers
from unbraid.shared.data.tables._options import LoadedTable, TableOptions
from unbraid.shared.data.tables._transposed import is_gct, transposed
from unbraid.shared.data.tables._words import one_spelling
from unbraid.shared.data.tables.formats import delimited, parquet, workbook
from unbraid.shared.data.tables.formats.grid import Cells, Grid
from unbraid.shared.errors import InputError, OverLimitError

_WORKBOOKS = frozenset({".xlsx", ".xlsm", ".xlsb", ".ods"})
_OLD_OFFICE = bytes.fromhex("d0cf11e0")  # how a true .xls starts; many instruments' are text
_EXACT_DIGITS = 15  # a float keeps no more
_GCT_MISSING = "-666"


def load_file(path: Path, options: TableOptions) -> LoadedTable:
    """Read a text file or a workbook."""
    grid = _read_grid(path, options)
    if not len(grid.rows):
        raise InputError(f"{path} is empty.")
    if is_gct(grid):
        return _load_transposed(
            path, grid, replace(options, missing=[*options.missing, _GCT_MISSING])
        )
    if options.transpose:
        return _load_transposed(path, grid, options)
    if options.header_rows > 1:
        return LoadedTable(_with_header_rows(path, grid, options))
    layout = find_layout(path, grid, header_rows=None)
    names = column_names(path, [layout.header[place] for place in layout.columns], layout.columns)
    frame = _typed(path, grid.cells(names, layout.columns, layout.body), options)
    if frame.iloc[:, 0].isna().any():
        frame = frame.dropna(how="all").reset_index(drop=True)
    return LoadedTable(frame)


def load_parquet(path: Path, parts: Sequence[Path], options: TableOptions) -> LoadedTable:
    """Read Parquet. Its columns of text are read as those of any other file are."""
    frame = parquet.read_frame(path, parts, options.max_cells)
    if options.transpose:
        return _load_transposed(path, parquet.as_grid(frame), options)
    typed = frame.select_dtypes(["number", "bool", "datetime", "datetimetz"]).columns
    ordered = [name for name in frame.select_dtypes("category") if frame[name].cat.ordered]
    names = [name for name in frame if name not in typed and name not in ordered]
    if names and len(frame):
        grid = parquet.as_grid(frame[names])
        cells = grid.cells(names, range(len(names)), np.arange(1, grid.height))
        frame[names] = _typed(path, cells, options)
    return LoadedTable(frame)


def _read_grid(path: Path, options: TableOptions) -> Grid:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a table.")
    if path.suffix.lower() == ".numbers":
        raise InputError(f"{path} cannot be read in this format. Save it as xlsx or CSV.")
    with path.open("rb") as file:
        start = file.read(len(_OLD_OFFICE))
    if not start:
        raise InputError(f"{path} is empty.")
    is_workbook = (
        path.suffix.lower() in _WORKBOOKS or start == _OLD_OFFICE or zipfile.is_zipfile(path)
    )
    try:
        if (workbook if is_workbook else delimited).has_more_cells(path, options.max_cells):
            raise OverLimitError(
                f"{path} has more than {options.max_cells:,} cells, the limit. Drop columns or "
                "rows, or raise --max-cells."
            )
        if is_workbook:
            return workbook.read_grid(path, options)
        return delimited.read_grid(path, options.encoding)
    except delimited.DAMAGED as error:
        raise InputError(f"{path} is damaged or cut short: {error}. Copy it again.") from error


def _load_transposed(path: Path, grid: Grid, options: TableOptions) -> LoadedTable:
    table = transposed(path, grid, options)
    frame = _typed(path, table.cells, options)
    ids = _text_series([name or None for name in table.ids]).rename(table.id_heading)
    return LoadedTable(
        pd.concat([ids, frame], axis=1), table.quantity, table.metadata, table.decoys
    )


def _with_header_rows(path: Path, grid: Grid, options: TableOptions) -> pd.DataFrame:
    layout = find_layout(path, grid, options.header_rows)
    last = int(np.flatnonzero(grid.rows == layout.body[0])[0])
    rows = [grid.row(row) for row in grid.rows[last - options.header_rows : last]]
    labels = [tuple(row[place] for row in rows) for place in layout.columns]
    names = [f"{' '.join(label)} ({place + 1})" for place, label in enumerate(labels)]
    frame = _typed(path, grid.cells(names, layout.columns, layout.body), options)
    return frame.set_axis(pd.MultiIndex.from_tuples(labels), axis=1)


def _typed(path: Path, cells: Cells, options: TableOptions) -> pd.DataFrame:
    """A column of integers, floats or text for each of `cells`."""
    names = np.array(cells.names, object)
    is_id = np.array([name in options.text or is_id_name(name) for name in names], bool)
    places, values = read_numbers(path, cells, np.flatnonzero(~is_id).tolist(), options)
    # A measurement may be written as 05 or 1e20, but then it has fractions too.
    is_round = ~(values > np.floor(values)).any(1)
    is_id[places[is_round]] = _written_as_ids(cells, places[is_round])
    is_whole = is_round & (abs(values) < 2**53).all(1)

    parts = []
    for chosen, kind in ((is_whole, np.int64), (~is_whole, np.float64)):
        numeric = chosen & ~is_id[places]
        if numeric.any():
            block = values[numeric].astype(kind, copy=False).T
            parts.append(pd.DataFrame(block, columns=names[places[numeric]].tolist(), copy=False))
    text = {}
    for place in np.union1d(np.flatnonzero(is_id), np.setdiff1d(np.arange(len(names)), places)):
        column = cells.text([place]).to_pylist()
        if is_id[place] or _written_as_ids(cells, [place]).any():
            text[names[place]] = _text_series([cell or None for cell in column])
        else:
            column = ["" if cell in options.missing else cell for cell in column]
            text[names[place]] = _text_series(one_spelling(path, names[place], column))
    if text:
        parts.append(pd.DataFrame(text))
    return pd.concat(parts, axis=1)[cells.names]


def _written_as_ids(cells: Cells, places: Sequence[int] | NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which of these columns have digits with a leading zero, or more than a float keeps."""
    text = cells.text(places)
    lengths = pc.binary_length(text).to_numpy()
    is_padded = pc.starts_with(text, "0").to_numpy(zero_copy_only=False) & (lengths > 1)
    suspects = np.flatnonzero(is_padded | (lengths > _EXACT_DIGITS))
    all_digits = pc.ascii_is_decimal(text.take(suspects)).to_numpy(zero_copy_only=False)
    return np.isin(np.arange(len(places)), suspects[all_digits] // cells.height)


def _text_series(cells: Sequence[str | None]) -> pd.Series:
    return pd.Series([np.nan if cell is None else cell for cell in cells], dtype=str)
