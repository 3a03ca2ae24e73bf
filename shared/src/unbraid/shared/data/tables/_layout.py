"""Finding a table's header and its rows among titles, notes and totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from unbraid.shared.data.tables._marks import is_id_name, is_missing, is_number
from unbraid.shared.data.tables.formats.grid import ROWS_SNIFFED, Grid, Places
from unbraid.shared.errors import InputError, note, warn

_MOST_HEADER_ROWS = 4
_COLUMNS_SNIFFED = 200
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_STATISTICS = _TOTALS | {"median", "sd", "std", "stdev", "sem", "min", "max"}
_ASSAY_FACT = re.compile(
    r"(max |plate )?(lod|[lu]?loq)|missing data.*|normali[sz]ation|assay warning|units?", re.I
)
_MOST_STATISTICS = 6  # rows at the foot of a sheet


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its grid."""

    header: list[str]
    """The heading of each column of the grid."""
    columns: list[int]
    """The columns that are not blank."""
    body: Places
    """The rows of data."""


def find_layout(path: Path, grid: Grid, header_rows: int | None) -> Layout:
    """Find the table. The first of its `header_rows` names it; None leaves their number open."""
    filled = grid.filled.sum(0)
    first_rows = np.sort(filled[grid.rows[:ROWS_SNIFFED]])
    usual = first_rows[len(first_rows) // 2]
    # A title fills a cell or two; the header is the first row that is about as full as the rest.
    rows = grid.rows[np.argmax(filled[grid.rows] > usual / 2) :]
    if header_rows is None:
        top, body = _choose_header(path, grid, rows)
    else:
        top = int(rows[0])
        body = rows[header_rows:]
    if usual > 2:
        body = _without_footnotes(path, grid, body)
    body = _without_assay_facts(path, grid, body)
    body = _without_totals(path, grid, body)
    body = _without_repeated_headers(grid, body, grid.row(top))
    if not len(body):
        raise InputError(f"{path} has a header but no rows.")

    header = grid.row(top)[: grid.lengths[top]]
    all_one_longer = (grid.lengths[body] == len(header) + 1).all()
    if all_one_longer and grid.filled[len(header), body].any():
        header = _lengthened(path, grid, body, header)
    _refuse_ragged_rows(path, grid, body, header)
    columns = [place for place, name in enumerate(header) if name or grid.filled[place, body].any()]
    return Layout(header, columns, body)


def column_names(path: Path, headings: Sequence[str], places: Sequence[int]) -> list[str]:
    """Headings with single spaces, and `unnamed_N` for a blank one. A repeat is refused."""
    names = [
        " ".join(heading.split()) or f"unnamed_{place + 1}"
        for heading, place in zip(headings, places, strict=True)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{path}: the column {name} appears twice. Rename one of them.")
    return names


def _choose_header(path: Path, grid: Grid, rows: Places) -> tuple[int, Places]:
    """Of the rows of words above the numbers, the header is the first that names every column."""
    top = [grid.row(row) for row in rows[: 2 * _MOST_HEADER_ROWS]]
    below = [row[:_COLUMNS_SNIFFED] for row in top[_MOST_HEADER_ROWS:]]
    numeric = [i for i, cells in enumerate(zip(*below, strict=True)) if all(map(is_number, cells))]

    def is_words(row: Sequence[str]) -> bool:
        cells = [row[i] for i in numeric if not is_missing(row[i])]
        return 2 * len(cells) > max(len(numeric), 2) and not any(map(is_number, cells))

    def blanks_and_repeats(place: int) -> int:
        names = top[place][1 : grid.lengths[rows[place]]]
        return len(names) - len(set(names) - {""})

    count = 1
    while count < min(_MOST_HEADER_ROWS, len(top)) and is_words(top[count]):
        count += 1
    best = min(range(count), key=blanks_and_repeats)
    for place in range(count):
        if place != best:
            words = ", ".join([cell for cell in top[place] if cell][:3])
            warn(
                f"{path} has {count} header rows. Line {grid.lines[rows[best]]} names the "
                f"columns, and line {grid.lines[rows[place]]} ({words[:60]}) is left out. If "
                "features are in rows, pass --transpose."
            )
    return int(rows[best]), rows[count:]


def _without_footnotes(path: Path, grid: Grid, body: Places) -> Places:
    """Last rows of one cell are notes, unless that cell is like the ids above it."""
    while len(body) and grid.filled[:, body[-1]].sum() == 1:
        place = int(grid.filled[:, body[-1]].argmax())
        *above, text = grid.column(place, body[-ROWS_SNIFFED:])
        is_whole_row = grid.lengths[body[-1]] == grid.lengths[body[0]]
        shapes = [re.sub(r"\d+", "0", cell) for cell in [*above, text]]
        if is_whole_row and 2 * shapes.count(shapes[-1]) > len(shapes) + 1:
            break
        warn(f"{path}: line {grid.lines[body[-1]]} ({text!r}) is taken for a note, and left out.")
        body = body[:-1]
    return body


def _without_assay_facts(path: Path, grid: Grid, body: Places) -> Places:
    """An assay's sheet may end in rows about each analyte, such as its limit of detection."""
    names: list[str] = []
    for row in body[2:][::-1][:_MOST_STATISTICS]:
        name = next(cell for cell in grid.row(row) if cell)
        if not _ASSAY_FACT.fullmatch(name) or name in names:
            break
        names.insert(0, name)
    if names:
        note(f"{path}: the last rows {', '.join(names)} describe the assays, and are no samples.")
    return body[: len(body) - len(names)]


def _without_totals(path: Path, grid: Grid, body: Places) -> Places:
    """A sheet may end in rows such as Total, or Mean and SD, whose only word is that."""
    names: list[str] = []
    for row in body[2:][::-1][:_MOST_STATISTICS]:
        cells = grid.row(row)[:_COLUMNS_SNIFFED]
        words = [cell for cell in cells if not (is_missing(cell) or is_number(cell))]
        name = words[0].lower().rstrip(":") if len(words) == 1 else ""
        if name in names:  # it is a category
            return body
        if name not in _STATISTICS:
            break
        names.insert(0, name)
    if not _TOTALS.intersection(names):
        return body
    line = grid.lines[body[-len(names)]]
    warn(f"{path}: from line {line}, the rows {', '.join(names)} are left out.")
    return body[: -len(names)]


def _without_repeated_headers(grid: Grid, body: Places, header: list[str]) -> Places:
    """Joining files leaves their headers among the rows."""
    longest = header.index(max(header, key=len))
    column = grid.text.take(longest * grid.height + body)
    suspects = body[pc.equal(column, header[longest]).to_numpy(zero_copy_only=False)]
    repeats = [row for row in suspects if grid.row(row) == header]
    return body[~np.isin(body, repeats)]


def _lengthened(path: Path, grid: Grid, body: Places, header: list[str]) -> list[str]:
    """A header that is one cell short lacks that of R's row names, or else its last."""
    first = grid.column(0, body)
    headed_as_ids = is_id_name(header[0])
    if not _could_name_rows(first) or (
        headed_as_ids and not _could_name_rows(grid.column(1, body))
    ):
        warn(f"{path}: the header is one cell short, so the last column has no name.")
        return [*header, ""]
    if not headed_as_ids and all(map(str.isdigit, first)) and first[0] != "1":
        warn(f"{path}: the header is one cell short, so the first column is taken for names.")
    return ["", *header]


def _could_name_rows(cells: Sequence[str]) -> bool:
    has_fractions = any(is_number(cell) and not cell.isdigit() for cell in cells)
    return len(set(cells)) == len(cells) and not has_fractions


def _refuse_ragged_rows(path: Path, grid: Grid, body: Places, header: Sequence[str]) -> None:
    named = max(place for place, name in enumerate(header) if name) + 1
    too_short = grid.lengths[body] < named
    too_long = grid.filled[len(header) :, body].any(0)
    ragged = body[too_short | too_long]
    if len(ragged):
        raise InputError(
            f"{path}: line {grid.lines[ragged[0]]} has {grid.lengths[ragged[0]]} cells, but the "
            f"header has {len(header)}. Mend that line; text with a separator in it needs quotes."
        )
