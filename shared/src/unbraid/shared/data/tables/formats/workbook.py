"""Spreadsheets: xlsx, xlsm, xlsb, xls and ods. Every sheet is read, or else named to the user."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
from openpyxl.utils.cell import coordinate_to_tuple
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from unbraid.shared.data.tables._marks import is_id_name, is_number
from unbraid.shared.data.tables._options import TableOptions
from unbraid.shared.data.tables.formats.grid import ROWS_SNIFFED, Grid
from unbraid.shared.errors import InputError, note, warn

_BLOCK = 1 << 20  # bytes
_NOTES = re.compile(
    r"note|read.?me|code.?book|legend|dictionary|about|content|instruction|description|^key$", re.I
)
_FEWEST_ROWS = 3  # of numbers, for a sheet to count as a table of them
_LEAST_NUMERIC = 0.1  # the share of numbers among the filled cells of such a sheet
_BROKEN = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError)


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[list[str]]
    """From the cell A1 on, all equally long."""
    visible: bool

    def filled_rows(self) -> list[list[str]]:
        return [row for row in self.rows if any(row)]

    def holds_numbers(self) -> bool:
        rows = self.filled_rows()[:ROWS_SNIFFED]
        numbers = [sum(map(is_number, row)) for row in rows]
        filled = sum(len(row) - row.count("") for row in rows)
        rows_with_numbers = len(numbers) - numbers.count(0)
        return rows_with_numbers >= _FEWEST_ROWS and sum(numbers) >= _LEAST_NUMERIC * filled


def has_more_cells(path: Path, most: int) -> bool:
    """Whether a scan of an xlsx's bytes, which stops early, finds a sheet of over `most` cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            large = [part for part in _sheet_parts(archive) if part.file_size > most]
            return any(_has_more_tags(archive, part, [b"</c>", b":c>"], most) for part in large)
    except _BROKEN:  # it is an xls, or else reading it says what is wrong
        return False


def read_grid(path: Path, options: TableOptions) -> Grid:
    """The sheet that holds the data. A cell that spans rows is repeated in each."""
    try:
        sheets = [sheet for sheet in _read_sheets(path) if sheet.filled_rows()]
        chosen = _choose(path, sheets, options)
        _refuse_uncalculated(path, chosen)
    except _BROKEN as error:
        raise InputError(f"{path} is not a whole workbook: {error}. Save it again.") from error
    _account_for_others(path, sheets, chosen, options)
    rows = chosen[0].rows if len(chosen) == 1 else _stacked(chosen)
    return Grid([pa.array(column, pa.string()) for column in zip(*rows, strict=True)])


def _read_sheets(path: Path) -> Iterator[_Sheet]:
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        for entry in book.sheets_metadata:
            if entry.typ != SheetTypeEnum.WorkSheet:
                continue
            has_merges = path.suffix.lower() != ".ods"
            sheet = book.get_sheet_by_name(entry.name, load_merged_cells=has_merges)
            rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            yield _Sheet(entry.name, rows, entry.visible == SheetVisibleEnum.Visible)


def _as_text(cell: object) -> str:
    if isinstance(cell, float):  # a workbook has no integers
        return repr(cell).removesuffix(".0")
    return str(cell)


def _choose(path: Path, sheets: Sequence[_Sheet], options: TableOptions) -> list[_Sheet]:
    """The sheet that is asked for, the only one with data, or several that continue each other."""
    visible = [sheet for sheet in sheets if sheet.visible]
    if not visible:
        raise InputError(f"{path} is empty.")
    if len(sheets) == 1:
        return visible
    if options.sheet is not None:
        by_name = {str(number): sheet for number, sheet in enumerate(visible, 1)}
        by_name |= {sheet.name.strip().casefold(): sheet for sheet in sheets}
        if (wanted := options.sheet.strip().casefold()) in by_name:
            return [by_name[wanted]]
        raise InputError(
            f"{options.sheet_flag}: {path} has no sheet {options.sheet}. It has {_names(sheets)}."
        )
    candidates = [sheet for sheet in visible if not _NOTES.search(sheet.name)] or visible
    if not options.transpose and _continue_each_other(candidates):
        return candidates
    candidates = [sheet for sheet in candidates if sheet.holds_numbers()] or candidates
    if len(candidates) == 1 or (not options.transpose and _continue_each_other(candidates)):
        return candidates
    raise InputError(
        f"{path} has {len(candidates)} sheets that may hold the data: {_names(candidates)}. "
        f"Name one with {options.sheet_flag}."
    )


def _continue_each_other(sheets: Sequence[_Sheet]) -> bool:
    """Whether sheets have one header and different ids, as one for each site or group has."""
    header = sheets[0].filled_rows()[0]
    if len(sheets) < 2 or any(sheet.filled_rows()[0] != header for sheet in sheets):
        return False
    place = next((place for place, name in enumerate(header) if is_id_name(name)), 0)
    ids = [{row[place] for row in sheet.filled_rows()[1:]} - {""} for sheet in sheets]
    every_id = set().union(*ids)
    # Raw and normalised values of the same samples differ too, so measurements prove nothing.
    are_ids = is_id_name(header[place]) or not any(map(is_number, every_id))
    return are_ids and all(ids) and len(every_id) == sum(map(len, ids))


def _stacked(sheets: Sequence[_Sheet]) -> list[list[str]]:
    """The rows of all under one header, with the name of each row's sheet in a last column."""
    header = sheets[0].filled_rows()[0]
    rows = [[*header, "sheet_name" if "sheet" in header else "sheet"]]
    for sheet in sheets:
        rows += [[*row, sheet.name] for row in sheet.filled_rows()[1:]]
    return rows


def _account_for_others(
    path: Path, sheets: Sequence[_Sheet], chosen: Sequence[_Sheet], options: TableOptions
) -> None:
    if len(chosen) > 1:
        note(
            f"{path}: the sheets {_names(chosen)} have one header, and are read as one table. Its "
            "last column names each row's sheet."
        )
    others = [sheet for sheet in sheets if sheet not in chosen]
    if not others:
        return
    expected = all(_NOTES.search(sheet.name) or not sheet.visible for sheet in others)
    say = note if expected or options.sheet is not None else warn
    say(
        f"{path}: the data is read from the sheet {_names(chosen)}, and not from "
        f"{_names(others)}. {options.sheet_flag} chooses another."
    )


def _names(sheets: Sequence[_Sheet]) -> str:
    return ", ".join(sheet.name if sheet.visible else f"{sheet.name} (hidden)" for sheet in sheets)


def _refuse_uncalculated(path: Path, sheets: Sequence[_Sheet]) -> None:
    """A formula that a script wrote has no value until a spreadsheet program saves it."""
    for reference in _uncalculated_cells(path):
        row, column = coordinate_to_tuple(reference)
        for sheet in sheets:
            in_table = row <= len(sheet.rows) and column <= len(sheet.rows[0])
            if in_table and not sheet.rows[row - 1][column - 1]:
                raise InputError(
                    f"{path}: the formula in {reference} has never been calculated. Open the "
                    "workbook in a spreadsheet program, and save it."
                )


def _uncalculated_cells(path: Path) -> Iterator[str]:
    """The references, such as `F2`, of formulas without a value in any sheet of an xlsx."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for part in _sheet_parts(archive):
            if not _has_more_tags(archive, part, [b"</f>", b":f>"], 0):
                continue
            with archive.open(part) as xml:
                for _, element in ElementTree.iterparse(xml):
                    if not element.tag.endswith("}c"):
                        continue
                    is_formula = element.find("{*}f") is not None
                    has_value = element.findtext("{*}v") or element.get("t") == "str"
                    if is_formula and not has_value:
                        yield element.get("r", "A1")
                    element.clear()


def _sheet_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    parts = archive.infolist()
    return [p for p in parts if "worksheets/" in p.filename and p.filename.endswith(".xml")]


def _has_more_tags(
    archive: zipfile.ZipFile, part: zipfile.ZipInfo, tags: Sequence[bytes], most: int
) -> bool:
    count = 0
    with archive.open(part) as xml:
        while block := xml.read(_BLOCK):
            count += sum(block.count(tag) for tag in tags)
            if count > most:
                return True
    return False
