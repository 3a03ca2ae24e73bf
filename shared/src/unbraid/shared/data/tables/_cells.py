"""From a file's rows to a rectangle of cells under a header."""

import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._names import distinct_names
from unbraid.shared.data.tables import _stored
from unbraid.shared.data.tables._marks import is_id_name, is_missing, is_number
from unbraid.shared.errors import InputError, Limits, note, require, warn

_BLANKS = " \t\r\n\u00a0\u202f\u3000\ufeff\u200b\x1a"
_MOST_HEADER_ROWS = 4
_COLUMNS_SNIFFED = 200
_MOST_DESCRIBING = 16
DESCRIBING = re.compile(
    r"(?i)(gene|transcript|exon|effective)?[ _.]?(chr|chrom|chromosome|start|end|strand|length"
    r"|width|description|symbol|gc)|entrez.*|gene.?(id|name)"
)
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_SPREADS, _MOST_TOTALS = frozenset({"median", "sd", "std", "stdev", "sem", "min", "max"}), 6


class Cells(NamedTuple):
    """A table's text, stripped."""

    header: list[str]
    columns: list[Any]
    """An Arrow array of text under each heading."""
    lines: NDArray[np.intp]
    """Where each row is in the file, counting from 1."""
    delimiter: str


class _Grid:
    """Every row that is not blank, padded to one width. The cells are kept column by column."""

    def __init__(self, stored: _stored.Stored) -> None:
        arrow, self.compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
        usual, count = len(stored.columns), len(stored.columns[0])
        lines = np.delete(np.arange(count + len(stored.odd) + 1), [0, *stored.odd])
        odd, columns = list(stored.odd.values()), stored.columns
        self.lengths = np.array([usual] * count + list(map(len, odd)), int)
        self.width, self.height = int(self.lengths.max()), len(self.lengths)
        pieces: list[Any] = []
        for place in range(self.width):
            column = columns[place] if place < usual else arrow.repeat("", count)
            pieces += getattr(column, "chunks", [column])
            if odd:
                pieces.append(arrow.array([row[place] if place < len(row) else "" for row in odd]))
        flat = (
            arrow.chunked_array(pieces, arrow.string()).cast(arrow.large_string()).combine_chunks()
        )
        signed = np.frombuffer(flat.buffers()[2] or b"", np.int8)  # all but ASCII is below 0
        tight = signed.min(initial=127) > ord(" ")
        self.flat = flat if tight else self.compute.utf8_trim(flat, _BLANKS)
        self.filled = self.compute.binary_length(self.flat).to_numpy().reshape(self.width, -1) > 0
        self.lines = np.r_[lines, list(stored.odd)].astype(np.intp)
        order = self.lines.argsort()
        self.rows = order[self.filled.any(0)[order]]

    def row(self, row: int) -> list[str]:
        return list(self.flat.take(np.arange(self.width) * self.height + row).to_pylist())

    def column(self, column: int, rows: NDArray[np.intp]) -> Any:
        return self.columns([column], rows)[0]

    def columns(self, places: Sequence[int], rows: NDArray[np.intp]) -> list[Any]:
        if len(rows) and (np.diff(rows) == 1).all():
            return [self.flat.slice(i * self.height + int(rows[0]), len(rows)) for i in places]
        return [self.flat.take(i * self.height + rows) for i in places]


def read_cells(
    path: Path, limits: Limits, encoding: str | None = None, transpose: bool = False
) -> Cells:
    """Read the cells, less titles above the header and rows or columns that are blank."""
    stored = _read(path, limits, encoding)
    grid = _Grid(stored)
    if not len(grid.rows):
        raise InputError(f"{path} is empty.")
    # A title fills a cell or two; the header is the first row that is about as full as the rest.
    filled = grid.filled.sum(0)
    first = np.sort(filled[grid.rows[: _stored.ROWS_SNIFFED]])
    usual = first[len(first) // 2]
    rows = grid.rows[np.argmax(filled[grid.rows] > usual / 2) :]
    top, body = (rows[0], rows[1:]) if transpose else _choose_header(path, grid, rows)
    while len(body) and usual > 2 and filled[body[-1]] == 1:
        line, text, body = grid.lines[body[-1]], max(grid.row(body[-1])), body[:-1]
        warn(f"{path}: line {line} ({text!r}) is taken for a note, and left out.")
    body = _without_totals(path, grid, body)
    header = grid.row(top)
    longest = max(range(grid.width), key=lambda place: len(header[place]))
    alike = grid.compute.equal(grid.column(longest, body), header[longest]).to_numpy(False)
    # Joining files leaves their headers among the rows.
    body = body[~np.isin(body, [row for row in body[alike] if grid.row(row) == header])]
    if not len(body):
        raise InputError(f"{path} has a header but no rows.")

    header = header[: grid.lengths[top]]
    if (grid.lengths[body] == len(header) + 1).all() and grid.filled[len(header), body].any():
        header = _lengthened(path, header, grid, body)
    named = max(i for i, name in enumerate(header) if name) + 1
    wrong = (grid.lengths[body] < named) | grid.filled[len(header) :, body].any(0)
    for row in body[wrong][:1]:
        raise InputError(
            f"{path}: line {grid.lines[row]} has {grid.lengths[row]} cells, but the header has "
            f"{len(header)}. Mend that line; text with a separator in it needs quotes."
        )
    kept = [i for i, name in enumerate(header) if name or grid.filled[i, body].any()]
    if transpose:
        kept = _names_first(grid, body, header, kept)
        names = [header[kept[0]], *grid.column(kept[0], body).to_pylist()]
        names[0] = names[0] if is_id_name(names[0]) or "id" in names else "id"
        names[1:] = distinct_names(names[1:]) if all(names) else names[1:]
        others = _samples(path, grid, body, header, kept[1:])
        columns = [require("pyarrow", "tables").array([header[i] for i in others], "large_string")]
        columns += [grid.flat.take(others * grid.height + row) for row in body]
        return Cells(_distinct(path, list(enumerate(names))), columns, others + 1, stored.delimiter)
    names = _distinct(path, [(i, header[i]) for i in kept])
    return Cells(names, grid.columns(kept, body), grid.lines[body], stored.delimiter)


def _is_words(grid: _Grid, body: NDArray[np.intp], place: int) -> bool:
    cells = grid.column(place, body[:_COLUMNS_SNIFFED]).to_pylist()
    words = {cell for cell in cells if not (is_missing(cell) or is_number(cell.strip("<>=≤≥*+ ")))}
    worded = sum(cell in words for cell in cells)
    # One word among numbers is a mark such as n.d., however often it comes.
    return 2 * worded > len(cells) and (len(words) > 1 or worded == len(cells))


def _names_first(
    grid: _Grid, body: NDArray[np.intp], header: list[str], places: list[int]
) -> list[int]:
    """The features' names may be in a later column, if the first is a sample's."""
    first = header[places[0]]
    if not first or is_id_name(first) or re.search(r"(?i)gene|probe|entrez|name|^id", first):
        return places
    words = (
        place for place in (*places[:_MOST_DESCRIBING], places[-1]) if _is_words(grid, body, place)
    )
    names = next(words, places[0])
    return [names, *(place for place in places if place != names)]


def _samples(
    path: Path, grid: _Grid, body: NDArray[np.intp], header: list[str], places: list[int]
) -> NDArray[np.intp]:
    """Of a table with its features in rows, the columns that do not describe those."""

    ends = dict.fromkeys([*places[:_MOST_DESCRIBING], *places[-_MOST_DESCRIBING:]])
    words = [place for place in ends if _is_words(grid, body, place)]
    named = [place for place in ends if DESCRIBING.fullmatch(header[place])]
    if len(words) == len(ends) or not (left := sorted({*words, *named})):
        return np.array(places, np.intp)
    note(f"{path}: {', '.join(header[i] for i in left)} describe the rows, and are no samples.")
    return np.setdiff1d(places, left).astype(np.intp)


def _read(path: Path, limits: Limits, encoding: str | None) -> _stored.Stored:
    if path.is_dir() or path.stat().st_size == 0:
        raise InputError(f"{path} is {'a folder, not a table' if path.is_dir() else 'empty'}.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise InputError(f"{path} cannot be read in this format. Save it as xlsx or CSV.")
    is_workbook = zipfile.is_zipfile(path) or path.suffix.lower() in {".xlsx", ".xlsm"}
    try:
        if _stored.count_cells(path, is_workbook, limits.max_cells) > limits.max_cells:
            raise InputError(
                f"{path} has more than {limits.max_cells:,} cells, the limit. Drop columns or "
                "rows, or raise --max-cells."
            )
        return (
            _stored.read_workbook(path) if is_workbook else _stored.read_delimited(path, encoding)
        )
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}. Copy it again.") from error


def _choose_header(path: Path, grid: _Grid, rows: NDArray[np.intp]) -> tuple[int, NDArray[np.intp]]:
    """Of the rows of words above the numbers, the header is the first that names every column."""
    top = [grid.row(row) for row in rows[: 2 * _MOST_HEADER_ROWS]]
    below = [row[:_COLUMNS_SNIFFED] for row in top[_MOST_HEADER_ROWS:]]
    numeric = [i for i, cells in enumerate(zip(*below, strict=True)) if all(map(is_number, cells))]

    def is_words(row: Sequence[str]) -> bool:
        cells = [row[i] for i in numeric if not is_missing(row[i])]
        return 2 * len(cells) > max(len(numeric), 2) and not any(map(is_number, cells))

    def faults(place: int) -> int:
        names = top[place][1 : grid.lengths[rows[place]]]
        return len(names) - len(set(names) - {""})

    count = 1
    while count < min(_MOST_HEADER_ROWS, len(top)) and is_words(top[count]):
        count += 1
    best = min(range(count), key=faults)
    for place in (place for place in range(count) if place != best):
        words = ", ".join([cell for cell in top[place] if cell][:3])
        warn(
            f"{path} has {count} header rows. Line {grid.lines[rows[best]]} names the columns, and "
            f"line {grid.lines[rows[place]]} ({words[:60]}) is left out. If features are in rows, "
            "pass --transpose."
        )
    return rows[best], rows[count:]


def _without_totals(path: Path, grid: _Grid, body: NDArray[np.intp]) -> NDArray[np.intp]:
    """A sheet may end in rows such as Total, or Mean and SD, whose only word is that."""
    names: list[str] = []
    for row in body[:1:-1][:_MOST_TOTALS]:
        cells = grid.row(row)[:_COLUMNS_SNIFFED]
        words = (cell for cell in cells if not (is_missing(cell) or is_number(cell)))
        if len(found := list(itertools.islice(words, 2))) != 1:
            break
        names.append(found[0].lower().rstrip(":"))
        if names.count(names[-1]) > 1:  # it is a category
            return body
        if names[-1] not in _TOTALS | _SPREADS:
            names.pop()
            break
    if not _TOTALS.intersection(names):
        return body
    line = grid.lines[body[-len(names)]]
    warn(f"{path}: from line {line}, the rows {', '.join(names[::-1])} are left out.")
    return body[: -len(names)]


def _lengthened(path: Path, header: list[str], grid: _Grid, body: NDArray[np.intp]) -> list[str]:
    """A header that is one cell short lacks that of R's row names, or else its last."""
    first, second = (grid.column(place, body).to_pylist() for place in (0, 1))

    def could_name(cells: list[str]) -> bool:
        return len(set(cells)) == len(cells) and all(c.isdigit() or not is_number(c) for c in cells)

    if could_name(first) and (could_name(second) or not is_id_name(header[0])):
        if not is_id_name(header[0]) and all(map(str.isdigit, first)) and first[0] != "1":
            warn(f"{path}: the header is one cell short, so the first column is taken for names.")
        return ["", *header]
    warn(f"{path}: the header is one cell short, so the last column has no name.")
    return [*header, ""]


def _distinct(path: Path, headings: Sequence[tuple[int, str]]) -> list[str]:
    names = [" ".join(name.split()) or f"unnamed_{place + 1}" for place, name in headings]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{path}: the column {name} appears twice. Rename one of them.")
    return names
