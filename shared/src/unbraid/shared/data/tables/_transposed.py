"""Tables with a row for each feature and a column for each sample, as assays export them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unbraid.shared.data._names import distinct_names
from unbraid.shared.data.tables._layout import Layout, column_names, find_layout
from unbraid.shared.data.tables._marks import is_id_name, is_word
from unbraid.shared.data.tables._options import TableOptions
from unbraid.shared.data.tables._quantities import find_samples
from unbraid.shared.data.tables.formats.grid import Cells, Grid, Places
from unbraid.shared.errors import InputError, note

_NAMES_HEADING = re.compile(r"gene|probe|entrez|name|^id", re.I)
_DESCRIBING = re.compile(
    r"(gene|transcript|exon|effective|sequence|protein|row|average)?[ _.]?"
    r"(chr|chrom|chromosome|start|end|strand|lengths?|width|description|symbol|gc|id|names?"
    r"|m/?z|mass|rt|retention.time|charge|score|coverage|probability|[pq].?val(ue)?|p?adj|fdr)"
    r"(\W*[(\[].*)?"
    r"|entrez.*|.*description|.*peptides|n\.(proteotypic\.)?sequences|mol\W+weight.*|# ?[a-z].*"
    r"|base.?mean|log2?.?(fc|fold.?change)|(row.?)?(total|sum|mean|average|median)",
    re.I,
)
_DECOY_FLAG = re.compile(r"reverse|(potential.)?contaminant|only.identified.by.site|decoy", re.I)
_DECOY_NAME = re.compile(r"REV__|CON__|rev_|DECOY_|contam_|Cont_|cRAP-")
_FLAG_IS_SET = frozenset({"+", "true", "yes", "1"})
_NAMES_SEARCHED = 16  # columns; the features' names are among the first few, or in the last
_CELLS_SNIFFED = 20_000
_ROWS_SNIFFED = (12, 200)  # the fewest and the most
_MOST_MARKS = 2  # different words among a sample's numbers, such as n.d. and <LOD
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Transposed:
    """A table turned to have a row for each sample."""

    id_heading: str
    ids: list[str]
    cells: Cells
    quantity: str | None
    metadata: list[str]
    decoys: list[str]


def is_gct(grid: Grid) -> bool:
    """Whether the file starts as a GCT does, which always has its features in rows."""
    return grid.row(grid.rows[0])[0] in {"#1.2", "#1.3"}


def transposed(path: Path, grid: Grid, options: TableOptions) -> Transposed:
    """Find the features' names and the samples' columns. The other columns are named in a note."""
    if is_gct(grid):
        layout, describing_columns, describing_rows = _gct_layout(path, grid)
        names_column = 0
        candidates = layout.columns[1 + describing_columns :]
    else:
        layout = find_layout(path, grid, header_rows=1)
        describing_rows = 0
        wordy = _columns_of_words(grid, layout)
        names_column = _names_column(layout, wordy)
        candidates = _possible_samples(layout, names_column, wordy)
    header = layout.header
    headings = {place: header[place] for place in candidates}
    samples = find_samples(str(path), headings, options.quantity, options.samples)
    describing = sorted(set(layout.columns) - {names_column, *candidates})
    _note_unused(path, [header[place] for place in describing], "describe the rows")
    unread = [header[place] for place in candidates if place not in samples.names]
    _note_unused(path, unread, f"hold no {samples.quantity}")

    names = grid.column(names_column, layout.body)
    names = distinct_names([name or f"unnamed_{row + 2}" for row, name in enumerate(names)])
    id_heading = header[names_column]
    if not is_id_name(id_heading) and "id" not in names:
        id_heading = "id"
    id_heading, *names = column_names(path, [id_heading, *names], range(len(names) + 1))
    return Transposed(
        id_heading=id_heading,
        ids=list(samples.names.values()),
        cells=grid.transposed_cells(names, list(samples.names), layout.body),
        quantity=samples.quantity,
        metadata=names[:describing_rows],
        decoys=_decoys(grid, layout, names),
    )


def _gct_layout(path: Path, grid: Grid) -> tuple[Layout, int, int]:
    """The layout, and how many columns describe the features and how many rows the samples."""
    sizes = (
        [int(cell) for cell in grid.row(grid.rows[1]) if cell.isdigit()] if grid.height > 3 else []
    )
    if len(sizes) == 2:  # version 1.2 has one column of descriptions
        sizes += [1, 0]
    if len(sizes) != 4:
        raise InputError(
            f"{path}: the second line of a GCT must give its numbers of rows and columns."
        )
    features, samples, describing_columns, describing_rows = sizes
    header = grid.row(grid.rows[2])
    body = grid.rows[3:]
    columns = [place for place, heading in enumerate(header) if heading or place == 0]
    if len(body) < features + describing_rows or len(columns) != 1 + describing_columns + samples:
        raise InputError(
            f"{path} should have {features} features and {samples} samples by its second line, "
            f"but has {len(body) - describing_rows} and {len(columns) - 1 - describing_columns}. "
            "Copy it again, or correct that line."
        )
    return Layout(header, columns, body), describing_columns, describing_rows


def _columns_of_words(grid: Grid, layout: Layout) -> set[int]:
    """The columns that hold words or lists in the rows where most others hold numbers."""
    count = int(np.clip(_CELLS_SNIFFED // len(layout.columns), *_ROWS_SNIFFED))
    rows: Places = layout.body[:: max(len(layout.body) // count, 1)]
    cells = np.array([grid.row(row) for row in rows], object)[:, layout.columns]
    words = np.vectorize(is_word, otypes=[bool])(cells)
    # A row such as each sample's group is words throughout, and says nothing about the columns.
    measured = ~words[:, 1:].all(1)
    if not measured.any():
        return set()
    found = set()
    for place, own, is_own_word in zip(
        layout.columns, cells[measured].T, words[measured].T, strict=True
    ):
        different = len(set(own[is_own_word]))
        mostly_words = 2 * is_own_word.sum() > len(own) and different > 1
        if is_own_word.all() or mostly_words or different > _MOST_MARKS:
            found.add(place)
    return found


def _names_column(layout: Layout, wordy: set[int]) -> int:
    """The first column names the features, unless it is a sample's and a later one has words."""
    first = layout.columns[0]
    heading = layout.header[first]
    if not heading or is_id_name(heading) or _NAMES_HEADING.search(heading):
        return first
    searched = [*layout.columns[:_NAMES_SEARCHED], layout.columns[-1]]
    return next((place for place in searched if place in wordy), first)


def _possible_samples(layout: Layout, names_column: int, wordy: set[int]) -> list[int]:
    others = [place for place in layout.columns if place != names_column]

    def describes(place: int) -> bool:
        heading = layout.header[place]
        known = _DESCRIBING.fullmatch(heading) or _DECOY_FLAG.fullmatch(heading)
        return bool(known) or place in wordy

    return [place for place in others if not describes(place)] or others


def _note_unused(path: Path, headings: Sequence[str], reason: str) -> None:
    if not headings:
        return
    shown = ", ".join(headings[:_NAMES_SHOWN])
    if len(headings) > _NAMES_SHOWN:
        shown += f" and {len(headings) - _NAMES_SHOWN} more columns"
    note(f"{path}: {shown} {reason}, and are no samples.")


def _decoys(grid: Grid, layout: Layout, names: Sequence[str]) -> list[str]:
    """The features that a search engine marks as no part of the sample."""
    marked = np.array([bool(_DECOY_NAME.match(name)) for name in names])
    for place in layout.columns:
        if _DECOY_FLAG.fullmatch(layout.header[place]):
            flags = grid.column(place, layout.body)
            marked |= [flag.lower() in _FLAG_IS_SET for flag in flags]
    return [name for name, is_marked in zip(names, marked, strict=True) if is_marked]
