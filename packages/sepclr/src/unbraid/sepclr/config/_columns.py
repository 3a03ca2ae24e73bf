"""How a cohort is stored, and what its columns mean."""

import re
from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import BeforeValidator

from unbraid.shared.config import Settings
from unbraid.shared.errors import InputError


def _as_names(value: Any) -> tuple[str, ...]:
    single = isinstance(value, str) or not hasattr(value, "__iter__")
    return (str(value),) if single else tuple(map(str, value))


_Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


@dataclass(frozen=True, kw_only=True)
class Layout(Settings):
    """How a table is stored."""

    transpose: bool = False
    """Each row is a feature, and each column a sample."""
    phenotypes: str | None = None
    """A table of groups and covariates, joined by --id or else by each table's first column."""
    layer: str | None = None
    """The layer of an .h5ad file to read, or raw. By default X."""
    missing: _Names = ()
    """More codes for a missing value, such as -9999 or n.d."""
    encoding: str | None = None
    """That of a text file, such as cp1250. By default it is detected."""


@dataclass(frozen=True, kw_only=True)
class Columns(Layout):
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
