"""From a CSV, TSV or xlsx file to a rectangle of cells under a header."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from unbraid.shared.errors import InputError, Limits, require, warn

_DELIMITERS = ",;\t|"
_ROWS_SNIFFED = 50
_BLOCK = 1 << 20


class Cells(NamedTuple):
    """A table as it was stored. A cell is stripped text, or a number if a workbook says so."""

    header: list[str]
    rows: list[list[Any]]
    lines: list[int]
    """Where each row is in the file, counting from 1."""
    delimiter: str


def read_cells(path: Path, limits: Limits) -> Cells:
    """Read the cells, less titles above the header and rows or columns that are blank."""
    if path.is_dir() or path.stat().st_size == 0:
        raise InputError(f"{path} is {'a folder, not a table' if path.is_dir() else 'empty'}.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path} cannot be read in this format. Save it as xlsx or CSV.")
    is_workbook = zipfile.is_zipfile(path) or path.suffix.lower() in {".xlsx", ".xlsm"}
    if _count(path, is_workbook, limits.max_cells) > limits.max_cells:
        raise InputError(
            f"{path} has more than {limits.max_cells:,} cells, the limit. Drop columns or rows, or "
            "raise --max-cells."
        )
    stored, delimiter = (_workbook(path), "") if is_workbook else _delimited(path)
    rows = [(line, [_tidy(cell) for cell in row]) for line, row in stored]
    rows = [(line, row) for line, row in rows if _filled(row)]
    if not rows:
        raise InputError(f"{path} is empty.")

    # A title fills a cell or two; the header is the first row that is about as full as the rest.
    usual = sorted(_filled(row) for _, row in rows[:_ROWS_SNIFFED])[
        min(len(rows), _ROWS_SNIFFED) // 2
    ]
    start = next(i for i, (_, row) in enumerate(rows) if _filled(row) > usual / 2)
    header, body = [str(cell) for cell in rows[start][1]], rows[start + 1 :]
    while body and usual > 2 and _filled(body[-1][1]) == 1:
        line, note = body.pop()
        message = (
            f"{path}: line {line} ({max(map(str, note))!r}) is taken for a note, and left out."
        )
        warn(message)
    body = [(line, row) for line, row in body if row != header]  # left by joining files
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    if all(len(row) == len(header) + 1 for _, row in body) and any(r[-1] != "" for _, r in body):
        header.insert(0, "")  # R leaves the column of row names without a heading
    return _rectangle(path, header, body, delimiter)


def _count(path: Path, is_workbook: bool, most: int) -> int:
    """About how many cells there are, from a scan of the bytes that stops past `most`."""

    def scan(file: IO[bytes], marks: Sequence[bytes]) -> int:
        found, lines = dict.fromkeys(marks, 0), 0
        while max(found.values()) + lines <= most and (block := file.read(_BLOCK)):
            found = {mark: total + block.count(mark) for mark, total in found.items()}
            lines += 0 if is_workbook else block.count(b"\n") or block.count(b"\r")
        return max(found.values()) + lines

    if not is_workbook:
        with path.open("rb") as file:
            small = path.stat().st_size <= most
            return 0 if small else scan(file, [mark.encode() for mark in _DELIMITERS])
    # Reading it says what is wrong with a broken one.
    with suppress(zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(path) as book:
        sheets = (s for s in book.infolist() if "worksheets/" in s.filename and s.file_size > most)
        return max((scan(book.open(sheet), [b"</c>", b"</x:c>"]) for sheet in sheets), default=0)
    return 0


def _rectangle(
    path: Path, header: list[str], body: list[tuple[int, list[Any]]], delimiter: str
) -> Cells:
    named = max(i for i, name in enumerate(header) if name) + 1
    for line, row in body:
        if (delimiter and len(row) < named) or _filled(row[len(header) :]):
            raise InputError(
                f"{path}: line {line} has {len(row)} cells, but the header has {len(header)}. "
                "Mend that line; text with a separator in it needs quotes."
            )
        row += [""] * (len(header) - len(row))
    kept = [i for i, name in enumerate(header) if name or any(row[i] != "" for _, row in body)]
    names = [" ".join(header[i].split()) or f"unnamed_{i + 1}" for i in kept]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{path}: the column {name} appears twice. Rename one of them.")
    rows = [[row[i] for i in kept] for _, row in body]
    return Cells(names, rows, [line for line, _ in body], delimiter)


def _tidy(cell: Any) -> Any:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return cell
    return "" if cell is None else str(cell).strip().strip("\ufeff\u200b\x1a")


def _filled(row: list[Any]) -> int:
    return len(row) - row.count("")


def _workbook(path: Path) -> list[tuple[int, Any]]:
    openpyxl = require("openpyxl", "tables")
    try:
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [s for s in book.worksheets if s.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs store a wrong size
            used = [s for s in sheets if any(any(row) for row in s.iter_rows(values_only=True))]
            rows = list(enumerate(used[0].iter_rows(values_only=True), 1)) if used else []
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path} is not a whole xlsx workbook: {error}. Save it again.") from error
    if len(used) > 1:
        message = f"{path} has {len(used)} sheets; only the first, {used[0].title}, is read."
        warn(message)
    return rows


def _delimited(path: Path) -> tuple[list[tuple[int, Any]], str]:
    decoder = require("charset_normalizer", "tables")
    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    match = decoder.from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=1.0).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")

    def parse(delimiter: str) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    def agreement(delimiter: str) -> tuple[int, int]:
        """How many of the first rows share one width above 1, and that width."""
        rows = zip(range(_ROWS_SNIFFED), parse(delimiter), strict=False)
        widths = Counter(len(row) for _, row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    try:
        hint = re.match(r"\"?sep=(.)\"?\s*[\r\n]", text)
        delimiter = hint[1] if hint else max(_DELIMITERS, key=agreement)
        reader = parse(delimiter)
        return [(reader.line_num, row) for row in reader][bool(hint) :], delimiter
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}. Check its quotes.") from error
