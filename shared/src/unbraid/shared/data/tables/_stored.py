"""A table's file, split into the rows and cells that it stores."""

import bz2
import csv
import gzip
import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from unbraid.shared.errors import InputError, require, warn

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ROWS_SNIFFED = 50

_DELIMITERS = ",;\t|"
_BLOCK = 1 << 20
_LONG_CELL = 256  # bytes; a file without separators is counted in cells of this size
_MERGED = re.compile(rb'mergeCell ref="([A-Z0-9:]+)"')
_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f(?:[^>]*/>|[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


class Stored(NamedTuple):
    """The rows of a file, which are numbered from 1."""

    columns: list[Any]
    """Arrow arrays of the text in the rows of the usual length."""
    odd: dict[int, list[str]]
    """The rows of any other length, by number."""
    delimiter: str
    """Empty for a workbook."""


def count_cells(path: Path, is_workbook: bool, most: int) -> int:
    """About how many cells there are, from a scan of the bytes that stops past `most`."""

    def scan(file: Any, marks: Sequence[bytes]) -> int:
        found, lines, size, count = dict.fromkeys(marks, 0), 0, 0, 0
        while count <= most and (block := file.read(_BLOCK)):
            found = {mark: total + block.count(mark) for mark, total in found.items()}
            lines += 0 if is_workbook else block.count(b"\n") or block.count(b"\r")
            size += len(block)
            count = max(max(found.values()) + lines, size // _LONG_CELL)
        return count

    if not is_workbook:
        if path.suffix.lower() not in OPENERS and path.stat().st_size <= most:
            return 0
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            return scan(file, [mark.encode() for mark in _DELIMITERS])
    # Reading it says what is wrong with a broken one.
    with suppress(zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(path) as book:
        sheets = (s for s in book.infolist() if "worksheets/" in s.filename and s.file_size > most)
        return max((scan(book.open(sheet), [b"</c>", b"</x:c>"]) for sheet in sheets), default=0)
    return 0


def read_workbook(path: Path) -> Stored:
    """The first visible sheet that has cells. A cell that spans rows is repeated in each."""
    openpyxl, arrow = require("openpyxl", "tables"), require("pyarrow", "tables")
    try:
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [s for s in book.worksheets if s.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs store a wrong size
            used = [s for s in sheets if any(any(row) for row in s.iter_rows(values_only=True))]
            if not used:
                raise InputError(f"{path} is empty.")
            rows = [list(map(_written, row)) for row in used[0].iter_rows(values_only=True)]
            source = zipfile.ZipFile(file).read(used[0]._worksheet_path)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path} is not a whole xlsx workbook: {error}. Save it again.") from error
    if len(used) > 1:
        warn(f"{path} has {len(used)} sheets; only the first, {used[0].title}, is read.")
    if formula := _UNCALCULATED.search(source):
        raise InputError(
            f"{path}: the formula in {formula[1].decode()} has never been calculated. Open the "
            "workbook in a spreadsheet program, and save it."
        )
    columns = [list(column) for column in itertools.zip_longest(*rows, fillvalue="")]
    for span in _MERGED.findall(source):
        left, top, _, bottom = openpyxl.utils.range_boundaries(span.decode())
        if left <= len(columns) and top < (bottom := min(bottom, len(rows))):
            columns[left - 1][top - 1 : bottom] = [columns[left - 1][top - 1]] * (bottom - top + 1)
    return Stored([arrow.array(column, arrow.string()) for column in columns], {}, "")


def _written(cell: Any) -> str:
    return "" if cell is None else str(cell)


def read_delimited(path: Path, encoding: str | None) -> Stored:
    """Text with one separator throughout, which may be compressed."""
    arrow, chardet = require("pyarrow", "tables"), require("chardet", "tables")
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        data = file.read()
    try:
        text = data.decode(encoding or chardet.detect(data, max_bytes=len(data))["encoding"])
    except (UnicodeError, LookupError, TypeError) as error:
        kind = f"text in {encoding}" if encoding else "text in any known encoding"
        raise InputError(
            f"{path} is not {kind}. Name its --encoding, or save it as CSV UTF-8."
        ) from error
    if not (text := text.strip("\ufeff\x1a")) or text.isspace():
        raise InputError(f"{path} is empty.")
    if "!series_matrix_table_begin" in text:  # GEO's notes would outnumber the table's first rows
        text = re.sub(r"(?m)^!.*?(?=\r?$)", "", text)
    odd: dict[int, list[str]] = {}

    def keep(row: Any) -> str:
        odd[row.number] = [cell.strip() for cell in [*_first_rows(row.text, delimiter), []][0]]
        return "skip"

    try:
        delimiter, text = _separated(text)
        first = _first_rows(text, delimiter)
        width = max((n, w) for w, n in Counter(len(row) for row in first if row).items())[1]
        names, reader = list(map(str, range(width))), require("pyarrow.csv", "tables")
        data = (text if text.endswith("\n") else f"{text}\n").encode()
        as_text = reader.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, arrow.string())
        )

        def split(in_threads: bool) -> Any:
            block = min(len(data) // (4 if in_threads else 1) + 1, 1 << 28)
            parsing = reader.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=False,
                invalid_row_handler=None if in_threads else keep,
            )
            reading = reader.ReadOptions(
                use_threads=in_threads, block_size=block, column_names=names
            )
            return reader.read_csv(arrow.BufferReader(data), reading, parsing, as_text)

        try:
            table = split(len(data) > _BLOCK)
        except arrow.ArrowInvalid:  # a row of another length, whose number threads do not know
            table = split(False)
    except (csv.Error, arrow.ArrowInvalid) as error:
        raise InputError(f"{path} cannot be read as a table: {error}. Check its quotes.") from error
    return Stored(table.columns, odd, delimiter)


def _first_rows(text: str, delimiter: str, *, padded: bool = True) -> list[list[str]]:
    lines = (line[0] for line in re.finditer(r"[^\r\n]*(\r\n?|\n|$)", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    return list(itertools.islice(filter(None, reader), ROWS_SNIFFED))


def _separated(text: str) -> tuple[str, str]:
    """The separator, and the text without any spaces that would hide a quote or add a cell."""

    def agreement(delimiter: str) -> tuple[int, int]:
        """How many of the first rows share one width above 1, and that width."""
        with suppress(csv.Error):  # under a wrong separator, a wide row is one overlong cell
            rows = _first_rows(text, delimiter) if delimiter in text else []
            widths = Counter(len(row) for row in rows if len(row) > 1)
            return max(((count, width) for width, count in widths.items()), default=(0, 0))
        return 0, 0

    if hint := re.match(r"\"?sep=(.)\"? *(?=[\r\n])", text):
        delimiter, text = hint[1], text[hint.end() :]
    else:
        delimiter = max(_DELIMITERS, key=agreement)
        rows, width = agreement(" ")
        if width > 2 and rows > 2 * agreement(delimiter)[0]:
            return " ", re.sub(r"(?m)^ +| +(?=\r?$| )", "", text)
    if (
        '"' in text
        and f"{delimiter} " in text
        and (
            [[cell.strip() for cell in row] for row in _first_rows(text, delimiter)]
            != [
                [cell.strip() for cell in row] for row in _first_rows(text, delimiter, padded=False)
            ]
        )
    ):
        text = re.sub(rf'(?<={re.escape(delimiter)}) +"', '"', text)
    return delimiter, text
