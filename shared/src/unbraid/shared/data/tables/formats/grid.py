"""The text of a table's cells, whatever file it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

Places = NDArray[np.intp]

ROWS_SNIFFED = 50
"""How many of the first rows decide the separator and the usual width."""

_BLANKS = " \t\r\n\u00a0\u202f\u3000\ufeff\u200b\x1a\x00"


class Grid:
    """Every row of a file, padded to one width, with its cells stripped.

    Args:
        columns: Arrow arrays of the text in the rows of the usual length.
        odd_rows: The rows of any other length, by their line from 1. They are kept after the rest.
        delimiter: That of a text file, or else empty.

    Attributes:
        text: All cells in one Arrow array, column after column.
        filled: Which cells are not blank, `(width, height)`.
        lengths: How many cells each row has in the file, `(height,)`.
        lines: Each row's line in the file, `(height,)`.
        rows: The rows that are not blank, in the order of the file.
    """

    def __init__(
        self,
        columns: Sequence[pa.Array | pa.ChunkedArray],
        odd_rows: Mapping[int, Sequence[str]] | None = None,
        delimiter: str = "",
    ) -> None:
        odd_rows = odd_rows or {}
        usual_count = len(columns[0])
        odd_lengths = [len(row) for row in odd_rows.values()]
        self.delimiter = delimiter
        self.lengths = np.array([len(columns)] * usual_count + odd_lengths, np.intp)
        self.height = len(self.lengths)
        self.width = int(self.lengths.max(initial=1))
        usual_lines = np.delete(np.arange(self.height + 1), [0, *odd_rows])
        self.lines = np.array([*odd_rows], np.intp)
        self.lines = np.concatenate([usual_lines, self.lines])

        pieces: list[pa.Array] = []
        for place in range(self.width):
            column = columns[place] if place < len(columns) else pa.repeat("", usual_count)
            pieces += column.chunks if isinstance(column, pa.ChunkedArray) else [column]
            if odd_rows:
                cells = [row[place] if place < len(row) else "" for row in odd_rows.values()]
                pieces.append(pa.array(cells))
        text = pa.chunked_array(pieces, pa.string()).cast(pa.large_string()).combine_chunks()
        self.text = _stripped(text)
        self.filled = pc.binary_length(self.text).to_numpy().reshape(self.width, -1) > 0
        in_order = self.lines.argsort()
        self.rows: Places = in_order[self.filled.any(0)[in_order]]

    def row(self, row: int) -> list[str]:
        """The cells of one row."""
        return list(self.text.take(np.arange(self.width) * self.height + row).to_pylist())

    def column(self, column: int, rows: Places) -> list[str]:
        """The cells of one column, in these rows."""
        return list(self.text.take(column * self.height + rows).to_pylist())

    def cells(self, names: Sequence[str], columns: ArrayLike, rows: Places) -> "Cells":
        """These `columns` and `rows`, with a name for each column."""
        return Cells(self, list(names), np.asarray(columns, np.intp) * self.height, rows)

    def transposed_cells(self, names: Sequence[str], columns: ArrayLike, rows: Places) -> "Cells":
        """The same, turned so that each of the `rows` is a named column."""
        steps = np.asarray(columns, np.intp) * self.height
        return Cells(self, list(names), rows, steps, is_transposed=True)


@dataclass(frozen=True)
class Cells:
    """Named columns of a grid. Row r of column c is `grid.text[starts[c] + steps[r]]`."""

    grid: Grid
    names: list[str]
    starts: Places
    steps: Places
    is_transposed: bool = False

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.steps)

    def text(self, columns: Sequence[int] | Places) -> pa.Array:
        """The cells of these columns, one column after another."""
        return self.grid.text.take((self.starts[columns, None] + self.steps).ravel())

    def locate(self, column: int, row: int) -> str:
        """For a message: the line of a cell, and what it holds."""
        index = self.starts[column] + self.steps[row]
        line = self.grid.lines[index % self.grid.height]
        return f"line {line} holds {self.grid.text[index].as_py()!r}"


def _stripped(text: pa.Array) -> pa.Array:
    # Trimming is slow, and most files have no byte that could be a blank.
    signed_bytes = np.frombuffer(text.buffers()[2] or b"", np.int8)  # all but ASCII is below 0
    if signed_bytes.min(initial=127) > ord(" "):
        return text
    return pc.utf8_trim(text, _BLANKS)
