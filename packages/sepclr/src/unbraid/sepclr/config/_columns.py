"""How a cohort is stored, and what its columns mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from pydantic import BeforeValidator

from unbraid.shared.config import ChannelSettings, Settings
from unbraid.shared.errors import InputError


def _as_names(value: object) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)


def _as_name(value: object) -> str | None:
    return None if value is None else str(value)


_Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
_NameOrNumber = Annotated[str | None, BeforeValidator(_as_name)]


@dataclass(frozen=True, kw_only=True)
class Layout(Settings):
    """How a table is stored."""

    transpose: bool = False
    """Each row is a feature, and each column a sample."""
    phenotypes: str | None = None
    """A table of groups and covariates, joined by --id or else by each table's first column."""
    sheet: _NameOrNumber = None
    """The sheet of a workbook, by name or by number from 1. By default the one that holds data."""
    phenotypes_sheet: _NameOrNumber = None
    """The same for --phenotypes, which may then be the same workbook."""
    long: str | None = None
    """The column that names the feature, if there is a row for each sample and feature. By default
    one with a heading such as Assay."""
    quantity: str | None = None
    """Which of an assay's quantities to read, such as iBAQ. By default the usual one, such as LFQ
    intensity or NPX."""
    layer: str | None = None
    """The layer of an .h5ad file to read, or raw. By default X."""
    missing: _Names = ()
    """More codes for a missing value, such as -9999 or n.d."""
    encoding: str | None = None
    """That of a text file, such as cp1250. By default it is detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file whose own numbers leave open what 1,020 means."""


@dataclass(frozen=True, kw_only=True)
class ValueSettings(Settings):
    """What the values of the features mean."""

    order: _Names = ()
    """Ordered words from low to high, such as never,sometimes,often; one list for each scale.
    Columns of those words become ranks."""
    measured: tuple[float, ...] = ()
    """Numbers such as 0 or 99 that are measurements, although they look like codes for no value."""
    intensity: Literal["auto", "absolute", "relative"] = "auto"
    """absolute gives all volumes one scale, and relative gives each its own. auto is absolute for
    CT."""


@dataclass(frozen=True, kw_only=True)
class Columns(Layout, ValueSettings, ChannelSettings):
    """What the columns of the data mean."""

    group: str | None = None
    """The column of groups. By default the one called group, or an array file's labels."""
    background: _Names = ()
    """The group or groups of controls; all others are target. By default control, or label 0."""
    target: _Names = ()
    """The only groups of patients to use. Rows of any other group are left out."""
    id: str | None = None
    """The column that names each row. By default the one called id, else paths or row numbers."""
    subject: str | None = None
    """The column of people or animals, whose rows stay together. By default the one so called."""
    subject_pattern: str | None = None
    """A regular expression for the part of that column that names the subject, such as '[^_]+'."""
    features: _Names = ()
    """The columns to learn from, or patterns such as 'lh_*'. By default the other numeric ones."""
    exclude: _Names = ()
    """Columns, or patterns, that are no features."""
    path: str | None = None
    """The column of image or NIfTI paths, relative to the table. By default the one so called."""
    covariates: _Names = ()
    """Columns that belong to the common space, such as site or age. They are only probed."""
    adjust: _Names = ()
    """Covariates to remove from a table's features, by a linear model of the training controls."""
    probe: _Names = ()
    """Columns that belong to the salient space, such as a subtype. They are only probed."""
    outcome: _Names = ()
    """Columns to compare the subtypes on, which are no features: a category, a number, or
    TIME:EVENT for a time to an event."""
    attributes: _Names = ()
    """Columns that supervise training: each gets one salient coordinate of its own."""
    categorical: _Names = ()
    """Which of the named columns hold categories although they are numbers."""
    split_column: str | None = None
    """A column that says train on the rows to train on. By default subjects are drawn by lot."""

    def columns(self) -> "Columns":
        """These settings alone."""
        return Columns(**{field.name: getattr(self, field.name) for field in fields(Columns)})

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.subject_pattern or "")
        except re.error as error:
            raise InputError(f"--subject-pattern is not a regular expression: {error}.") from None
