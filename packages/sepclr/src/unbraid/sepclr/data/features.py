"""Which columns are features, and their values as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.data import headings
from unbraid.sepclr.data.cohort import Flags, Floats, Levels, Matrix, Schema, dense, listed
from unbraid.sepclr.data.columns import MOST_CATEGORIES, CohortTable, find_names
from unbraid.sepclr.data.sources import Source, as_text
from unbraid.sepclr.data.suspects import INFINITE, is_date, leak, numbers_rows
from unbraid.sepclr.data.words import folded, given_order, holds_words, order_of, ranks, words_of
from unbraid.shared.data import is_id_name, is_missing
from unbraid.shared.errors import InputError, warn

_YES = ("yes", "y", "true", "t")
_MOST_LEVELS = 50
_FEWEST_ITEMS = 3  # columns with the same answers, which make a questionnaire
_FEWEST_ANSWERS = 3  # of such items; two are the yes and no of any medical history
_MOST_SCREENED = 2000  # columns; a wider table is an assay's output, which holds no bookkeeping
_MOST_COMPARED = 100  # columns, with which a measurement would go
_SMALL = 5_000_000  # cells; a sparse matrix of fewer is simply made dense


@dataclass(frozen=True)
class FeatureTable:
    """The features of a cohort, and the `columns` that they come from."""

    values: Matrix
    names: list[str]
    """A column of categories gives several, such as `sex=M`."""
    columns: list[str]
    levels: Levels = field(default_factory=dict)
    orders: Levels = field(default_factory=dict)


def read_features(
    table: CohortTable, source: Source, is_target: Flags, schema: Schema | None
) -> FeatureTable:
    """The features that the flags ask for. A run passes the `schema` that it was trained with."""
    if source.matrix is not None:
        return _of_matrix(table, source.matrix, list(source.matrix_names))
    columns = _named(table) if table.columns.features else _usual(table, source.facts)
    if schema is None:
        columns = _screened(table, columns, is_target)
    if not columns:
        raise InputError(
            f"{table.origin} has no numeric columns to learn from. Name them with --features, or a "
            "column of files with --path. If features are in rows, pass --transpose. It has "
            f"{listed(table.rows.columns)}."
        )
    levels, orders = (schema.levels, schema.orders) if schema else _learn_words(table, columns)
    names = [name for name in columns if name not in levels]
    blocks = [_numbers(table, names, orders)]
    for name, words in levels.items():
        blocks.append(_indicators(table, name, words))
        names += [f"{name}={word}" for word in words]
    return FeatureTable(np.ascontiguousarray(np.hstack(blocks)), names, columns, levels, orders)


def _of_matrix(table: CohortTable, values: Matrix, present: list[str]) -> FeatureTable:
    names = find_names("--features", table.columns.features, present, table.origin) or present
    excluded = set(find_names("--exclude", table.columns.exclude, present, table.origin))
    names = [name for name in names if name not in excluded]
    if len(table.rows) < values.shape[0]:
        values = values[table.rows.index.to_numpy()]
    if names != present:
        values = values[:, pd.Index(present).get_indexer(names)]
    if not sparse.issparse(values) or np.prod(values.shape) <= _SMALL:
        values = np.ascontiguousarray(dense(values))
    return FeatureTable(values, names, names)


def _unavailable(table: CohortTable) -> tuple[set[str], set[str]]:
    """The columns that have another use, and those of `--exclude`."""
    taken = {table.id, table.group, table.subject, table.split, *table.covariates, *table.salient}
    taken.update(table.outcome_is_time)
    excluded = find_names("--exclude", table.columns.exclude, list(table.rows), table.origin)
    return {name for name in taken if name}, set(excluded)


def _named(table: CohortTable) -> list[str]:
    """Those of `--features`. A pattern passes over the columns that have another use."""
    by_name = set(table.columns.features)
    taken, excluded = _unavailable(table)
    names = find_names("--features", table.columns.features, list(table.rows), table.origin)
    if table.group in by_name:
        raise InputError(f"--features cannot hold {table.group}, the column of groups.")
    if outcomes := by_name.intersection(table.outcome_is_time):
        raise InputError(f"--outcome: {listed(sorted(outcomes))} cannot be in --features too.")
    for name in by_name & {*table.covariates, *table.salient}:
        warn(f"{name} is a feature too, so it proves nothing that it can be read back.")
    left_out = excluded | (taken - by_name)
    return [name for name in names if name not in left_out]


def _usual(table: CohortTable, facts: frozenset[str]) -> list[str]:
    """The numbers and the answers that have no other use. Every other column is named in a note."""
    taken, excluded = _unavailable(table)
    unavailable = taken | excluded
    free = [name for name in table.rows if name not in unavailable]
    for reason, names in {**table.irrelevant, "facts about the samples": facts}.items():
        known = set(names)
        if left_out := [name for name in free if name in known]:
            table.notes.append(f"Left out, as {reason}: {listed(left_out)}.")
            free = [name for name in free if name not in known]

    numeric = table.rows[free].select_dtypes("number")
    is_counter = (np.diff(numeric.to_numpy(float, na_value=np.nan), axis=0) == 1).all(0)
    chosen = {name for name in numeric.columns[~is_counter] if not is_id_name(name)}
    others = [name for name in free if name not in chosen]
    chosen.update(_answers(table, others, has_numbers=bool(chosen)))
    if unused := [name for name in free if name not in chosen]:
        table.notes.append(
            f"Left out, as text, ids or row counters: {listed(unused)}. --features takes "
            "categories and yes/no columns too."
        )
    return [name for name in free if name in chosen]


def _answers(table: CohortTable, names: Sequence[str], has_numbers: bool) -> list[str]:
    """The columns of words that `--order` has, and all that are few if they are a questionnaire."""
    names = [name for name in names if holds_words(table.rows[name])]
    ordered = [name for name in names if given_order(table.rows[name], table.columns.order)]
    answers = {
        name: {folded(word) for word in words_of(table.rows[name])}
        for name in names
        if not (headings.mentions_setting(name) or is_id_name(name))
    }
    most = min(MOST_CATEGORIES, len(table.rows) // 2)
    answers = {name: words for name, words in answers.items() if 2 <= len(words) <= most}
    if not has_numbers and len(answers) >= _FEWEST_ITEMS:
        return [*ordered, *answers]
    items = []
    for scale in answers.values():
        alike = [name for name, words in answers.items() if len(words & scale) > len(words) / 2]
        if len(scale) >= _FEWEST_ANSWERS and len(alike) >= _FEWEST_ITEMS:
            items += alike
    return [*ordered, *items]


def _screened(table: CohortTable, names: list[str], is_target: Flags) -> list[str]:
    """Those that are no bookkeeping. One that the user has named stays in any case."""
    by_name = set(table.columns.features)
    suspects = [name for name in names if name not in by_name]
    if len(names) > _MOST_SCREENED:
        suspects = [name for name in suspects if headings.mentions_time(name)]
    if not suspects:
        return names
    numbers = table.rows[names[:_MOST_COMPARED]].select_dtypes("number")
    dropped = set()
    for name in suspects:
        if reason := _bookkeeping(table, name, numbers, is_target):
            table.warn(f"{name} {reason}, so it is no feature. To keep it, name it in --features.")
            dropped.add(name)
    return [name for name in names if name not in dropped]


def _bookkeeping(
    table: CohortTable, name: str, numbers: pd.DataFrame, is_target: Flags
) -> str | None:
    """Why a column is no measurement, if it is none. `numbers` are some to compare it with."""
    column = table.rows[name]
    if column.dtype.kind not in "iuf":
        codes = pd.factorize(column)[0]
        is_category = codes.max() < _MOST_LEVELS
        return leak(np.where(codes < 0, np.nan, codes), is_target) if is_category else None
    values = column.to_numpy(float, na_value=np.nan)
    if is_date(name, values, numbers):
        return "holds dates"
    if reason := leak(values, is_target):
        return reason
    is_first = name == table.rows.columns[0] and not table.id
    if numbers_rows(values, numbers, is_target, is_first):
        return "holds whole numbers that never repeat, as ids do"
    return None


def _learn_words(table: CohortTable, columns: Sequence[str]) -> tuple[Levels, Levels]:
    """The `levels` and the `orders` of a `Schema`."""
    levels = {}
    orders = {}
    numeric = set(table.rows.select_dtypes("number")) - set(table.categorical)
    for name in columns:
        if name in numeric:
            continue
        column = table.rows[name]
        if name not in table.categorical:
            if not holds_words(column):
                continue
            if order := order_of(column, table.columns.order):
                orders[name] = order
                continue
        words = words_of(column)
        if len(words) > _MOST_LEVELS:
            raise InputError(
                f"{table.origin}: the feature {name} has {len(words)} different words, and a "
                f"feature may have {_MOST_LEVELS}. Leave it out."
            )
        if words:
            levels[name] = words[1:] if len(words) == 2 else words  # two need one feature
    return levels, orders


def _numbers(table: CohortTable, names: list[str], orders: Levels) -> Floats:
    rows = table.rows[names]
    for name in rows.select_dtypes(exclude=["number", "bool"]):
        if name in orders:
            text = as_text(rows[name])
            rows = rows.assign(**{name: ranks(text, orders[name])})
            _warn_of_new_words(table, name, text[rows[name].isna()], orders[name])
            continue
        stray = pd.to_numeric(rows[name], errors="coerce").isna() & rows[name].notna()
        if stray.any():
            raise InputError(
                f"{table.origin}: the feature {name} must hold numbers, but "
                f"{table.row_name(stray.argmax())} has {rows[name][stray].iloc[0]!r}. If that "
                "means no value, name it with --missing."
            )
    return np.asarray(rows.to_numpy(float, na_value=np.nan).clip(-INFINITE, INFINITE))


def _indicators(table: CohortTable, name: str, words: Sequence[str]) -> Floats:
    """A column of 0 and 1 for each word, `(M, words)`, with NaN where the word is unknown."""
    text = as_text(table.rows[name])
    if len(words) > 1:
        flags = text[:, None] == np.array(words)
        # Only a word that the run lacks may differ in case, since AA and aa can both be its own.
        flags |= ~flags.any(1, keepdims=True) & (ranks(text, words)[:, None] == range(len(words)))
        _warn_of_new_words(table, name, text[~flags.any(1)], words)
        return np.where(flags.any(1, keepdims=True), flags, np.nan)

    word = words[0]
    if word.lower() in _YES:
        is_word = np.isin(np.char.lower(text), [*_YES, "1"])
    else:
        is_word = text == word
        others = set(text.tolist()) - {"", word}
        if len(others) > 1:
            raise InputError(
                f"{table.origin}: {name} holds {listed(sorted(others), 9)}; the run knows {word} "
                "and one other. Spell them as in training."
            )
    return np.where(text == "", np.nan, is_word)[:, None]


def _warn_of_new_words(
    table: CohortTable, name: str, unmatched: NDArray[np.str_], known: Sequence[str]
) -> None:
    if new := sorted(word for word in set(unmatched.tolist()) if not is_missing(word)):
        table.warn(
            f"{name} holds {listed(new, 9)}; the run knows {listed(known, 9)}. The others count "
            "as missing."
        )
