"""Giving results back in the form that the data came in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.geometry import Floats
from unbraid.shared.data import table_outputs, write_anndata, write_table
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CATEGORICAL = ("subtype", "explained_by", "reason")  # among the columns of an AnnData's obs


def only_path(data: object) -> Path | None:
    """The file or folder, if the data is exactly one."""
    single = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return Path(single).expanduser() if isinstance(single, str | os.PathLike) else None


@dataclass(frozen=True)
class Export:
    """A table, or a copy of the user's .h5ad, with more tables beside it.

    Attributes:
        outputs: The files.
        source: The data's own file, if it is one.
        side_suffix: That of the tables beside the main one.
    """

    outputs: Outputs
    source: Path | None
    side_suffix: str

    @classmethod
    def claim(
        cls,
        out: str | os.PathLike[str],
        data: object,
        sides: Sequence[str],
        overwrite: bool,
        more: Sequence[str] = (),
    ) -> "Export":
        """Check `out`, each table `NAME.side` and the files of `more` suffixes, before the work."""
        suffix = Path(out).suffix.lower()
        source = only_path(data)
        if suffix == ".h5ad" and (source is None or source.suffix.lower() != ".h5ad"):
            raise InputError("--out: an .h5ad is a copy of the data, so that must be an .h5ad too.")
        side_suffix = ".csv" if suffix == ".h5ad" else suffix
        beside = [*(f".{side}{side_suffix}" for side in sides), *more]
        outputs = table_outputs(out, ".h5ad", beside=beside, sources=[source], overwrite=overwrite)
        return cls(outputs, source, side_suffix)

    def write(
        self,
        table: pd.DataFrame,
        sides: Mapping[str, pd.DataFrame],
        cohort: Cohort,
        *,
        obs: pd.DataFrame,
        obsm: Mapping[str, Floats] | None = None,
        plots: Mapping[str, "Figure"] | None = None,
    ) -> None:
        """Write `table`, the `sides` that are not empty, and any `plots` by their suffixes.

        An .h5ad gets `obs` and `obsm` in place of `table`. They have a row per row of `cohort`.
        """
        with self.outputs.writing_file() as path:
            if path.suffix.lower() == ".h5ad":
                assert self.source is not None
                columns = {name: np.asarray(column) for name, column in obs.items()}
                write_anndata(self.source, path, cohort.places, obsm or {}, columns, _CATEGORICAL)
            else:
                write_frame(path, table)
            for name, side in sides.items():
                if len(side):
                    write_frame(path.with_suffix(f".{name}{self.side_suffix}"), side)
            for suffix, figure in (plots or {}).items():
                figure.savefig(path.with_suffix(suffix))


def header_and_rows(table: pd.DataFrame) -> tuple[list[str], Iterator[tuple[object, ...]]]:
    """A table as `write_table` takes it, with None for what is missing."""
    if table.isna().any(axis=None):
        table = table.astype(object).where(table.notna(), None)
    return list(table.columns), table.itertuples(index=False)


def write_frame(path: Path, table: pd.DataFrame) -> None:
    """Write a table, with empty cells for what is missing."""
    write_table(path, *header_and_rows(table))
