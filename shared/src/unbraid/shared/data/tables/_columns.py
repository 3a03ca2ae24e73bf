"""Reading a table: which columns are numbers, and what their cells mean."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unbraid.shared.data._files import existing
from unbraid.shared.data.tables._cells import read_cells
from unbraid.shared.errors import InputError, Limits, require, warn

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"})

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", ".", "?"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "<na>"}
)
_ID_NAME = re.compile(r"(?i:(^|.*[\W_])e?id|unnamed[_:] ?\d+)|.*[a-z](ID|Id)")
_ID_VALUE = re.compile(r"0\d+|\d{16,}")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}'’ \u00a0\u202f]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?|[+-]?(?i:inf)",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_DRESSED_NUMBER = re.compile(r"\W*\d[\d.,．]*\W*")  # such as 5%, $5, (5) or <5
_MOSTLY = 0.8
_SHORTEST_WORD = 4  # below this, case can be the meaning, as in the genotypes AA, Aa and aa


def read_table(
    path: str | os.PathLike[str], *, text: Collection[str] = (), max_cells: int = Limits.max_cells
) -> "DataFrame":
    """Read a CSV, TSV or xlsx file as people save them.

    A column is numeric when all its cells are numbers or marks of a missing value, such as `NA`.
    Ids stay text: the columns named in `text`, those headed like `id` or `patient_id`, and those
    with leading zeros. In a text column only an empty cell is missing, and words that differ only
    in case are merged, with a warning.

    Args:
        path: The file.
        text: Columns that are never numbers.
        max_cells: Refuse a table with more cells than this.

    Returns:
        A DataFrame, with NaN for what is missing.
    """
    pandas, file = require("pandas", "tables"), existing(path)
    try:
        header, rows, lines, delimiter = read_cells(file, Limits(max_cells=max_cells))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    ids = {name for name in header if name in text or _holds_ids(name, columns[name])}
    marks = {name: _decimal_marks(columns[name]) for name in header if name not in ids}
    evident = {found[0] for found in marks.values() if len(found) == 1}

    table: dict[str, Any] = {}
    for name, cells in columns.items():
        if name in ids:
            table[name] = pandas.Series([_text(cell) for cell in cells], dtype="str")
        elif marks[name]:
            options = [m for m in marks[name] if m in evident] or marks[name]
            table[name] = _numbers(file, name, cells, options, delimiter)
        else:
            _warn_of_strays(file, name, cells, lines)
            table[name] = pandas.Series(_one_spelling(file, name, cells), dtype="str")
    return pandas.DataFrame(table).dropna(how="all").reset_index(drop=True)


def is_id_name(heading: str) -> bool:
    """Whether a heading is like `id`, `patient_id` or `MouseID`, or stands for a missing one."""
    return bool(_ID_NAME.fullmatch(heading))


def _text(cell: Any) -> str | None:
    return str(cell) or None


def _written(cells: Sequence[Any]) -> set[str]:
    """The distinct cells that are text and are not missing."""
    return {c.replace("−", "-") for c in cells if isinstance(c, str) and c.lower() not in _MISSING}


def _holds_ids(name: str, cells: Sequence[Any]) -> bool:
    return is_id_name(name) or any(map(_ID_VALUE.fullmatch, _written(cells)))


def _decimal_marks(cells: Sequence[Any]) -> list[str]:
    """The decimal marks under which the whole column is numbers."""
    written = _written(cells)
    return [mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, written))]


def _number(cell: Any, mark: str) -> float:
    if not isinstance(cell, str):
        return float(cell)
    if cell.lower() in _MISSING:
        return math.nan
    grouping = "," if mark == "." else "."
    return float(re.sub(rf"[{grouping}'’\s]", "", cell).replace(",", ".").replace("−", "-"))


def _numbers(path: Path, name: str, cells: Sequence[Any], marks: list[str], delimiter: str) -> Any:
    if len(marks) > 1:
        # Nothing in the file says what 1,234 is, nor what 1.234 is between semicolons.
        doubtful = sorted(c for c in _written(cells) if "," in c or ("." in c and delimiter == ";"))
        if doubtful:
            raise InputError(
                f"{path}: {doubtful[0]} in the column {name} may have a decimal mark or a "
                "thousands separator. Save the numbers without thousands separators, or as xlsx."
            )
    values = [_number(cell, marks[0]) for cell in cells]
    whole = all(value.is_integer() and abs(value) < 2**53 for value in values)
    return [int(value) for value in values] if whole else values


def _warn_of_strays(path: Path, name: str, cells: Sequence[Any], lines: Sequence[int]) -> None:
    present = [(line, cell) for line, cell in zip(lines, cells, strict=True) if cell != ""]
    strays = min(
        ([(n, c) for n, c in present if mark not in _decimal_marks([c])] for mark in _NUMBER),
        key=len,
    )
    dressed = all(_DRESSED_NUMBER.fullmatch(str(cell)) for _, cell in strays)
    if dressed or len(strays) <= (1 - _MOSTLY) * len(present):
        line, cell = strays[0]
        message = f"{path}: the column {name} is read as text, because line {line} holds {cell!r}."
        warn(message)


def _one_spelling(path: Path, name: str, cells: Sequence[Any]) -> list[str | None]:
    values = [_text(cell) for cell in cells]
    counts, spellings = Counter(value for value in values if value), defaultdict(list)
    for value in sorted(counts, key=lambda v: (counts[v], v), reverse=True):
        plain = value in (value.lower(), value.upper(), value.title(), value.capitalize())
        if plain and re.fullmatch(rf"[^\W\d_]{{{_SHORTEST_WORD}}}[^./\\]*", value):
            spellings[value.casefold()].append(value)
    merged = {other: usual for usual, *others in spellings.values() for other in others}
    if merged:
        changes = ", ".join(f"{other} as {usual}" for other, usual in list(merged.items())[:6])
        warn(f"{path}: in the column {name}, read {changes}.")
    return [value and merged.get(value, value) for value in values]
