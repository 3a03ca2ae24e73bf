"""Which columns are numbers, and their values.

Arrow converts blocks of plain numbers quickly. Every other column is read by its distinct cells.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unbraid.shared.data.tables._decimals import Evidence, decimal_mark_for
from unbraid.shared.data.tables._marks import OTHER_MARK, Number, is_missing, parse_number
from unbraid.shared.data.tables._options import TableOptions
from unbraid.shared.data.tables.formats.grid import Cells, Places
from unbraid.shared.errors import warn

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_BLOCK_CELLS = 1 << 15
_CELLS_SNIFFED = 64  # of a block, for its decimal mark
_LEAST_EVIDENT = 0.05  # the share of those with a mark that must have only one reading
_COMMON_BLANKS = ("", "NA", "N/A", "n/a", "NULL", "null", "#N/A", "-", ".", "?")
_DOUBTFUL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DRESSED_NUMBER = re.compile(r"\W*\d[\d.,．]*\W*")  # such as (5) or 5-
_MOSTLY = 0.8  # the share of numbers from which a column's words are strays
_FEWEST_MEASURED = 10  # different numbers; a column with fewer may be a category, such as a stage
_MOST_STRAY_WORDS = 3  # different words that may mark any share of a measurement's cells
_LEAST_WHOLE = 0.2  # of an assay's cells; fewer whole numbers may be a row of ages
_MOST_WARNINGS = 5


def read_numbers(
    path: Path, cells: Cells, columns: Sequence[int], options: TableOptions
) -> tuple[Places, Floats]:
    """Find which of the `columns` are numeric.

    Returns:
        Their places `(C,)`, and their values `(C, rows)` with NaN for what is missing.
    """
    evidence = {mark: Evidence() for mark in OTHER_MARK}
    places = [np.zeros(0, np.intp)]
    values = [np.zeros((0, cells.height))]
    rest: list[int] = []
    for block in _blocks(np.array(columns, np.intp), cells.height):
        plain = _read_plain(cells, block, options, evidence)
        if plain is None:
            rest += block.tolist()
        else:
            places.append(block)
            values.append(plain)
    if rest:
        spelt = _SpeltColumns(cells, np.array(rest), options.missing)
        numeric = spelt.find_numeric(path, options.strays_are_missing)
        places.append(spelt.places[numeric])
        values.append(spelt.values(path, numeric, evidence, options.decimal))
    return np.concatenate(places), np.concatenate(values)


def _blocks(columns: Places, height: int) -> Iterator[Places]:
    width = max(_BLOCK_CELLS // height, 1)
    return (columns[start : start + width] for start in range(0, len(columns), width))


def _read_plain(
    cells: Cells, block: Places, options: TableOptions, evidence: dict[str, Evidence]
) -> Floats | None:
    """The values `(block, rows)`, if they are bare numbers whose decimal mark is beyond doubt."""
    text = cells.text(block)
    letters = bytes(text.buffers()[2] or b"")
    mark = "," if b"," in letters else "."
    if mark == "," and b"." in letters:
        return None
    example = ""
    if mark.encode() in letters:
        example = _evident_decimal(cells, block, text, mark)
        if not example or options.decimal == OTHER_MARK[mark]:
            return None
    blanks = pa.array([*_COMMON_BLANKS, *options.missing], pa.large_string())
    is_blank = pc.is_in(text, blanks)
    if mark == ",":
        offsets = text.buffers()[1]
        pointed = pa.py_buffer(letters.replace(b",", b"."))
        text = pa.Array.from_buffers(text.type, len(text), [None, offsets, pointed])
    if is_blank.true_count:
        text = pc.if_else(is_blank, None, text)
    try:
        text[:_CELLS_SNIFFED].cast(pa.float64())  # to fail early is far quicker
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    evidence[mark].as_decimal = evidence[mark].as_decimal or example
    return np.asarray(values).reshape(len(block), -1)


def _evident_decimal(cells: Cells, block: Places, text: pa.Array, mark: str) -> str:
    """A cell that shows `mark` to be the decimal mark, if a fair share of those with it do."""
    sniffed = np.linspace(0, len(text) - 1, _CELLS_SNIFFED).astype(np.intp)
    sample = dict(zip(sniffed.tolist(), text.take(sniffed).to_pylist(), strict=True))
    marked = [index for index, cell in sample.items() if mark in cell and cell != mark]
    evident = [index for index in marked if not _DOUBTFUL.fullmatch(sample[index])]
    if len(evident) <= _LEAST_EVIDENT * len(marked):
        return ""
    column, row = divmod(evident[0], cells.height)
    return cells.locate(block[column], row)


class _SpeltColumns:
    """Columns that hold more than plain numbers. Each distinct cell is parsed once.

    Attributes:
        places: Those of the C columns among `cells`.
        codes: Which of the D distinct cells each cell is, `(C, rows)`.
        distinct: Those cells. The other attributes have one entry for each, `(D,)`.
    """

    def __init__(self, cells: Cells, places: Places, missing: Collection[str]) -> None:
        self.cells = cells
        self.places = places
        coded = cells.text(places).dictionary_encode()
        self.codes = coded.indices.to_numpy().reshape(len(places), -1)
        self.distinct = np.array(coded.dictionary.to_pylist(), object)
        is_blank = np.array([cell in missing or is_missing(cell) for cell in self.distinct])
        # These mark a missing value among numbers, but by themselves may be a category.
        self.is_blank_word = np.array([cell.lower() == "none" for cell in self.distinct])
        nothing = Number(None, None)
        numbers = [
            nothing if blank else parse_number(cell) or nothing
            for cell, blank in zip(self.distinct, is_blank, strict=True)
        ]
        self.under = {
            ".": np.array([number.with_point for number in numbers], float),
            ",": np.array([number.with_comma for number in numbers], float),
        }
        self.is_number = ~np.isnan(self.under["."]) | ~np.isnan(self.under[","])
        for mark in OTHER_MARK:
            self.is_number &= ~self._contradicting(mark)
        self.is_word = ~self.is_number & ~is_blank
        self.is_limit = np.array([number.is_limit for number in numbers])
        self.unit = np.array([number.unit for number in numbers])

    def find_numeric(self, path: Path, strays_are_missing: bool) -> Flags:
        """Which columns are numbers, `(C,)`. What had to be assumed is warned of."""
        remarks: list[str] = []
        if strays_are_missing:
            remarks += self._blank_strays()
        is_odd = self.is_word | self.is_limit | (self.unit != "")
        numeric: Flags = ~is_odd[self.codes].any(1)
        for column in np.flatnonzero(~numeric).tolist():
            numeric[column], remark = self._judge(column)
            if remark:
                remarks.append(remark)
        numeric &= self.is_number[self.codes].any(1) | ~self.is_blank_word[self.codes].any(1)
        for remark in remarks[:_MOST_WARNINGS]:
            warn(f"{path}: {remark}")
        if len(remarks) > _MOST_WARNINGS:
            warn(f"{path}: the like holds for {len(remarks) - _MOST_WARNINGS} more column(s).")
        return numeric

    def values(
        self, path: Path, numeric: Flags, evidence: dict[str, Evidence], given: str | None
    ) -> Floats:
        """Those of the `numeric` columns, with one reading of each mark for the whole file."""
        doubtful = {mark: self._gather(mark, numeric, evidence[mark]) for mark in OTHER_MARK}
        values = np.where(np.isnan(self.under["."]), self.under[","], self.under["."])
        values[~self.is_number] = np.nan
        for mark, is_doubtful in doubtful.items():
            decimal = decimal_mark_for(path, mark, evidence, self.cells.grid.delimiter, given)
            values[is_doubtful] = self.under[decimal][is_doubtful]
        return np.asarray(values[self.codes[numeric]])

    def _roles(self, mark: str) -> tuple[Flags, Flags]:
        """The cells in which `mark` can be the decimal mark, and those where it can group."""
        holds_mark = self.is_number & np.array([mark in cell for cell in self.distinct])
        as_decimal = ~np.isnan(self.under[mark])
        as_grouping = ~np.isnan(self.under[OTHER_MARK[mark]])
        return holds_mark & as_decimal, holds_mark & as_grouping

    def _contradicting(self, mark: str) -> Flags:
        """Cells such as `1.431.251` among `14.3` and `12.5`, which a spreadsheet has garbled."""
        can_be_decimal, can_group = self._roles(mark)
        only_decimal = can_be_decimal & ~can_group
        only_grouping = can_group & ~can_be_decimal
        found = np.zeros(len(self.distinct), bool)
        for codes in self.codes[only_grouping[self.codes].any(1)]:
            own = np.unique(codes)
            rarer = min(only_grouping, only_decimal, key=lambda kind: kind[own].sum())
            found[own] |= rarer[own]
        return found

    def _blank_strays(self) -> Iterator[str]:
        """Take words among measurements, such as `n.d.`, for marks of a missing value."""
        strays = np.zeros_like(self.is_word)
        examples = []
        for column in np.flatnonzero(self.is_word[self.codes].any(1)).tolist():
            own = np.unique(self.codes[column])
            words = own[self.is_word[own]]
            mostly_numbers = self.is_word[self.codes[column]].mean() <= 1 - _MOSTLY
            is_measurement = self.is_number[own].sum() >= _FEWEST_MEASURED
            # Many cells such as (0.5) are the column's own way to write some of its numbers.
            dressed = sum(bool(_DRESSED_NUMBER.fullmatch(word)) for word in self.distinct[words])
            are_few = len(words) <= _MOST_STRAY_WORDS or mostly_numbers
            if is_measurement and are_few and dressed <= 1:
                if not strays[words].all():
                    examples.append(self._remark(column, self.is_word & ~strays))
                strays[words] = True
        self.is_word &= ~strays
        self.is_blank_word |= strays
        for example in examples:
            yield f"{example}. That is no number, so such cells count as missing."

    def _judge(self, column: int) -> tuple[bool, str]:
        """Whether a column with words, limits or units is numeric, and what to say about it."""
        own = np.unique(self.codes[column])
        numbers = own[self.is_number[own]]
        is_stray = self.is_word[own]
        if len(set(self.unit[numbers])) > 1:
            is_stray |= self.unit[own] != ""
        # Two or more limits alone, as <50 and >50, are classes. A starred column lies at its limit.
        only_limits = self.is_limit[numbers].all()
        if only_limits and not all("*" in cell for cell in self.distinct[numbers]):
            is_stray |= self.is_limit[own]
        strays = own[is_stray]
        if not len(strays):
            if not self.is_limit[own].any():
                return True, ""
            limit = self._remark(column, self.is_limit)
            return True, f"{limit}. Such a limit is read as the value itself."

        numbers = np.setdiff1d(numbers, strays)
        looks_numeric = (
            all(map(_DRESSED_NUMBER.fullmatch, self.distinct[strays]))
            or np.isin(self.codes[column], numbers).mean() >= _MOSTLY
            or len(numbers) > len(strays)
        )
        if not looks_numeric:
            return False, ""
        name = self.cells.names[self.places[column]]
        row = int(np.isin(self.codes[column], strays).argmax())
        return False, (
            f"the column {name} is read as text, because "
            f"{self.cells.locate(self.places[column], row)}. Write it as a plain number, or if "
            "it means no value, name it with --missing."
        )

    def _gather(self, mark: str, numeric: Flags, evidence: Evidence) -> Flags:
        """Add what these columns show about `mark`, and return which cells are doubtful `(D,)`."""
        can_be_decimal, can_group = self._roles(mark)
        is_doubtful = can_be_decimal & can_group
        columns = np.flatnonzero(numeric)
        codes = self.codes[columns]

        with_decimal = (can_be_decimal & ~can_group)[codes].any(1)
        if with_decimal.any() and not evidence.as_decimal:
            first = columns[with_decimal][0]
            evidence.as_decimal = self._first(first, can_be_decimal & ~can_group)
        with_grouping = columns[(can_group & ~can_be_decimal)[codes].any(1)]
        if len(with_grouping):
            evidence.as_grouping = self._first(with_grouping[0], can_group & ~can_be_decimal)
        with_doubt = is_doubtful[codes].any(1)
        if with_doubt.any():
            first = columns[with_doubt][0]
            cell = self.codes[first][is_doubtful[self.codes[first]]][0]
            evidence.doubtful = self._first(first, is_doubtful)
            evidence.doubtful_column = self.cells.names[self.places[first]]
            evidence.readings = {decimal: self.under[decimal][cell] for decimal in OTHER_MARK}
            votes = codes[with_doubt & ~with_decimal]
            is_whole = self.under["."] == self.under[","]
            if self.cells.is_transposed and is_whole[codes].mean() >= _LEAST_WHOLE:
                votes = codes[~with_decimal].T  # a sample's genes span more sizes than one gene
            evidence.continuing = self._continuing(votes, mark, is_doubtful)
        return np.asarray(is_doubtful)

    def _continuing(self, codes: Places, mark: str, is_doubtful: Flags) -> int:
        """How many doubtful cells carry on from whole numbers, as `1,020` does from `987`."""
        is_whole = self.under["."] == self.under[","]
        sizes = abs(self.under[mark])[codes]
        largest_whole = np.max(sizes, 1, where=is_whole[codes], initial=0)
        least_doubtful = np.min(sizes, 1, where=is_doubtful[codes], initial=np.inf)
        mixed = (largest_whole > 0) & np.isfinite(least_doubtful)
        nearer_as_thousands = largest_whole > np.sqrt(1000) * least_doubtful
        continues = (largest_whole < 1000) & nearer_as_thousands
        if 2 * continues.sum() <= mixed.sum():  # most columns that mix the two must agree
            return 0
        return int(is_doubtful[codes[continues]].sum())

    def _first(self, column: int, among: Flags) -> str:
        """Where a column first has one of some distinct cells."""
        return self.cells.locate(self.places[column], int(among[self.codes[column]].argmax()))

    def _remark(self, column: int, among: Flags) -> str:
        name = self.cells.names[self.places[column]]
        return f"in the column {name}, {self._first(column, among)}"
