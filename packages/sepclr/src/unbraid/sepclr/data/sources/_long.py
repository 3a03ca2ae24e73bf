"""Long tables, which have a row for each sample and feature, as Olink's and Spectronaut's do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import listed
from unbraid.sepclr.data.sources._source import Source, as_text
from unbraid.shared.data.tables import choose_quantity, is_id_name
from unbraid.shared.errors import InputError, note

_FEATURE = re.compile(
    r"(pg\W|lb)?(assay|analyte|protein|gene|feature|variable|(bio)?marker|metabolite|compound"
    r"|molecule|lipid|cytokine|target|probe|olink|uniprot|seq|test|param(eter)?|measure(ment)?"
    r"|item|question|taxon|otu|asv|species|region|roi|structure)s?"
    r"([\W_]?(name|id|group|symbol|code|cd|accession)s?)?",
    re.I,
)
_SAMPLE = re.compile(r"sample|specimen|^run$|file.?name|raw.?file|replicate.?name", re.I)
_PERSON = re.compile(r"subj|patient|participant|person|donor|mouse|animal", re.I)
_OCCASION = re.compile(r"visit|time|day|week|month|session|event|wave|occasion|period", re.I)
_PROGRAMS_QUANTITY = re.compile(r"npx|pg.maxlfq|pg.quantity|aval|lbstresn|c[tq]", re.I)
_AUXILIARY = re.compile(
    r"(^|[\W_])(lo[dq]|[lu]loq|limit|qc|sd|sem?|cv|error|flag|[pq].?val(ue)?|missing.*|dilution)"
    r"($|[\W_])",
    re.I,
)
_FEWEST_FEATURES = 3
_FEWEST_SAMPLES = 12  # no cohort is smaller, and a column with fewer values is a category
_LEAST_FILLED = 0.3  # of the wide table's cells; fewer, and the rows were no grid of pairs
_MOST_QUANTITIES = 6  # a table with more measurements in each row is a wide one, with repeats
_MOST_COLUMNS = 150  # even DIA-NN's report has fewer


@dataclass(frozen=True)
class _Keys:
    """The columns that name each row's sample and its feature."""

    sample: str
    feature: str


def widen(source: Source, columns: Columns) -> Source:
    """The source with a row for each sample, if it was long. Any other stays as it is."""
    table = source.table
    names_own_columns = columns.features and {*columns.features} <= {*table}
    is_plain_table = source.samples is None and source.matrix is None and "path" not in table
    if names_own_columns or columns.path or not is_plain_table or table.shape[1] > _MOST_COLUMNS:
        return source
    for keys in _possible_keys(source, columns):
        if quantity := _quantity(source, keys, columns):
            return _widened(source, keys, quantity)
    return source


def _possible_keys(source: Source, columns: Columns) -> list[_Keys]:
    """The pairs of columns that form a grid, the likeliest first."""
    table = source.table
    by_folded = {name.casefold(): name for name in table}
    labels = [name for name in table if table[name].dtype.kind not in "fb"]
    words = [name for name in labels if table[name].dtype.kind not in "iu"]

    samples = [name for name in labels if _SAMPLE.search(name)]
    samples += [name for name in labels if is_id_name(name) or _PERSON.search(name)]
    samples = [name for name in dict.fromkeys(samples + words) if not _FEATURE.fullmatch(name)]
    if given_id := by_folded.get((columns.id or "").casefold()):
        samples = [given_id]
    samples = [name for name in samples if not table[name].is_unique]

    given = by_folded.get((columns.long or "").casefold())
    features = [given] if given else sorted(filter(_FEATURE.fullmatch, labels), key=is_id_name)
    # Under any other heading, rows that repeat are visits, unless they hold just one number.
    if not given and table.select_dtypes("float").shape[1] <= 1:
        features += [name for name in words if not (_OCCASION.search(name) or name in features)]

    if not given:
        samples = [name for name in samples if table[name].nunique() >= _FEWEST_SAMPLES]
        features = [name for name in features if table[name].nunique() >= _FEWEST_FEATURES]

    pairs = [_Keys(sample, feature) for sample in samples for feature in features]
    grids = [keys for keys in pairs if _is_grid(table, keys, is_given=bool(given))]
    if columns.long and not grids and not columns.features:
        raise InputError(
            f"--long: {source.origin} has no row for each sample and {columns.long}. Name the "
            f"samples' column with --id. It has {listed(table.columns)}."
        )
    # Olink has some assays on two panels, which only its OlinkID tells apart.
    return sorted(grids, key=lambda keys: _count_pairs(table, keys), reverse=True)


def _count_pairs(table: pd.DataFrame, keys: _Keys) -> int:
    return int(table.groupby([keys.sample, keys.feature]).ngroups)


def _is_grid(table: pd.DataFrame, keys: _Keys, is_given: bool) -> bool:
    """Whether the samples each have several features, and most have the same ones."""
    if keys.sample == keys.feature:
        return False
    samples = table[keys.sample].nunique()
    features = table[keys.feature].nunique()
    pairs = _count_pairs(table, keys)
    if pairs < max(_LEAST_FILLED * features, 2) * samples:
        return False
    return bool(is_given or _FEATURE.fullmatch(keys.feature) or pairs == len(table))


def _quantity(source: Source, keys: _Keys, columns: Columns) -> str | None:
    """The column of measurements. None if the table is a wide one that has repeats after all."""
    table = source.table
    numbers = [name for name in table.select_dtypes("number") if name != keys.feature]
    known = numbers if columns.quantity else [*filter(_PROGRAMS_QUANTITY.fullmatch, numbers)]
    if chosen := choose_quantity(known, columns.quantity):
        return chosen
    measured: list[str] = [
        name
        for name in numbers
        if not (_AUXILIARY.search(name) or _OCCASION.search(name))
        and not any(_is_constant(table, name, [key]) for key in (keys.sample, keys.feature))
    ]
    if len(measured) == 1 and not columns.quantity:
        return measured[0]
    is_narrow = len(measured) <= min(_MOST_QUANTITIES, table[keys.feature].nunique() - 1)
    looks_long = is_narrow and _FEATURE.fullmatch(keys.feature)
    if not measured or not (columns.long or columns.quantity or looks_long):
        return None
    raise InputError(
        f"{source.origin} is a long table, with a row for each {keys.sample} and {keys.feature}. "
        f"To widen it, give --quantity one of {listed(measured)}. To read each row as a sample, "
        "name those columns in --features."
    )


def _is_constant(table: pd.DataFrame, name: str, within: Sequence[str]) -> bool:
    return bool(table.groupby(list(within))[name].nunique().max() <= 1)


def _widened(source: Source, keys: _Keys, quantity: str) -> Source:
    table = source.table.dropna(subset=[keys.sample, keys.feature])
    others = [name for name in table if name not in {keys.sample, keys.feature, quantity}]
    occasions = [
        name
        for name in others
        if _OCCASION.search(name)
        and not _is_constant(table, name, [keys.sample, keys.feature])
        and table.groupby(keys.sample)[name].nunique().sum() * _FEWEST_FEATURES <= len(table)
    ]
    by_sample = [keys.sample, *occasions]
    pair = [*by_sample, keys.feature]
    if _is_constant(table, quantity, pair):  # as a protein's is on the rows of its peptides
        table = (
            table.sort_values(quantity, key=pd.isna, kind="stable")
            .drop_duplicates(pair)
            .sort_index()
        )
    # A sample that was measured again gets another row under the same id.
    repeat = table.groupby(pair, dropna=False).cumcount()
    row = table.groupby([*by_sample, repeat], sort=False, dropna=False).ngroup().to_numpy()
    column, features = pd.factorize(as_text(table[keys.feature]))
    if len(table) < _LEAST_FILLED * (row.max() + 1) * len(features):
        raise InputError(
            f"{source.origin} is a long table, in which some pairs of {keys.sample} and "
            f"{keys.feature} have many values of {quantity}. Name the column that tells those "
            "apart with --long, or one that has a single value for each pair with --quantity."
        )
    values = np.full((row.max() + 1, len(features)), np.nan)
    values[row, column] = table[quantity].to_numpy(float, na_value=np.nan)

    by_row = table.groupby(row)
    facts = [name for name in others if by_row[name].nunique().max() <= 1 and name not in features]
    described = by_row[[keys.sample, *facts]].first().reset_index(drop=True)
    wide = pd.concat([described, pd.DataFrame(values, columns=features.tolist())], axis=1)
    unused = [name for name in others if name not in facts]
    note(
        f"{source.origin} is a long table. Its {quantity} is read with a row for each "
        f"{' and '.join(by_sample)}, and a feature for each {keys.feature}."
        + (f" Not used: {listed(unused)}." if unused else "")
    )
    return replace(
        source,
        table=wide,
        id=keys.sample,
        long=keys.feature,
        quantity=quantity,
        facts=frozenset(facts),
    )
