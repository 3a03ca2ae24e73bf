"""Parquet files, and folders of them as Spark writes."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from unbraid.shared.data.tables.formats.grid import Grid
from unbraid.shared.errors import InputError, Limits, check_size


def read_frame(path: Path, parts: Sequence[Path], max_cells: int) -> pd.DataFrame:
    """Read `path`, which is its only part or a folder of them. An index becomes a column."""
    try:
        dataset = pyarrow.dataset.dataset(
            [str(part) for part in parts],
            format="parquet",
            partitioning="hive" if path.is_dir() else None,
            partition_base_dir=str(path),
        )
        shape = (dataset.count_rows(), len(dataset.schema))
        check_size(path, shape, "cells", Limits(max_cells=max_cells))
        table = dataset.to_table()
        fields = [
            field.with_type(pa.float64()) if pa.types.is_decimal(field.type) else field
            for field in table.schema
        ]
        frame = table.cast(pa.schema(fields, table.schema.metadata)).to_pandas()
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    if any(frame.index.names):
        frame = frame.reset_index()
    elif frame.index.dtype.kind != "i":
        frame = frame.reset_index(names="unnamed_1")
    return frame.rename(columns=lambda name: " ".join(str(name).split())).reset_index(drop=True)


def as_grid(frame: pd.DataFrame) -> Grid:
    """The headings and cells as text, which is what a CSV of the table would hold."""
    columns = []
    for name, column in frame.items():
        if column.dtype.kind in "iuf":
            cells = pa.array(column, from_pandas=True).cast(pa.string())
        else:
            cells = pa.array(column.astype(object).map(str, na_action="ignore"), pa.string())
        columns.append(pa.chunked_array([pa.array([name]), cells.fill_null("")]))
    return Grid(columns)
