"""Writing tables in which a user's text stays text."""

import csv
import math
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from unbraid.shared.errors import InputError, require, warn
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic, check_output_file

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def check_table_path(path: Path, columns: Sequence[str] = ()) -> None:
    """Refuse a place that `write_table` could not write to, before the work that fills it.

    A table that is there is refused too if it lacks any of `columns`: it is the user's own.
    """
    check_output_file(path, (*_DELIMITERS, ".xlsx"))
    if path.suffix.lower() == ".xlsx":
        require("openpyxl", "tables")
    if columns and path.exists() and path.stat().st_size and {*columns} - {*_header(path)}:
        raise InputError(f"--out: {path} exists and holds another kind of table. Choose another.")


def _header(path: Path) -> Sequence[Any]:
    with suppress(OSError, KeyError, ValueError, csv.Error, zipfile.BadZipFile):
        if path.suffix.lower() == ".xlsx":
            with closing(require("openpyxl", "tables").load_workbook(path, read_only=True)) as book:
                return next(book.active.values, ())
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            return next(csv.reader(file, delimiter=_DELIMITERS[path.suffix.lower()]), ())
    return ()


@on_main
def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], *, quote_text: bool = True
) -> None:
    """Write CSV, TSV or xlsx, by the suffix. Text is quoted, or in xlsx stored as text cells."""
    check_table_path(path)
    with atomic(path) as scratch:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(scratch, header, rows)
            return
        risky = None
        with scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            delimiter = _DELIMITERS[path.suffix.lower()]
            csv.writer(file, delimiter=delimiter).writerow(header)
            quoting = csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
            writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
            for row in rows:
                writer.writerow(row)
                risky = risky or next((c for c in row if _like_a_formula(c)), None)
    if risky:
        message = f"A spreadsheet would take {risky!r} in {path} for a formula. Import it as text."
        warn(message)


def _like_a_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith(("=", "+", "-", "@"))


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
    for row in rows:
        sheet.append([stored(value) for value in row])
    book.save(path)
