"""A second table that says who each sample is."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import listed
from unbraid.sepclr.data.sources._source import Source, as_text
from unbraid.shared.data import existing, match_names
from unbraid.shared.data.tables import TableOptions, load_table
from unbraid.shared.errors import InputError, note, warn

_NAMES_SHOWN = 9


@dataclass(frozen=True)
class Phenotypes:
    """The table of `--phenotypes`, indexed by its column `key`."""

    path: Path
    table: pd.DataFrame
    key: str

    @classmethod
    def read(cls, file: str, id_column: str | None, options: TableOptions) -> "Phenotypes":
        """Read it. Its rows are named by `id_column` or `id`, or else by its first column."""
        path = existing(file)
        table = load_table(path, options).frame
        key = _key(table, id_column)
        table.index = pd.Index(as_text(table.pop(key)))
        table = table[table.index != ""]
        if table.index.has_duplicates:
            twice = table.index[table.index.duplicated()][0]
            raise InputError(f"--phenotypes: {path} has several rows whose {key} is {twice}.")
        return cls(path, table, key)

    def join(self, source: Source, id_column: str | None) -> Source:
        """Add these columns to a source, less the rows that they lack."""
        own_key = _key(source.table, id_column)
        ids = as_text(source.table[own_key])
        keys = self._match(source.origin, own_key, ids)
        found = keys != ""
        table = source.table[found]
        added = self.table.loc[keys[found]].drop(columns=own_key, errors="ignore")
        if len(set(keys[found])) < len(set(ids[found])):  # several scans are one person's
            added = added.assign(subject=added.get("subject", keys[found]))

        added_names = {name.casefold(): name for name in added}
        in_both = [name for name in table if name.casefold() in added_names and name != own_key]
        for name in in_both:
            if (as_text(table[name]) != as_text(added[added_names[name.casefold()]])).any():
                warn(
                    f"{source.origin} and {self.path} differ in {name}. "
                    "That of --phenotypes is used."
                )
        table = pd.concat([table.drop(columns=in_both), added.set_axis(table.index)], axis=1)
        facts = source.facts | (set(added) - set(in_both))
        return replace(source, table=table, id=own_key, facts=facts)

    def _match(self, origin: str, own_key: str, ids: NDArray[np.str_]) -> NDArray[np.str_]:
        """The name here of each of `ids`, or empty. Whatever is left on either side is told."""
        matches = match_names(ids.tolist(), self.table.index, people=True)
        for name, some in matches.items():
            if len(some) > 1:
                raise InputError(
                    f"--phenotypes: {name} could be {' or '.join(some[:2])} of {self.path}."
                )
        if not matches:
            raise InputError(
                f"--phenotypes: no {self.key} of {self.path}, such as {self.table.index[0]}, is "
                f"among the {own_key} of {origin}, such as {ids[len(ids) // 2]}. Name the column "
                "with --id. If features are in rows, pass --transpose."
            )
        keys = np.array([matches.get(name, [""])[0] for name in ids.tolist()])
        unknown = ids[keys == ""]
        if len(unknown):
            warn(
                f"{len(unknown)} row(s) of {origin} are not in {self.path}, and are left out: "
                f"{listed(dict.fromkeys(unknown), _NAMES_SHOWN)}."
            )
        absent = self.table.index.difference(keys)
        if len(absent):
            note(
                f"{len(absent)} row(s) of {self.path} have no sample: "
                f"{listed(absent, _NAMES_SHOWN)}."
            )
        return keys


def _key(table: pd.DataFrame, id_column: str | None) -> str:
    named = (name for name in table if name.casefold() == (id_column or "id").casefold())
    return str(next(named, table.columns[0]))
