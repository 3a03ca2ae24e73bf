"""Writing tables in which a user's text stays text."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unbraid.shared.errors import InputError, require, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_LAST_ROW, _LAST_COLUMN = 1_048_576, 16_384  # of a sheet in Excel
_SIGNED_NUMBER = re.compile(r"[+-]([\d.]+([eE][+-]?\d+)?)?")


def table_outputs(out: str | os.PathLike[str], *more_suffixes: str, **options: Any) -> Outputs:
    """`Outputs.file`, for a table that `write_table` can write."""
    if library := {".xlsx": "openpyxl", ".parquet": "pyarrow"}.get(Path(out).suffix.lower()):
        require(library, "tables")
    return Outputs.file(out, (*_DELIMITERS, ".xlsx", ".parquet", *more_suffixes), **options)


@on_main
def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    quote_text: bool = True,
    quiet: bool = False,
) -> None:
    """Write CSV, TSV, xlsx or Parquet, by the suffix.

    The last two keep text exactly. In the others it is quoted, and gets an apostrophe in front if
    a spreadsheet would run it as a formula. Unless `quiet`, the user is told of that.
    """
    with atomic(path) as scratch:
        if (suffix := path.suffix.lower()) == ".xlsx":
            _write_workbook(scratch, header, rows)
        elif suffix == ".parquet":
            frame = require("pandas", "tables").DataFrame(list(rows), columns=list(header))
            frame.to_parquet(scratch, index=False)
        elif (risky := _write_text(scratch, header, rows, suffix, quote_text)) and not quiet:
            _warn_of(risky, path)


@on_main
def write_columns(path: Path, header: Sequence[str], blocks: Iterable[Sequence[ArrayLike]]) -> None:
    """As `write_table`, for millions of rows, which come a block at a time.

    Args:
        path: A .csv, .tsv, .xlsx or .parquet file.
        header: The columns' names.
        blocks: Each has a column of text or numbers for each name. They broadcast to one shape,
            whose elements in order are the rows. A number that is not finite is an empty cell.
    """
    if (suffix := path.suffix.lower()) == ".xlsx":
        lists = ([_spread(c, block).tolist() for c in block] for block in blocks)
        write_table(path, header, (row for own in lists for row in zip(*own, strict=True)))
        return
    with atomic(path) as scratch:
        if suffix == ".parquet":
            _write_parquet(scratch, header, blocks)
            return
        risky = _write_text(scratch, header, [], suffix, True)
        with scratch.open("a", newline="", encoding="utf-8", errors="surrogateescape") as file:
            for block in blocks:
                texts, formulas = zip(*map(_as_text, block), strict=True)
                risky = risky or next(filter(None, formulas), None)
                rows = zip(*(_spread(text, block).tolist() for text in texts), strict=True)
                file.write("\r\n".join([*map(_DELIMITERS[suffix].join, rows), ""]))
    if risky:
        _warn_of(risky, path)


def _spread(column: ArrayLike, block: Sequence[ArrayLike]) -> NDArray[Any]:
    return np.broadcast_to(column, np.broadcast_shapes(*map(np.shape, block))).ravel()


def _as_text(column: ArrayLike) -> tuple[NDArray[Any], str | None]:
    """Its cells as CSV has them, with each value formatted once; and any that was escaped."""
    values, places = np.unique(column, return_inverse=True)
    cells, risky = values.tolist(), None
    if values.dtype.kind == "U":
        risky = next(filter(_like_a_formula, cells), None)
        cells = ['"' + "'" * _like_a_formula(c) + c.replace('"', '""') + '"' for c in cells]
    else:
        cells = [repr(cell + 0) if math.isfinite(cell) else '""' for cell in cells]
    return np.array(cells, object)[places.ravel()].reshape(np.shape(column)), risky


def _write_parquet(
    path: Path, header: Sequence[str], blocks: Iterable[Sequence[ArrayLike]]
) -> None:
    arrow, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")

    def stored(cells: NDArray[Any]) -> Any:
        return arrow.array(cells, mask=~np.isfinite(cells) if cells.dtype.kind == "f" else None)

    tables = (arrow.table([stored(_spread(c, own)) for c in own], list(header)) for own in blocks)
    first = next(tables, arrow.table([[]] * len(header), list(header)))
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _warn_of(risky: str, path: Path) -> None:
    warn(
        f"A spreadsheet would take {risky!r} in {path.name} for a formula, so such text has an "
        "apostrophe in front. xlsx and Parquet keep it exactly."
    )


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows that `write_table` was given, as text, from its CSV."""
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return [
            {name: _unescaped(cell) for name, cell in row.items() if isinstance(cell, str)}
            for row in csv.DictReader(file)
        ]


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _like_a_formula(cell[1:]) else cell


def _write_text(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], suffix: str, quote: bool
) -> str | None:
    """Returns the first cell that had to be escaped."""
    risky, delimiter = None, _DELIMITERS[suffix]

    def escaped(cell: str) -> str:
        nonlocal risky
        if not _like_a_formula(cell):
            return cell
        risky = risky or cell
        return f"'{cell}"

    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        csv.writer(file, delimiter=delimiter).writerow(map(escaped, header))
        writer = csv.writer(
            file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC if quote else csv.QUOTE_MINIMAL
        )
        for row in rows:
            writer.writerow([escaped(cell) if isinstance(cell, str) else cell for cell in row])
    return risky


def _like_a_formula(cell: str) -> bool:
    return cell.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell)


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells, book = (
        require("openpyxl.cell.cell", "tables"),
        require("openpyxl", "tables").Workbook(True),
    )
    sheet = book.create_sheet()

    def stored(value: Any) -> Any:
        if not isinstance(value, str):
            return value if value is not None and math.isfinite(value) else None
        cell = cells.WriteOnlyCell(sheet, cells.ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    sheet.append([stored(name) for name in header])
    for line, row in enumerate(rows, 2):
        if line > _LAST_ROW or len(row) > _LAST_COLUMN:
            sheet.close()
            raise InputError(
                f"--out: a sheet holds {_LAST_ROW:,} rows of {_LAST_COLUMN:,} columns, and this "
                "table is larger. Write .parquet or .csv."
            )
        sheet.append([stored(value) for value in row])
    book.save(whole := io.BytesIO())  # on a full disk, an open archive fails a second time
    path.write_bytes(whole.getbuffer())
