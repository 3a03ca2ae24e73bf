"""Which rows are one subject's, and so must stay on one side of every split."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.data.cohort import Flags, Floats, Matrix, dense
from unbraid.sepclr.data.columns import MOST_CATEGORIES, CohortTable
from unbraid.sepclr.data.features import FeatureTable
from unbraid.sepclr.data.sources import as_text
from unbraid.shared.data import evenly_spaced, is_id_name
from unbraid.shared.errors import InputError

_MENTIONS_PEOPLE = re.compile(r"subj|patient|participant|person|donor|mouse|animal|^folder$", re.I)
_NAMES_PEOPLE = re.compile(
    r"(subject|patient|participant|donor|individual|animal)[\W_]?(id)?", re.I
)
_FEWEST_SUBJECTS = 6  # of a side: four to train on, and two to hold out
_MOST_INSPECTED = 300  # columns
_MOST_IN_BOTH_GROUPS = 0.1  # of the subjects
_MOST_BLANK = 0.1  # of a column's cells
_MOST_DISTINCT = 0.9  # likewise; a column with more different values hardly repeats
_ALIKE = 0.7  # the variance within subjects, as a share of that within groups
_COINCIDENCE = 1e-3  # the chance below which two equal rows are taken for copies


def read_subjects(table: CohortTable, column: str, is_guessed: bool) -> NDArray[np.str_]:
    """Each row's subject, after any `--subject-pattern`. Only a guessed column may have blanks."""
    if is_guessed:
        values = as_text(table.rows[column])
        return np.where(values == "", [f"row {row + 1}" for row in table.rows.index], values)
    values = table.text(column)
    pattern = table.columns.subject_pattern
    if pattern is None:
        return values
    subjects = []
    for value in values:
        match = re.search(pattern, value)
        if not (match and match[0]):
            raise InputError(f"--subject-pattern {pattern} matches nothing in {value}.")
        subjects.append(match[match.lastindex or 0])
    return np.array(subjects)


def find_subjects_by_heading(table: CohortTable, is_target: Flags, features: Sequence[str]) -> None:
    """Set `table.subject` to a column whose heading names people, and whose values repeat.

    If it is none, keeping its rows together costs little. If it is, scores would be too good.
    """
    taken = {*table.roles(), *features}
    for name in table.rows:
        if name in taken or not (is_id_name(name) or _MENTIONS_PEOPLE.search(name)):
            continue
        column = table.rows[name]
        count = column.nunique()
        if not _could_be_names(column) or not 2 < count < column.count():
            continue
        fewest = min(column[side].nunique() for side in (is_target, ~is_target))
        names_people = _NAMES_PEOPLE.fullmatch(name)
        if fewest >= _FEWEST_SUBJECTS and (names_people or count > MOST_CATEGORIES):
            table.subject = name
            table.warn(
                f"{name} has {count} values on {len(column)} rows, so it is taken for --subject, "
                "and its rows stay on one side of every split."
            )
            return
        if names_people:
            table.warn(
                f"{name} has only {count} values, too few to hold some out. Each row counts as a "
                "subject, so a finding may be about these few alone."
            )


def find_subjects_by_values(
    table: CohortTable, features: FeatureTable, is_target: Flags, kept: Sequence[str]
) -> FeatureTable:
    """Set `table.subject` to a column whose values act like subjects, unless it is to be `kept`.

    Returns:
        The features, less that column.
    """
    if len(features.names) < 2:
        return features
    used = {*table.roles(), *kept}
    candidates = [name for name in table.rows if name not in used]
    if len(features.names) > _MOST_INSPECTED:  # a table of counts
        counts = set(table.rows.select_dtypes("number")) & set(features.names)
        candidates = [name for name in candidates if name not in counts]
    candidates = [name for name in candidates if _splits_like_subjects(table.rows[name], is_target)]
    if not candidates:
        return features
    centred = _centred_ranks(features, is_target)
    for name in candidates:
        if _rows_are_alike(
            table.rows[name], centred.drop(columns=name, errors="ignore").to_numpy()
        ):
            table.subject = name
            table.warn(
                f"Rows with one {name} are alike and in one group, so it is taken for --subject, "
                "and they stay on one side of every split."
            )
            return _without(features, name)
    return features


def join_copies(
    table: CohortTable, subjects: NDArray[np.str_], digests: Sequence[str], values: Matrix | None
) -> NDArray[np.str_]:
    """Subjects that share a sample become one, so that no copy of a training sample is scored."""
    if len(set(digests)) == len(digests):
        return subjects
    from scipy.sparse.csgraph import connected_components

    # A graph links each subject to its samples. A row that says little is a sample of its own.
    names, subject = np.unique(subjects, return_inverse=True)
    sample = np.unique(digests, return_inverse=True)[1]
    if isinstance(values, np.ndarray):
        sample = np.where(_are_detailed(values), sample, len(sample) + np.arange(len(sample)))
    sample += len(names)
    nodes = sample.max() + 1
    links = sparse.coo_array((np.ones(len(sample)), (subject, sample)), (nodes, nodes))
    family = connected_components(links, directed=False)[1][: len(names)]
    _, first_member, family = np.unique(family, return_index=True, return_inverse=True)
    joined: NDArray[np.str_] = names[first_member][family][subject]
    copies = np.flatnonzero(joined != subjects)
    if len(copies):
        original = int(np.argmax(subjects == joined[copies[0]]))
        example = " and ".join(map(table.row_name, sorted([int(copies[0]), original])))
        table.warn(
            f"{len(names) - len(first_member)} subject(s) repeat another's data, such as "
            f"{example}. Each such pair counts as one."
        )
    return joined


def _could_be_names(column: pd.Series) -> bool:
    """Whether a column holds words or whole numbers, in all but a few of its cells."""
    if column.isna().mean() > _MOST_BLANK:
        return False
    return column.dtype.kind != "f" or bool((column.dropna() % 1 == 0).all())


def _numbered(column: pd.Series) -> tuple[NDArray[np.intp], int]:
    """A number for each row's value, and how many there are. Each blank has one of its own."""
    place, names = pd.factorize(column)
    is_blank = place < 0
    place[is_blank] = len(names) + np.arange(is_blank.sum())
    return place, int(place.max()) + 1


def _splits_like_subjects(column: pd.Series, is_target: Flags) -> bool:
    """Whether a column has many values that repeat, nearly each within one group."""
    if not _could_be_names(column):
        return False
    place, count = _numbered(column)
    if not 2 * _FEWEST_SUBJECTS <= count <= _MOST_DISTINCT * len(place):
        return False
    counts = np.bincount(place)
    target_share = np.bincount(place, is_target) / counts
    if min((target_share == 0).sum(), (target_share == 1).sum()) < _FEWEST_SUBJECTS:
        return False
    in_both = (target_share > 0) & (target_share < 1)
    return bool(in_both[counts > 1].mean() <= _MOST_IN_BOTH_GROUPS)


def _rows_are_alike(column: pd.Series, centred: Floats) -> bool:
    """Whether rows with one value are more alike than the other rows of their group."""
    place, count = _numbered(column)
    means = pd.DataFrame(centred).groupby(place).transform("mean").to_numpy()
    within = np.square(centred - means).sum() / (len(place) - count)
    return bool(within < _ALIKE * np.square(centred).sum() / len(place))


def _centred_ranks(features: FeatureTable, is_target: Flags) -> pd.DataFrame:
    """The ranks of some features, less each group's mean, with 0 for what is missing."""
    width = len(features.names)
    if isinstance(features.values, np.ndarray):
        chosen = evenly_spaced(width, _MOST_INSPECTED)
    else:  # most of its columns are nearly all 0
        filled = np.bincount(features.values.indices, minlength=width)
        chosen = np.sort(np.argsort(-filled, kind="stable")[:_MOST_INSPECTED]).tolist()
    names = [features.names[place] for place in chosen]
    ranks = pd.DataFrame(dense(features.values[:, chosen]), columns=names).rank(pct=True)
    return (ranks - ranks.groupby(is_target).transform("mean")).fillna(0)


def _without(features: FeatureTable, name: str) -> FeatureTable:
    if name not in features.names:
        return features
    kept = [place for place, feature in enumerate(features.names) if feature != name]
    return replace(
        features,
        values=np.ascontiguousarray(dense(features.values[:, kept])),
        names=[features.names[place] for place in kept],
        columns=[column for column in features.columns if column != name],
    )


def _are_detailed(values: Floats) -> Flags:
    """The rows that say too much for two people to have them by coincidence."""
    frame = pd.DataFrame(values[:, :_MOST_INSPECTED])
    is_empty = (frame.fillna(0) == 0).all(axis=1).to_numpy()
    frame = frame.fillna(np.inf)
    distinct = frame.drop_duplicates()
    log_chance = np.zeros(len(frame))
    for name, column in frame.items():
        log_chance += np.log(column.map(distinct[name].value_counts(normalize=True)).to_numpy())
    # Columns go together in real tables, which makes a match far likelier than this product.
    return np.asarray(~is_empty & (log_chance / 2 + np.log(len(frame)) < np.log(_COINCIDENCE)))
