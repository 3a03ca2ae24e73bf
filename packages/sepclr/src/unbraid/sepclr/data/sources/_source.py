"""A cohort as it was given, before any column has a meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Matrix
from unbraid.shared.data import ImageSet, is_unknown

KNOWN_LAYOUTS = (
    "Known layouts: a CSV, TSV, xlsx or Parquet table of features or of paths; AnnData; an .npz "
    "of images and labels; a folder with one subfolder of images or volumes per group, or those "
    "subfolders."
)


@dataclass(frozen=True)
class Source:
    """A row of `table` per sample. Paths in it are relative to `root`."""

    origin: str
    table: pd.DataFrame
    samples: ImageSet | None = None
    root: Path = Path()
    matrix: Matrix | None = None
    """Features that are kept apart from the table."""
    matrix_names: Sequence[str] = ()
    id: str | None = None
    """The column that names the rows, where the layout says which."""
    long: str | None = None
    """The column that named the features, if the table was long."""
    quantity: str | None = None
    """Which of an assay's quantities was read."""
    facts: frozenset[str] = frozenset()
    """Columns that describe the samples. They are features only if they are named."""
    irrelevant: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Columns that say nothing about the samples, by what they are. Likewise."""


def as_text(column: pd.Series) -> NDArray[np.str_]:
    """Missing cells become empty, and 1.0 becomes 1."""
    codes, cells = pd.factorize(column)
    names = []
    for cell in cells:
        is_whole = isinstance(cell, float) and cell.is_integer()
        name = str(int(cell) if is_whole else cell)
        names.append("" if is_unknown(name) else name)
    return np.take([*names, ""], np.asarray(codes))  # a missing cell has the code -1
