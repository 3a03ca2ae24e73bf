"""Scoring against a user's labels of behaviour."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from unbraid.shared.errors import InputError
from unbraid.shared.report import Table
from unbraid.sta.annotations import NO_STATE, Annotation
from unbraid.sta.config import STAConfig
from unbraid.sta.data.labels import Labels
from unbraid.sta.evaluation._series import Findings, Scores, Series, rows_of_animals
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN, is_scored_throughout, with_other
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.model import likeliest_taught

if TYPE_CHECKING:
    from pandas import DataFrame

CONFUSION = "Behaviours against labels"


def label_scores(series: Sequence[Series], labels: Labels, config: STAConfig) -> Findings:
    """Frame NMI and accuracy, and each label against the fields."""

    def codes_of(rows: "DataFrame", one: Series) -> States:
        return labels.codes(rows, len(one.scored), one.annotation.fps)

    def similarity(rows: "DataFrame", one: Series) -> float:
        return float(normalized_mutual_info_score(codes_of(rows, one), one.annotation.states()))

    # These need not be the labels that the run was taught, so they are judged by their coverage.
    unlabelled = "other" if config.unlabelled == "other" else "auto"
    animals = []
    codes = [np.zeros(0, np.intp)]
    throughout = [np.zeros(0, bool)]
    for rows, one in rows_of_animals(labels.table, series, similarity):
        own = codes_of(rows, one)
        animals.append(one)
        codes.append(own[one.scored])
        complete = is_scored_throughout(labels, one.annotation.video, own, unlabelled)
        throughout.append(np.full(one.scored.sum(), complete))
    truth = np.concatenate(codes)
    names = series[0].annotation.names
    present = [labels.names[code] for code in np.unique(truth[truth != UNKNOWN])]
    if present and set(present) <= set(names):
        return _by_name(animals, truth, np.concatenate(throughout), labels.names)
    if len(present) < 2:
        raise InputError("--labels gives fewer than two labels to the frames that are scored.")
    return _by_matching(animals, truth, present)


def _joined(animals: Sequence[Series], values: Sequence[States]) -> States:
    return np.concatenate([own[one.scored] for own, one in zip(values, animals, strict=True)])


def _states(animals: Sequence[Series], row: str) -> States:
    return _joined(animals, [one.annotations[row].states() for one in animals])


def _shuffled_bouts(states: States) -> States:
    """Chance. Whole bouts change places, which scores far higher than shuffling single frames."""
    bouts = np.split(states, np.flatnonzero(np.diff(states)) + 1)
    return np.concatenate([bouts[n] for n in np.random.default_rng(0).permutation(len(bouts))])


def _matched_scores(truth: States, states: States) -> dict[str, float]:
    """NMI, and the accuracy under the best one-to-one match of states to labels."""
    counts = contingency_matrix(truth, states)
    right = counts[linear_sum_assignment(counts, maximize=True)].sum()
    nmi = normalized_mutual_info_score(truth, states)
    return {"frame_nmi": float(nmi), "frame_accuracy": float(right / len(truth))}


def _baseline_scores(animals: Sequence[Series], truth: States) -> Scores:
    labelled = truth != UNKNOWN
    scores = {}
    for row in animals[0].clusters:
        states = _joined(animals, [one.clusters[row] for one in animals])
        scores[row] = _matched_scores(truth[labelled], states[labelled])
    return scores


def _by_matching(animals: Sequence[Series], truth: States, present: list[str]) -> Findings:
    """For fields that have no names, or other names than the labels."""
    labelled = truth != UNKNOWN
    states = {row: _states(animals, row)[labelled] for row in animals[0].annotations}
    scores = {row: _matched_scores(truth[labelled], own) for row, own in states.items()}
    scores |= _baseline_scores(animals, truth)
    scores["chance"] = _matched_scores(truth[labelled], _shuffled_bouts(states["model"]))

    names = animals[0].annotation.names
    rows = np.unique(truth[labelled], return_inverse=True)[1]
    counts = _counts(rows, states["model"], len(present), len(names))
    owned = counts[:, :-1].argmax(0) == np.arange(len(present))[:, None]
    table = _confusion(counts, owned, present, names)
    caption = f"{table.caption} A behaviour counts for the label that it overlaps most."
    how = f"{labelled.sum()} pairs have a label; accuracy matches fields to labels one to one."
    return Findings(scores, how, {CONFUSION: table._replace(caption=caption)})


def _by_name(
    animals: Sequence[Series], codes: States, throughout: NDArray[np.bool_], labels: Sequence[str]
) -> Findings:
    """For behaviours that have the labels' own names."""
    fields = animals[0].annotation.names
    names, other = with_other(fields)
    number_of = np.array([names.index(label) if label in names else UNKNOWN for label in labels])
    labelled = codes != UNKNOWN
    truth = np.where(labelled, number_of[codes], np.where(throughout, other, UNKNOWN))
    other_is_label = bool(np.any(truth[labelled] == other))

    def likeliest_label(annotation: Annotation) -> States:
        if other_is_label or other >= len(fields):
            return annotation.states()
        return likeliest_taught(annotation.probability, other)

    def scores_of(states: States, choices: States) -> dict[str, float]:
        scores = {
            "frame_nmi": float(normalized_mutual_info_score(truth[labelled], choices)),
            "frame_accuracy": float(np.mean(choices == truth[labelled])),
        }
        if other < len(fields) and not other_is_label:
            scores["strict_accuracy"] = float(np.mean(states[labelled] == truth[labelled]))
        if throughout.any():
            counts = _counts(truth[throughout], states[throughout], len(names), len(names))
            scores |= whole_scores(counts[:, :-1], other)
        return scores

    states = {row: _states(animals, row) for row in animals[0].annotations}
    choices = {
        row: _joined(animals, [likeliest_label(one.annotations[row]) for one in animals])[labelled]
        for row in states
    }
    scores = {row: scores_of(states[row], choices[row]) for row in states}
    scores |= _baseline_scores(animals, codes)
    scores["chance"] = scores_of(
        _shuffled_bouts(states["model"]), _shuffled_bouts(choices["model"])
    )
    scores["commonest"] = {
        "frame_accuracy": float(np.bincount(truth[labelled]).max() / labelled.sum())
    }
    how = (
        f"{labelled.sum()} pairs have a label; accuracy is by name. Frame accuracy takes the "
        "likeliest label in those pairs, and any strict accuracy counts other as wrong there."
    )
    if throughout.any():
        commonest = np.bincount(truth[throughout]).max() / throughout.sum()
        scores["commonest"]["whole_accuracy"] = float(commonest)
        how += (
            f" Whole accuracy is over all {throughout.sum()} pairs of the recordings that were "
            "scored from end to end, with unlabelled time as other. The time error is the median "
            "over the labels of the relative error in total time."
        )

    known = truth != UNKNOWN
    counts = _counts(truth[known], states["model"][known], len(names), len(fields))
    shown = np.flatnonzero(counts.sum(1))
    owned = np.eye(len(names), len(fields), dtype=bool)
    table = _confusion(counts[shown], owned[shown], [names[n] for n in shown], fields)
    return Findings(scores, how, {CONFUSION: table})


def whole_scores(counts: NDArray[np.int64], other: int) -> dict[str, float]:
    """The accuracy and the median error of total time, from counts of true (rows) and found."""
    true = counts.sum(1)
    taught = (true > 0) & (np.arange(len(counts)) != other)
    errors = np.abs(counts.sum(0)[taught] / true[taught] - 1)
    scores = {"whole_accuracy": float(np.trace(counts) / max(counts.sum(), 1))}
    return scores | ({"time_error": float(np.median(errors))} if len(errors) else {})


def _counts(truth: States, states: States, labels: int, fields: int) -> NDArray[np.int64]:
    """`(labels, fields + 1)`. The last column is of pairs in which no field is on."""
    counts = np.zeros((labels, fields + 1), np.int64)
    np.add.at(counts, (truth, np.where(states == NO_STATE, fields, states)), 1)
    return counts


def _confusion(
    counts: NDArray[np.int64], owned: NDArray[np.bool_], labels: Sequence[str], names: Sequence[str]
) -> Table:
    """Each label's precision and recall, given the fields that are `owned` by it `(labels, K)`."""
    totals = counts.sum(1)
    counts = counts[:, :-1]
    rows = []
    for label, own, fields, total in zip(labels, counts, owned, totals, strict=True):
        right = own[fields].sum()
        given = counts[:, fields].sum()
        precision = f"{right / given:.2f}" if given else ""
        rows.append([label, precision, *(f"{count / total:.2f}" for count in (right, *own))])
    caption = "The share of each label's time in each behaviour."
    return Table(["", "precision", "recall", *names], rows, caption)
