"""Which columns are features, and their values as numbers."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.data.columns import CohortTable, listed
from unbraid.sepclr.data.sources import Source, as_text
from unbraid.sepclr.data.suspects import INFINITE, is_date, leak, numbers_rows
from unbraid.shared.data import is_id_name
from unbraid.shared.errors import InputError, warn

Levels = Mapping[str, Sequence[str]]
"""The values that get a feature each, for every column of categories."""

_YES = {"yes": "no", "y": "n", "true": "false", "t": "f"}
_TALLY = re.compile(r"__[a-z_]+(Qual)?|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature")
_MOST_LEVELS = 50
_MOST_SCREENED = 2000  # columns; a wider table is an assay's output, which holds no bookkeeping
_MOST_COMPARED = 100
_SMALL = 5_000_000  # cells; a sparse matrix of fewer is simply made dense


class FeatureTable(NamedTuple):
    """The features of a cohort."""

    values: Any
    """`(M, F)`: float64 with NaN for what is missing, or a CSR array."""
    names: list[str]
    """A column of categories gives several, such as `sex=M`."""
    columns: list[str]
    levels: Levels


def dense(values: Any) -> NDArray[np.float64]:
    """A block of features as an array."""
    return np.asarray(values.toarray() if sparse.issparse(values) else values, float)


def read_features(
    table: CohortTable, source: Source, is_target: NDArray[np.bool_], levels: Levels | None
) -> FeatureTable:
    """The features that the flags ask for. A run passes the `levels` that it was trained with."""
    if source.matrix is not None:
        return _of_matrix(table, source)
    columns = _choose(table, source.facts, is_target, screen=levels is None)
    if levels is None:
        levels = {name: found for name in columns if (found := _levels(table, name))}
    plain = [name for name in columns if name not in levels]
    values, names = [_numbers(table, plain)], list(plain)
    for name, kinds in levels.items():
        text = _spelt(table, name, kinds)
        flags = (text[:, None] == np.array(kinds)).astype(float)
        unknown = (text == "") | (~flags.any(1) & (len(kinds) > 1))
        values.append(np.where(unknown[:, None], np.nan, flags))
        names += [f"{name}={kind}" for kind in kinds]
    return FeatureTable(np.ascontiguousarray(np.hstack(values)), names, columns, levels)


def _matching(flag: str, given: Sequence[str], present: Sequence[str], origin: str) -> list[str]:
    """The names that are given, in any case, or that match a pattern."""
    known, folded, found = set(present), {name.casefold(): name for name in present}, []
    for text in given:
        for name in [text] if text in known else text.split(","):
            if name in known or name.casefold() in folded:
                found.append(name if name in known else folded[name.casefold()])
            elif matches := [n for n in present if fnmatch.fnmatchcase(n, name)]:
                found += matches
            else:
                raise InputError(
                    f"{flag}: {origin} has no column {name}. It has {listed(present)}."
                )
    return list(dict.fromkeys(found))


def _of_matrix(table: CohortTable, source: Source) -> FeatureTable:
    present, flags = source.matrix_names, table.columns
    names = _matching("--features", flags.features, present, table.origin) or list(present)
    excluded = set(_matching("--exclude", flags.exclude, present, table.origin))
    names, values = [name for name in names if name not in excluded], source.matrix
    if len(table.rows) < values.shape[0]:
        values = values[table.rows.index.to_numpy()]
    if names != list(present):
        values = values[:, pd.Index(present).get_indexer(names)]
    if not sparse.issparse(values) or np.prod(values.shape) <= _SMALL:
        values = np.ascontiguousarray(dense(values))
    return FeatureTable(values, names, names, {})


def _choose(
    table: CohortTable, facts: frozenset[str], is_target: NDArray[np.bool_], screen: bool
) -> list[str]:
    rows, flags, present = table.rows, table.columns, list(table.rows.columns)
    named = set(flags.features)
    taken = {table.id, table.group, table.subject, table.split, *table.covariates, *table.salient}
    excluded = set(_matching("--exclude", flags.exclude, present, table.origin))
    if flags.features:
        names = _matching("--features", flags.features, present, table.origin)
        if table.group in named:
            raise InputError(f"--features cannot hold {table.group}, the column of groups.")
        for name in named & {*table.covariates, *table.salient}:
            warn(f"{name} is a feature too, so it proves nothing that it can be read back.")
        names = [n for n in names if n not in excluded and (n in named or n not in taken)]
    else:
        free = [name for name in present if name not in taken | excluded | facts]
        if tallies := [name for name in free if _TALLY.fullmatch(name)]:
            table.notes.append(f"Left out, as a counter's tallies and no genes: {listed(tallies)}.")
            free = [name for name in free if name not in tallies]
        numeric = rows[free].select_dtypes("number")
        counters = (numeric.diff().iloc[1:] == 1).all()
        names = [name for name in numeric if not (counters[name] or is_id_name(name))]
        if unused := sorted(set(free) - set(names), key=free.index):
            table.notes.append(
                f"Left out, as text, ids or row counters: {listed(unused)}. --features takes "
                "categories and yes/no columns too."
            )
    if screen and len(names) <= _MOST_SCREENED:
        names = [name for name in names if _passes(table, name, is_target, name in named, names)]
    if not names:
        raise InputError(
            f"{table.origin} has no numeric columns to learn from. Name them with --features, or a "
            "column of files with --path. If features are in rows, pass --transpose. It has "
            f"{listed(present)}."
        )
    return names


def _passes(
    table: CohortTable, name: str, is_target: NDArray[np.bool_], named: bool, names: list[str]
) -> bool:
    """Whether a column is a measurement. One that the user has named stays in any case."""
    column = table.rows[name]
    if named or column.dtype.kind not in "iuf":
        return True
    values = column.to_numpy(float, na_value=np.nan)
    reason = "holds dates" if is_date(values) else leak(values, is_target)
    if not reason and column.is_unique and column.dtype.kind != "f":
        others = table.rows[[n for n in names[:_MOST_COMPARED] if n != name]]
        first = name == table.rows.columns[0] and not table.id
        if numbers_rows(values, others.select_dtypes("number"), is_target, first):
            reason = "holds whole numbers that never repeat, as ids do"
    if reason:
        table.warn(f"{name} {reason}, so it is no feature. To keep it, name it in --features.")
    return not reason


def _levels(table: CohortTable, name: str) -> list[str]:
    """Those of a column of words, or of numbers under `--categorical`. Two need one feature."""
    column = table.rows[name]
    if name not in table.categorical:
        if column.dtype.kind in "iufb":
            return []
        if pd.to_numeric(column, errors="coerce").notna().sum() > column.count() / 2:
            return []  # numbers with a stray cell, which is refused by name
    kinds = sorted(set(as_text(column).tolist()) - {""})
    if len(kinds) > _MOST_LEVELS:
        raise InputError(
            f"{table.origin}: the feature {name} has {len(kinds)} different words, and a feature "
            f"may have {_MOST_LEVELS}. Leave it out."
        )
    return kinds[1:] if len(kinds) == 2 else kinds


def _spelt(table: CohortTable, name: str, kinds: Sequence[str]) -> NDArray[np.str_]:
    """A column's words, with `Yes` and `TRUE` as the run's word for yes."""
    text = as_text(table.rows[name])
    if len(kinds) == 1 and kinds[0].lower() in _YES:
        return np.where(np.isin(np.char.lower(text), [*_YES, "1"]), kinds[0], text)
    if len(new := set(text.tolist()) - {"", *kinds}) > (len(kinds) == 1):
        note = f"{name} holds {listed(sorted(new), 9)}; the run knows {listed(kinds, 9)}"
        if len(kinds) == 1:
            raise InputError(f"{table.origin}: {note} and one other. Spell them as in training.")
        table.warn(f"{note}. The others count as missing.")
    return text


def _numbers(table: CohortTable, names: list[str]) -> NDArray[np.float64]:
    rows = table.rows[names]
    for name in rows.select_dtypes(exclude=["number", "bool"]):
        stray = pd.to_numeric(rows[name], errors="coerce").isna() & rows[name].notna()
        if stray.any():
            raise InputError(
                f"{table.origin}: the feature {name} must hold numbers, but "
                f"{table.row_name(stray.argmax())} has {rows[name][stray].iloc[0]!r}. If that "
                "means no value, name it with --missing."
            )
    values: NDArray[np.float64] = np.array(rows.astype(float)).clip(-INFINITE, INFINITE)
    return values
