"""Writing tables in which a user's text stays text."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.shared.errors import InputError, require, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic

_Column = NDArray[np.generic]
_Block = Sequence[_Column]
"""A column for each heading. They broadcast to one shape, whose elements in order are the rows."""

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_LIBRARIES = {".xlsx": "openpyxl", ".parquet": "pyarrow"}
_LAST_ROW = 1_048_576  # of a sheet in Excel
_LAST_COLUMN = 16_384
_SIGNED_NUMBER = re.compile(r"[+-]([\d.]+([eE][+-]?\d+)?)?")


def table_outputs(
    out: str | os.PathLike[str],
    *more_suffixes: str,
    beside: Iterable[str] = (),
    sources: Iterable[object] = (),
    overwrite: bool = False,
) -> Outputs:
    """`Outputs.file`, for a table that `write_table` can write."""
    if library := _LIBRARIES.get(Path(out).suffix.lower()):
        require(library, "tables")
    suffixes = (*_DELIMITERS, *_LIBRARIES, *more_suffixes)
    return Outputs.file(out, suffixes, beside=beside, sources=sources, overwrite=overwrite)


def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    quote_text: bool = True,
    quiet: bool = False,
) -> None:
    """Write CSV, TSV, xlsx or Parquet, by the suffix. None and NaN are empty cells.

    The last two keep text exactly. In the others it is quoted, and gets an apostrophe in front if
    a spreadsheet would run it as a formula. Unless `quiet`, the user is told of that.
    """

    def blocks() -> Iterator[_Block]:
        if columns := list(zip(*rows, strict=True)):
            yield [np.fromiter(column, object) for column in columns]

    _write(path, header, blocks(), quote_text, quiet)


def write_columns(path: Path, header: Sequence[str], blocks: Iterable[Sequence[ArrayLike]]) -> None:
    """As `write_table`, for millions of rows, which come a block at a time.

    Args:
        path: A .csv, .tsv, .xlsx or .parquet file.
        header: The columns' names.
        blocks: Each has a column of text or numbers for each name. They broadcast to one shape,
            whose elements in order are the rows. A number that is not finite is an empty cell.
    """

    def finite(given: ArrayLike) -> _Column:
        column = np.asarray(given)
        return np.where(np.isinf(column), np.nan, column) if column.dtype.kind == "f" else column

    arrays = ([finite(column) for column in block] for block in blocks)
    _write(path, header, arrays, quote_text=True, quiet=False)


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows that `write_table` was given, as text, from its CSV."""

    def unescaped(cell: str) -> str:
        return cell[1:] if cell.startswith("'") and _like_a_formula(cell[1:]) else cell

    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return [
            {name: unescaped(cell) for name, cell in row.items() if isinstance(cell, str)}
            for row in csv.DictReader(file)
        ]


@on_main
def _write(
    path: Path, header: Sequence[str], blocks: Iterable[_Block], quote_text: bool, quiet: bool
) -> None:
    suffix = path.suffix.lower()
    with atomic(path) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, header, blocks)
        elif suffix == ".parquet":
            _write_parquet(scratch, header, blocks)
        else:
            writer = _TextWriter(_DELIMITERS[suffix], quote_text)
            writer.write(scratch, header, blocks)
            if writer.escaped and not quiet:
                warn(
                    f"A spreadsheet would take {writer.escaped!r} in {path.name} for a formula, so "
                    "such text has an apostrophe in front. xlsx and Parquet keep it exactly."
                )


def _spread(block: _Block) -> list[_Column]:
    """The columns, each with one element for each row."""
    return [column.ravel() for column in np.broadcast_arrays(*block)]


def _is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def _like_a_formula(cell: str) -> bool:
    return cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell)


class _TextWriter:
    """Writes CSV or TSV, and remembers the first cell that had to be `escaped`."""

    def __init__(self, delimiter: str, quote_text: bool) -> None:
        self.delimiter = delimiter
        self.quote_text = quote_text
        self.escaped = ""

    def write(self, path: Path, header: Sequence[str], blocks: Iterable[_Block]) -> None:
        with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            file.write(self.delimiter.join(self._text(name, False) for name in header) + "\r\n")
            for block in blocks:
                columns = _spread([self._column(column) for column in block])
                rows = zip(*(column.tolist() for column in columns), strict=True)
                file.write("\r\n".join([*map(self.delimiter.join, rows), ""]))

    def _column(self, column: _Column) -> _Column:
        if column.dtype == object:
            return np.array([*map(self._cell, column.flat)], object).reshape(column.shape)
        values, places = np.unique(column, return_inverse=True)  # each is formatted once
        cells = np.array([*map(self._cell, values.tolist())], object)
        return cells[places.ravel()].reshape(column.shape)

    def _cell(self, cell: object) -> str:
        if isinstance(cell, str):
            return self._text(cell, self.quote_text)
        if _is_empty(cell):
            return '""' if self.quote_text else ""
        if isinstance(cell, float):
            return str(cell + 0.0)  # never -0.0
        if isinstance(cell, int | np.number | np.bool_):
            return str(cell)
        return self._text(str(cell), self.quote_text)

    def _text(self, cell: str, quote: bool) -> str:
        if _like_a_formula(cell):
            self.escaped = self.escaped or cell
            cell = f"'{cell}"
        if quote or any(mark in cell for mark in (self.delimiter, '"', "\r", "\n")):
            return '"' + cell.replace('"', '""') + '"'
        return cell


def _write_parquet(path: Path, header: Sequence[str], blocks: Iterable[_Block]) -> None:
    arrow = require("pyarrow", "tables")
    parquet = require("pyarrow.parquet", "tables")
    tables = (
        arrow.table([arrow.array(column, from_pandas=True) for column in _spread(block)], [*header])
        for block in blocks
    )
    first = next(tables, arrow.table([[]] * len(header), [*header]))
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_workbook(path: Path, header: Sequence[str], blocks: Iterable[_Block]) -> None:
    cells = require("openpyxl.cell.cell", "tables")
    book = require("openpyxl", "tables").Workbook(write_only=True)
    sheet = book.create_sheet()

    def stored(value: object) -> object:
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            return None
        if not isinstance(value, str):
            return value
        cell = cells.WriteOnlyCell(sheet, cells.ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        cell.number_format = "@"
        return cell

    sheet.append([stored(name) for name in header])
    height = 1
    for block in blocks:
        columns = _spread(block)
        height += len(columns[0])
        if height > _LAST_ROW or len(columns) > _LAST_COLUMN:
            sheet.close()
            raise InputError(
                f"--out: a sheet holds {_LAST_ROW:,} rows of {_LAST_COLUMN:,} columns, and this "
                "table is larger. Write .parquet or .csv."
            )
        for row in zip(*(column.tolist() for column in columns), strict=True):
            sheet.append([stored(value) for value in row])
    whole = io.BytesIO()  # on a full disk, an open archive would fail a second time
    book.save(whole)
    path.write_bytes(whole.getbuffer())
