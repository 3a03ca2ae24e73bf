"""Which rows are trained on, and which are scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.shared.data import read_rows, write_table
from unbraid.shared.errors import InputError, warn
from unbraid.shared.storage import digest_of
from unbraid.shared.training import Run

Rows = NDArray[np.bool_]

_FEWEST_TRAINING = 4  # subjects of each side
_FEWEST_HELD_OUT = 2  # likewise


class ProbeSplit(NamedTuple):
    """Probes learn from `fit` and are scored on `test`, which the model never saw."""

    fit: Rows
    test: Rows
    source: str
    """What the `fit` rows are."""

    def describe(self, cohort: Cohort) -> str:
        """The split in words."""
        count = len(set(cohort.subjects[self.test]))
        subjects = f" of {count} subjects" if cohort.has_subjects else ""
        return (
            f"Probes learn from {self.fit.sum()} {self.source}, and are scored on "
            f"{self.test.sum()} rows{subjects} that the model never saw."
        )


def training_rows(cohort: Cohort, hold_out: float, seed: int) -> Rows:
    """The rows to train on. A subject's rows stay together, and every group is split alike."""
    if cohort.given_split is None:
        training = ~_draw(cohort, np.ones(len(cohort), bool), hold_out, seed)
    else:
        training = cohort.given_split
        if both := set(cohort.subjects[training]) & set(cohort.subjects[~training]):
            raise InputError(
                f"--split-column: the subject {min(both)} has rows on both sides of the split."
            )
    _check_sizes(cohort, training, _FEWEST_TRAINING, "to train on")
    if not training.all():
        _check_sizes(cohort, ~training, _FEWEST_HELD_OUT, "to hold out")
    return training


def fold_of(cohort: Cohort, count: int, seed: int) -> NDArray[np.intp]:
    """Each row's fold. Subjects are dealt in turn, in an order that sorts them by group."""
    everyone = np.ones(len(cohort), bool)
    _check_sizes(cohort, everyone, _FEWEST_HELD_OUT * count, f"for {count} --folds")
    names, sides = _in_order(cohort, everyone, np.random.default_rng(seed))
    turns = {name: turn for turn, name in enumerate(names[np.argsort(sides, kind="stable")])}
    return np.array([turns[subject] % count for subject in cohort.subjects])


def fingerprint(cohort: Cohort, training: Rows) -> str:
    """A hash of the samples, their sides and parts, and any attributes that supervise."""
    supervision = [cohort.attributes[name].values.tolist() for name in cohort.supervised]
    return digest_of(cohort.digests, cohort.is_target.tolist(), training.tolist(), supervision)


def dependencies(cohort: Cohort) -> dict[str, str]:
    """A hash of each thing that the model depends on beyond the `fingerprint`."""
    _, first_rows, subject = np.unique(cohort.subjects, return_index=True, return_inverse=True)
    return {
        "the names of the features": digest_of(cohort.features),
        "which rows are one subject's": digest_of(first_rows[subject].tolist()),
        **{
            f"the column {name} of --adjust": digest_of(column.values.tolist())
            for name, column in cohort.adjusters.items()
        },
    }


def row_hashes(cohort: Cohort) -> dict[str, str]:
    """For each id, text that changes with its sample or its group."""
    rows = zip(cohort.ids.tolist(), cohort.digests, cohort.is_target.tolist(), strict=True)
    return {name: f"{digest}{is_target:d}" for name, digest, is_target in rows}


def save_split(path: Path, cohort: Cohort, training: Rows) -> None:
    """Write a row per sample: its id, subject, group, part and hash."""
    parts = np.where(training, "train", "held_out")
    columns = (cohort.ids, cohort.subjects, cohort.groups, parts, cohort.digests)
    write_table(
        path, ("id", "subject", "group", "part", "hash"), zip(*columns, strict=True), quiet=True
    )


class _SavedRow(NamedTuple):
    trained: bool
    digest: str
    subject: str


def _saved_split(run: Run) -> list[_SavedRow]:
    """The rows of `save_split`. A packed run has none."""
    if run.packed:
        return []
    path = run.path / "split.csv"
    try:
        return [
            _SavedRow(row["part"] == "train", row["hash"], row["subject"])
            for row in read_rows(path)
        ]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is missing or damaged, so the training rows are unknown."
        ) from error


def probe_split(run: Run, cohort: Cohort, seed: int, new_subjects: bool) -> ProbeSplit:
    """Split `cohort` for scoring a run. A row is seen if it or its subject was trained on."""
    saved = _saved_split(run)
    same_data = [row.digest for row in saved] == cohort.digests
    if same_data:
        seen = np.array([row.trained for row in saved])
    else:
        seen = np.isin(cohort.digests, [row.digest for row in saved if row.trained])
    seen = np.isin(cohort.subjects, cohort.subjects[seen])
    if cohort.has_subjects and not new_subjects:
        named = np.isin(cohort.subjects, [row.subject for row in saved if row.trained])
        if count := len(set(cohort.subjects[named & ~seen])):
            warn(
                f"{count} subject(s) have new data under a name that was trained on, and are not "
                "scored. If they are other people, pass --new-subjects."
            )
        seen |= named
    if seen.all():
        raise InputError(
            f"Every subject of {cohort.origin} was trained on, by its data or its name, so "
            "there is nothing to score. Give new subjects, or train with --hold-out above 0."
        )
    _check_sizes(cohort, ~seen, _FEWEST_HELD_OUT, "that the model was not trained on")
    mostly_seen = all(seen[side].mean() >= 0.5 for side in (cohort.is_target, ~cohort.is_target))
    if same_data or mostly_seen:
        return ProbeSplit(seen, ~seen, "training rows")
    rest, test = halves(cohort, ~seen, seed)
    _check_sizes(cohort, ~test, _FEWEST_HELD_OUT, "for the probes to learn from")
    return ProbeSplit(rest | seen, test, "rows of this data")


def halves(cohort: Cohort, among: Rows, seed: int) -> tuple[Rows, Rows]:
    """Two halves of the subjects `among` some rows."""
    second = _draw(cohort, among, 0.5, seed)
    return among & ~second, second


def _in_order(
    cohort: Cohort, among: Rows, random: np.random.Generator
) -> tuple[NDArray[np.str_], Rows]:
    """The subjects, by group and subtype and then by lot; and whether each is a target."""
    names, first = np.unique(cohort.subjects[among], return_index=True)
    rows = np.flatnonzero(among)[first]
    strata: Sequence[NDArray[np.str_]] = [
        *(a.values for a in cohort.attributes.values() if a.categorical and a.salient),
        cohort.groups,
    ]
    order = np.lexsort([random.random(len(rows)), *(values[rows] for values in strata)])
    return names[order], cohort.is_target[rows[order]]


def _draw(cohort: Cohort, among: Rows, share: float, seed: int) -> Rows:
    """Take `share` of the subjects, evenly along an order that sorts them by group and subtype."""
    if not share:
        return np.zeros(len(cohort), bool)
    chosen: list[str] = []
    random = np.random.default_rng(seed)
    names, sides = _in_order(cohort, among, random)
    for side in (False, True):
        line = names[sides == side]
        count = min(max(round(share * len(line)), _FEWEST_HELD_OUT), len(line))
        places = (np.arange(count) + random.random()) * len(line) / max(count, 1)
        chosen += line[places.astype(int)].tolist()
    return np.isin(cohort.subjects, chosen) & among


def _check_sizes(cohort: Cohort, rows: Rows, fewest: int, purpose: str) -> None:
    for name, side in (("background", ~cohort.is_target), ("target", cohort.is_target)):
        count = len(set(cohort.subjects[rows & side]))
        if count < fewest:
            raise InputError(
                f"The {name} group of {cohort.origin} is too small: it has {count} subject(s) "
                f"{purpose}, and needs {fewest}. The groups are {cohort.census()}."
            )
