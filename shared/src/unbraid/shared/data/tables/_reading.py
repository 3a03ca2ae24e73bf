"""Reading a table as people save them. Importing this module needs no optional library."""

import csv
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data.tables._options import DecimalMark, LoadedTable, TableOptions
from unbraid.shared.errors import InputError, Limits, require

if TYPE_CHECKING:
    from pandas import DataFrame

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".gct")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_LIBRARIES = ("pandas", "pyarrow", "chardet", "openpyxl", "python_calamine")

TABLE_SUFFIXES = frozenset(
    {*_PARQUET_SUFFIXES, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
    | {text + packing for text in _TEXT_SUFFIXES for packing in ("", ".gz", ".bz2", ".xz")}
)


def read_table(
    path: str | os.PathLike[str],
    *,
    text: Collection[str] = (),
    max_cells: int = Limits.max_cells,
    encoding: str | None = None,
    missing: Collection[str] = (),
    transpose: bool = False,
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
    header_rows: int = 1,
) -> "DataFrame":
    """Read delimited text, a workbook or Parquet as people save them.

    A column is numeric when all its cells are numbers or marks of a missing value, such as `NA`.
    Ids stay text: the columns named in `text`, those headed like `id` or `patient_id`, and those
    with leading zeros. Words that differ only in case are merged, with a warning.

    Args:
        path: The file, or a folder of Parquet parts. Text may be compressed, as .gz, .bz2 or .xz.
        text: Columns that are never numbers.
        max_cells: Refuse a table with more cells than this.
        encoding: That of a text file. By default it is detected.
        missing: More marks of a missing value.
        transpose: The first column holds the headings, and the header the ids.
        sheet: The name of a workbook's sheet, or its number from 1. By default the one with data.
        decimal: The decimal mark, for a file whose own numbers leave `1,020` open.
        header_rows: Above 1, that many rows name the columns, which get a `MultiIndex`.

    Returns:
        A DataFrame, with NaN for what is missing.
    """
    options = TableOptions(
        text=text,
        max_cells=max_cells,
        encoding=encoding,
        missing=missing,
        transpose=transpose,
        sheet=sheet,
        decimal=decimal,
        header_rows=header_rows,
    )
    return load_table(path, options).frame


def load_table(path: str | os.PathLike[str], options: TableOptions) -> LoadedTable:
    """As `read_table`, with every option, and with what the file says about its columns."""
    _require_libraries()
    from unbraid.shared.data.tables import _frames

    file = existing(path)
    try:
        if parts := _parquet_parts(file):
            return _frames.load_parquet(file, parts, options)
        return _frames.load_file(file, options)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}.") from error


def first_rows(path: Path, count: int = 4) -> list[list[str]]:
    """The top rows of delimited text, to tell what a file holds. One that is no text has none."""
    _require_libraries()
    from unbraid.shared.data.tables.formats import delimited

    try:
        return delimited.peek(path, count)
    except (InputError, OSError, csv.Error, *delimited.DAMAGED):
        return []


def is_in_parts(path: Path) -> bool:
    """Whether a folder is one Parquet table, as Spark writes it."""
    return path.is_dir() and bool(_parquet_parts(path))


def _parquet_parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in _PARQUET_SUFFIXES else []
    # Spark's own files, such as _SUCCESS, start with an underscore.
    files = [path / name for name in list_files(path, ("",)) if Path(name).name[0] != "_"]
    return files if all(file.suffix in _PARQUET_SUFFIXES for file in files) else []


def _require_libraries() -> None:
    for library in _LIBRARIES:
        require(library, "tables")
