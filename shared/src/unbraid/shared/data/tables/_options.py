"""The settings for reading a table, and what comes of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from unbraid.shared.errors import Limits

if TYPE_CHECKING:
    from pandas import DataFrame

DecimalMark = Literal[".", ","]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the caller knows about a table that its file does not say."""

    text: Collection[str] = ()
    """Columns that are never numbers."""
    missing: Collection[str] = ()
    """More marks of a missing value."""
    strays_are_missing: bool = False
    """A few words among measurements, such as `n.d.`, count as missing. Else the column is text."""
    encoding: str | None = None
    """That of a text file. By default it is detected."""
    decimal: DecimalMark | None = None
    """The decimal mark, for a file whose own numbers leave it open."""
    sheet: str | None = None
    """The name of a workbook's sheet, or its number from 1."""
    sheet_flag: str = "--sheet"
    """What messages call the setting `sheet`."""
    header_rows: int = 1
    """Above 1, the first rows together name each column."""
    transpose: bool = False
    """Each row is a feature, and each column a sample."""
    quantity: str | None = None
    """With `transpose`, which of each sample's columns to read, such as `LFQ intensity`."""
    samples: Collection[str] = ()
    """With `transpose`, names of samples to look for in the headings."""
    max_cells: int = Limits.max_cells
    """Refuse a table with more cells than this."""


@dataclass(frozen=True)
class LoadedTable:
    """A table, with what its file said about its columns."""

    frame: "DataFrame"
    quantity: str | None = None
    """The one that was read, if the file names one in each sample's heading."""
    metadata: Sequence[str] = ()
    """Columns that describe the samples, and are no measurements."""
    decoys: Sequence[str] = ()
    """Columns that a search engine has marked as decoys or contaminants."""
