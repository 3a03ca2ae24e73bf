"""Reading a table: which columns are numbers, and what their cells mean."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data._names import distinct_names
from unbraid.shared.data.tables._cells import DESCRIBING, Cells, read_cells
from unbraid.shared.data.tables._marks import (
    NUMBER,
    is_id_name,
    is_missing,
    is_number,
    is_unknown,
    plain_digits,
)
from unbraid.shared.data.tables._stored import OPENERS
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

if TYPE_CHECKING:
    from pandas import DataFrame

_TEXT_SUFFIXES, _PARQUET = (".csv", ".tsv", ".txt", ".tab", ".dat", ".gct"), (".parquet", ".pq")
TABLE_SUFFIXES = frozenset(
    {*_PARQUET, ".xlsx", ".xlsm", ".xls", ".ods"}
    | {text + packing for text in _TEXT_SUFFIXES for packing in ("", *OPENERS)}
)

_ID_VALUE = r"^(0\d+|\d{16,})$"
_LEAST_OF_LENGTH = np.array([0, 0, *10.0 ** np.arange(1, 15), np.inf])
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a number under either decimal mark
_BOUND = re.compile(r"(?:[<>]=?|[≤≥]|\*{1,3}) ?(.+)|(.+?)(?:\+| ?\*{1,3})")  # as <0.01 or *16.4
_DRESSED_NUMBER = re.compile(r"\W*\d[\d.,．]*\W*")  # such as 5%, $5 or (5)
_SWAP_MARKS = bytes.maketrans(b",.", b".,")
_SNIFFED, _CELLS_AT_ONCE = 500, 1 << 15
_MOSTLY = 0.8
_MOST_WARNINGS = 5
_SHORTEST_WORD = 4  # below this, case can be the meaning, as in the genotypes AA, Aa and aa


def read_table(
    path: str | os.PathLike[str],
    *,
    text: Collection[str] = (),
    max_cells: int = Limits.max_cells,
    encoding: str | None = None,
    missing: Collection[str] = (),
    transpose: bool = False,
) -> "DataFrame":
    """Read a CSV, TSV, xlsx or Parquet file as people save them.

    A column is numeric when all its cells are numbers or marks of a missing value, such as `NA`.
    Ids stay text: the columns named in `text`, those headed like `id` or `patient_id`, and those
    with leading zeros. Words that differ only in case are merged, with a warning.

    Args:
        path: The file, or a folder of Parquet parts. Text may be compressed, as .gz, .bz2 or .xz.
        text: Columns that are never numbers.
        max_cells: Refuse a table with more cells than this.
        encoding: That of a text file. By default it is detected.
        missing: More marks of a missing value.
        transpose: The first column holds the headings, and the header the ids.

    Returns:
        A DataFrame, with NaN for what is missing.
    """
    pandas, file = require("pandas", "tables"), existing(path)
    limits = Limits(max_cells=max_cells)
    try:
        if file.suffix.lower() in _PARQUET or is_in_parts(file):
            return _parquet(file, limits, transpose, text, missing)
        cells = read_cells(file, limits, encoding, transpose)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror or error}.") from error
    reader = _ColumnReader(file, cells, missing)
    columns = dict(zip(cells.header, cells.columns, strict=True))
    ids = {name for name in columns if name in text or is_id_name(name)}
    parts = list(reader.read_plain({n: c for n, c in columns.items() if n not in ids}))
    done = {name for part in parts for name in part.columns.tolist()}
    rest = {n: reader.read(n, c, is_id=n in ids) for n, c in columns.items() if n not in done}
    reader.warn()
    parts += [pandas.DataFrame(rest)] if rest else []
    frame = pandas.concat(parts, axis=1)[cells.header].copy()
    known = frame.iloc[:, 0].notna().all()
    return frame if known else frame.dropna(how="all").reset_index(drop=True)


def is_in_parts(path: Path) -> bool:
    """Whether a folder is one Parquet table, as Spark writes it."""
    names = list_files(path, ("",)) if path.is_dir() else []
    files = (name for name in names if not Path(name).name.startswith("_"))
    return {Path(name).suffix for name in files} in ({s} for s in _PARQUET)


def _parquet(
    path: Path, limits: Limits, transpose: bool, text: Collection[str], missing: Collection[str]
) -> "DataFrame":
    arrow, dataset = require("pyarrow", "tables"), require("pyarrow.dataset", "tables")
    try:
        parts = dataset.dataset(path, format="parquet", partitioning="hive")
        check_size(path, (parts.count_rows(), len(parts.schema)), "cells", limits)
        stored = parts.to_table()
        plain = [
            f.with_type(arrow.float64()) if arrow.types.is_decimal(f.type) else f
            for f in stored.schema
        ]
        frame = stored.cast(arrow.schema(plain, stored.schema.metadata)).to_pandas()
    except arrow.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(names=None if any(frame.index.names) else "unnamed_1")
    if transpose:
        frame.index = distinct_names(frame.pop(frame.columns[0]).astype(str).tolist())
        samples = frame.select_dtypes("number").columns
        samples = [name for name in samples if not DESCRIBING.fullmatch(str(name))] or frame.columns
        frame = frame[samples].T.infer_objects().reset_index(names="id")
    frame = frame.rename(columns=lambda name: " ".join(str(name).split())).reset_index(drop=True)
    reader = _ColumnReader(path, Cells([], [], np.arange(len(frame)) + 1, ","), missing)
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        cells = frame[name].astype(object).where(frame[name].notna(), "").map(str).str.strip()
        column = arrow.array(cells.tolist(), arrow.large_string())
        frame[name] = reader.read(name, column, name in text or is_id_name(name))
    reader.warn()
    return frame


class _ColumnReader:
    """Reads each column by itself, and gathers what there is to say."""

    def __init__(self, path: Path, cells: Cells, missing: Collection[str]) -> None:
        self.arrow = require("pyarrow", "tables")
        self.compute = require("pyarrow.compute", "tables")
        self.path, self.lines, self.delimiter = path, cells.lines, cells.delimiter
        self.missing, self.float = frozenset(missing), self.arrow.float64()
        self.as_float = self.compute.CastOptions.safe(self.float)
        self.blanks = self.arrow.array(["", "NA", "n/a", *missing], self.arrow.large_string())
        self.evident: set[str] = set()
        """The decimal marks that some column leaves no doubt of."""
        self.doubts: list[tuple[str, str]] = []
        self.notes: list[str] = []

    def read_plain(self, columns: dict[str, Any]) -> Iterator["DataFrame"]:
        """What `read` would give for short columns of plain numbers, but many at a time."""
        pandas, names = require("pandas", "tables"), np.array(list(columns), object)
        width = _CELLS_AT_ONCE // len(self.lines)
        if width < 2 or self.missing or self.delimiter == ";":
            return
        for start in range(0, len(names), width):
            some = names[start : start + width]
            cells = self.arrow.concat_arrays([columns[name] for name in some])
            if (values := self._cast(cells)) is None:
                values = self._cast(self._without_blanks(cells))
            if values is None:
                continue
            values = values.reshape(len(some), -1)
            plain, whole = ~_may_be_ids(cells, values), _whole(values)
            for rows, kind in ((plain & whole, np.int64), (plain & ~whole, float)):
                if rows.any():
                    yield pandas.DataFrame(values[rows].astype(kind).T, columns=some[rows].tolist())

    def read(self, name: str, column: Any, is_id: bool) -> Any:
        """Numbers, or else text."""
        values = None if is_id else self._plain(column)
        if is_id or self._holds_ids(column, values):
            return self._text([cell or None for cell in column.to_pylist()])
        if values is None:
            values = self._by_hand(name, column)
        if values is None:
            cells = ["" if cell in self.missing else cell for cell in column.to_pylist()]
            return self._text(_one_spelling(self.path, name, cells))
        return values.astype(np.int64) if _whole(values) else values

    def warn(self) -> None:
        """Say what was passed over or had to be assumed."""
        notes = self.notes + [doubt for mark, doubt in self.doubts if mark not in self.evident]
        for note in notes[:_MOST_WARNINGS]:
            warn(f"{self.path}: {note}")
        if more := len(notes[_MOST_WARNINGS:]):
            warn(f"{self.path}: the like holds for {more} more column(s).")

    def _holds_ids(self, column: Any, values: NDArray[np.float64] | None) -> bool:
        """Whether a cell has a leading zero, or more digits than a float keeps."""
        if values is not None and not _may_be_ids(column, values):
            return False
        return self._any(column, _ID_VALUE)

    def _without_blanks(self, column: Any) -> Any:
        own = self.arrow.concat_arrays([column])  # Arrow 17's if_else garbles a slice
        return self.compute.if_else(self.compute.is_in(own, self.blanks), None, own)

    def _marks_swapped(self, column: Any) -> Any:
        """The cells with points for commas, and commas for points."""
        own = self.arrow.concat_arrays([column])  # a slice shares the bytes of the whole table
        valid, offsets, letters = own.buffers()
        swapped = self.arrow.py_buffer(bytes(letters or b"").translate(_SWAP_MARKS))
        return self.arrow.Array.from_buffers(own.type, len(own), [valid, offsets, swapped])

    def _any(self, column: Any, pattern: str) -> bool:
        return bool(self.compute.any(self.compute.match_substring_regex(column, pattern)).as_py())

    def _text(self, cells: Sequence[str | None]) -> Any:
        values = [math.nan if cell is None else cell for cell in cells]
        return require("pandas", "tables").Series(values, dtype=str)

    def _cast(self, column: Any) -> NDArray[np.float64] | None:
        try:
            if len(column) > _SNIFFED and not (column[0].as_py() or "")[-1:].isdigit():
                column[:8].cast(self.float)  # to fail early is far quicker
            cast = self.compute.call_function("cast", [column], self.as_float)
            values: NDArray[np.float64] = cast.to_numpy(False)
        except self.arrow.ArrowInvalid:
            return None
        return values

    def _plain(self, column: Any) -> NDArray[np.float64] | None:
        """The numbers, if they have no thousands separators and only one reading."""
        commas = "," in (column[0].as_py() or "") and column[0].as_py() not in self.missing
        values = None if self.missing or commas else self._cast(column)
        if commas and not self.missing:  # most such columns have no blanks to look for
            values = self._cast(self._marks_swapped(column))
            if values is not None:
                return self._if_certain(column, values, ",")
        if values is None:
            column = self._without_blanks(column)
            values = None if commas else self._cast(column)
        if values is not None and self.delimiter != ";":
            return values
        mark = "," if values is None else "."
        values = self._cast(self._marks_swapped(column)) if values is None else values
        return None if values is None else self._if_certain(column, values, mark)

    def _if_certain(
        self, column: Any, values: NDArray[np.float64], mark: str
    ) -> NDArray[np.float64] | None:
        """The `values` that were read with this decimal `mark`, unless it may group thousands."""
        if any(
            mark in cell and not _GROUPED.fullmatch(cell)
            for cell in column[:50].drop_null().to_pylist()
        ):
            self.evident.add(mark)
            return values
        return None if self._any(column, re.escape(mark)) else values

    def _by_hand(self, name: str, column: Any) -> NDArray[np.float64] | None:
        """The numbers in any form that is known, each distinct cell being read once."""
        coded = column.dictionary_encode()
        cells, places = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        written = {
            cell: plain_digits(cell)
            for cell in cells
            if not (is_missing(cell) or cell in self.missing)
        }
        strays = [cell for cell in written if not is_number(cell)]
        bounds = {
            cell: match[1] or match[2] for cell in strays if (match := _BOUND.fullmatch(cell))
        }
        numbers = len(written) - len(strays)
        # A whole column may lie at a limit. Two or more bounds alone, as <50 and >50, are classes.
        starred = all("*" in cell for cell in bounds)
        written |= bounds if numbers or starred else {}
        marks = [
            mark for mark, form in NUMBER.items() if all(map(form.fullmatch, written.values()))
        ]

        def where(cell: str) -> str:
            return f"line {self.lines[np.argmax(places == cells.index(cell))]} holds {cell!r}"

        if not marks or not (written or all(cell.lower() != "none" for cell in cells)):
            odd = [cell for cell in strays if cell not in bounds] or strays
            odd = odd or [cell for cell in written if not NUMBER["."].fullmatch(written[cell])]
            share = np.isin(places, [i for i, c in enumerate(cells) if is_number(c)]).mean()
            dressed = all(map(_DRESSED_NUMBER.fullmatch, odd))
            if odd and (dressed or share >= _MOSTLY or numbers > len(strays)):
                self.notes.append(
                    f"the column {name} is read as text, because {where(odd[0])}. If that means "
                    "no value, name it with --missing."
                )
            return None
        if bounds:
            cell = next(iter(bounds))
            self.notes.append(
                f"in the column {name}, {where(cell)}. Such a limit is read as the value itself."
            )
        mark = marks[0] if len(marks) == 1 else self._likelier(name, list(written.values()))
        self.evident |= set(marks) if len(marks) == 1 else set()
        values = [_number(written[cell], mark) if cell in written else math.nan for cell in cells]
        return np.asarray(np.take(values, places))

    def _likelier(self, name: str, cells: Sequence[str]) -> str:
        """The decimal mark of a column in which `1,234` or `1.234` could be read both ways."""
        cell = next((cell for cell in cells if "," in cell or "." in cell), None)
        if cell is None or ("." in cell and self.delimiter != ";"):
            return "."
        seen, other = (".", ",") if "." in cell else (",", ".")
        thousands = self.delimiter in ("", ",") or any(re.fullmatch(r"-?\d{3}", c) for c in cells)
        mark = other if thousands else seen
        doubt = (
            f"{cell} in the column {name} is read as {_number(cell, mark):g}, though it could be "
            f"{_number(cell, seen if thousands else other):g}. If that is wrong, save it as xlsx."
        )
        self.doubts.append((mark, doubt))
        return mark


def _whole(values: NDArray[np.float64]) -> Any:
    """Whether integers can hold each row of `values`."""
    return ((values == values.round()) & (abs(values) < 2**53)).all(-1)


def _may_be_ids(cells: Any, values: NDArray[np.float64]) -> Any:
    """Whether each row of `values` has no fraction, and a number less than its text is long."""
    round_ = ~(values > np.floor(values)).any(-1)
    if not round_.any():
        return round_
    lengths = np.diff(np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset))
    least = _LEAST_OF_LENGTH[lengths.clip(max=16)].reshape(values.shape)
    return round_ & (values < least).any(-1)


def _number(cell: str, mark: str) -> float:
    grouping = "," if mark == "." else "."
    return float(re.sub(rf"[{grouping}'’\s]", "", cell).replace(",", "."))


def _one_spelling(path: Path, name: str, cells: Sequence[str]) -> list[str | None]:
    values = [None if not cell or is_unknown(cell) else cell for cell in cells]
    # An accent may be one character or two, and a letter full-width. A file's name keeps its own.
    forms, usual_form = dict[str, str](), {}
    for value, _ in Counter(filter(None, values)).most_common():
        usual_form[value] = forms.setdefault(unicodedata.normalize("NFKC", value), value)
    values = [value and usual_form[value] for value in values]
    counts, spellings = Counter(value for value in values if value), defaultdict(list)
    for value in sorted(counts, key=lambda v: (counts[v], v), reverse=True):
        plain = value in (value.lower(), value.upper(), value.title(), value.capitalize())
        if plain and re.fullmatch(rf"[^\W\d_]{{{_SHORTEST_WORD}}}[^./\\]*\.?", value):
            spellings[value.casefold().removesuffix(".")].append(value)
    merged = {other: usual for usual, *others in spellings.values() for other in others}
    if merged:
        changes = ", ".join(f"{other} as {usual}" for other, usual in list(merged.items())[:6])
        warn(f"{path}: in the column {name}, read {changes}.")
    return [value and merged.get(value, value) for value in values]
