"""Text files with one separator throughout, such as CSV and TSV."""

import bz2
import csv
import gzip
import itertools
import lzma
import re
import zlib
from collections import Counter
from io import BufferedIOBase
from pathlib import Path

import chardet
import pyarrow as pa
import pyarrow.csv

from unbraid.shared.data.tables.formats.grid import ROWS_SNIFFED, Grid
from unbraid.shared.errors import InputError

DAMAGED = (EOFError, zlib.error, lzma.LZMAError)
"""What reading a broken compressed file raises."""

_DELIMITERS = ",;\t|"
_BLOCK = 1 << 20  # bytes
_LARGEST_BLOCK = 1 << 28  # bytes; Arrow's offsets have 32 bits
_LONG_CELL = 256  # bytes; a file without separators is counted in cells of this size
_SEPARATOR_HINT = re.compile(r"\"?sep=(.)\"? *(?=[\r\n])")  # Excel's first line


def _open(path: Path) -> BufferedIOBase:
    match path.suffix.lower():
        case ".gz":
            return gzip.open(path)
        case ".bz2":
            return bz2.open(path)
        case ".xz":
            return lzma.open(path)
    return path.open("rb")


def has_more_cells(path: Path, most: int) -> bool:
    """Whether a scan of the bytes, which stops early, finds more than `most` cells."""
    is_compressed = path.suffix.lower() in {".gz", ".bz2", ".xz"}
    if not is_compressed and path.stat().st_size <= most:
        return False
    separators = Counter[str]()
    lines = 0
    size = 0
    with _open(path) as file:
        while block := file.read(_BLOCK):
            separators.update({mark: block.count(mark.encode()) for mark in _DELIMITERS})
            lines += block.count(b"\n") or block.count(b"\r")
            size += len(block)
            if max(separators.values()) + lines > most or size // _LONG_CELL > most:
                return True
    return False


def read_grid(path: Path, encoding: str | None) -> Grid:
    """Split the whole file into cells."""
    with _open(path) as file:
        text = _decode(path, file.read(), encoding, errors="strict")
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    if "!series_matrix_table_begin" in text:  # GEO's notes would outnumber the table's first rows
        text = re.sub(r"(?m)^!.*?(?=\r?$)", "", text)
    try:
        delimiter, text = _find_delimiter(text)
        return _split(text, delimiter)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} cannot be read as a table: {error}. Check its quotes.") from error


def peek(path: Path, count: int) -> list[list[str]]:
    """The first rows that are not blank, from the start of the file alone."""
    with _open(path) as file:
        text = _decode(path, file.read(_BLOCK // 4), None, errors="replace")
    delimiter, text = _find_delimiter(text)
    rows = [row for row in _stripped_rows(text, delimiter) if any(row)]
    return rows[:count]


def _decode(path: Path, data: bytes, encoding: str | None, errors: str) -> str:
    try:
        codec = encoding or chardet.detect(data, max_bytes=len(data) + 1)["encoding"] or ""
        return data.decode(codec, errors).strip("\ufeff\x1a")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in {encoding or 'any known encoding'}. Name its --encoding, or "
            "save it as CSV UTF-8."
        ) from error


def _split(text: str, delimiter: str) -> Grid:
    widths = Counter(len(row) for row in _first_rows(text, delimiter))
    usual_width = max(widths, key=lambda width: (widths[width], width), default=1)
    names = [str(place) for place in range(usual_width)]
    data = (text if text.endswith("\n") else f"{text}\n").encode()
    odd_rows: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows[row.number] = next(iter(_first_rows(row.text, delimiter)), [])
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,  # threads do not know the line of an odd row
            block_size=min(len(data) + 1, _LARGEST_BLOCK),
            column_names=names,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values='"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return Grid(table.columns, odd_rows, delimiter)


def _first_rows(text: str, delimiter: str, *, skip_spaces: bool = True) -> list[list[str]]:
    lines = (line[0] for line in re.finditer(r"[^\r\n]*(\r\n?|\n|$)", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces)
    return list(itertools.islice(filter(None, reader), ROWS_SNIFFED))


def _stripped_rows(text: str, delimiter: str, *, skip_spaces: bool = True) -> list[list[str]]:
    rows = _first_rows(text, delimiter, skip_spaces=skip_spaces)
    return [[cell.strip() for cell in row] for row in rows]


def _agreement(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows share one width above 1, and that width."""
    try:
        rows = _first_rows(text, delimiter) if delimiter in text else []
    except csv.Error:  # under a wrong separator, a wide row is one overlong cell
        return 0, 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_delimiter(text: str) -> tuple[str, str]:
    """The separator, and the text without any spaces that would hide a quote or add a cell."""
    if hint := _SEPARATOR_HINT.match(text):
        return hint[1], _without_spaces_before_quotes(text[hint.end() :], hint[1])
    agreements = {mark: _agreement(text, mark) for mark in _DELIMITERS}
    delimiter = max(agreements, key=agreements.__getitem__)
    spaced_rows, spaced_width = _agreement(text, " ")
    if spaced_width > 2 and spaced_rows > 2 * agreements[delimiter][0]:
        return " ", re.sub(r"(?m)^ +| +(?=\r?$| )", "", text)
    return delimiter, _without_spaces_before_quotes(text, delimiter)


def _without_spaces_before_quotes(text: str, delimiter: str) -> str:
    """Arrow knows a quote only right after the separator, and people type `a, "b, c"`."""
    if '"' not in text or f"{delimiter} " not in text:
        return text
    if _stripped_rows(text, delimiter) == _stripped_rows(text, delimiter, skip_spaces=False):
        return text
    return re.sub(rf'(?<={re.escape(delimiter)}) +"', '"', text)
