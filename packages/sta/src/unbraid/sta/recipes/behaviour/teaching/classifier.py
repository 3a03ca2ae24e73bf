"""Fitting the trees, and finding unlabelled time that is none of the taught behaviours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_predict

from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.trees import Trees

Rows = NDArray[np.intp]

_TREES = 60
_LEAF_PAIRS = 3
_MOST_TAUGHT_PAIRS = 6000  # neighbouring pairs are nearly alike, so more add little
_MOST_OTHER_PAIRS = 4000  # it is far more varied than any one behaviour

_SCREENING_TREES = 20
_SCREENING_LEAF_PAIRS = 10  # large leaves give finely graded probabilities
_SCREENING_FOLDS = 3
_LEAST_OTHER = 0.25  # a smaller estimated share is within the estimate's error


def balanced_rows(targets: States, other: int, seed: int) -> Rows:
    """A random sample of the pairs that have a target, in order, with labels as even as can be."""
    random = np.random.default_rng(seed)
    taught = [np.flatnonzero(targets == k) for k in np.unique(targets) if k not in {UNKNOWN, other}]
    others = np.flatnonzero(targets == other)
    chosen = [random.permutation(others)[:_MOST_OTHER_PAIRS]]
    left = _MOST_TAUGHT_PAIRS
    for done, rows in enumerate(
        sorted(taught, key=len)
    ):  # a rare label leaves its room to the rest
        chosen.append(random.permutation(rows)[: left // (len(taught) - done)])
        left -= len(chosen[-1])
    return np.sort(np.concatenate(chosen))


def fit_trees(
    features: Floats, targets: States, classes: int, other: int, seed: int, *, trees: int = _TREES
) -> Trees:
    """Extremely randomised trees (Geurts et al. 2006).

    Args:
        features: `(n, F)`.
        targets: The class of each pair, or `UNKNOWN` to leave it out. `(n,)`.
        classes: K.
        other: The class that weighs as much as all the rest, which weigh alike.
        seed: Sets the sample and the splits.
        trees: How many.

    Returns:
        The trees.
    """
    rows = balanced_rows(targets, other, seed)
    targets = targets[rows]
    weights = 1 / np.bincount(targets)[targets]
    weights[targets != other] /= max(len(np.unique(targets[targets != other])), 1)
    columns = np.asfortranarray(features[rows])  # a split reads one feature of many pairs
    forest = ExtraTreesClassifier(trees, min_samples_leaf=_LEAF_PAIRS, random_state=seed)
    return Trees.of(forest.fit(columns, targets, sample_weight=weights), classes)


class EstimatedOther(NamedTuple):
    """The `share` of the unlabelled time that is other, and some `rows` of that."""

    share: float
    rows: Rows


NO_OTHER = EstimatedOther(0.0, np.zeros(0, np.intp))


def estimate_other(
    features: Floats, labels: States, moments: Rows, other: int, seed: int
) -> EstimatedOther:
    """Learn from positive and unlabelled examples how much of the latter is none of the former.

    Trees learn to tell each label from the unlabelled time. If a share s of the unlabelled pairs
    gets a higher probability of a label than half of that label's own held-out pairs do, then at
    most 2 s of the unlabelled time is that behaviour. The rest is other, so the estimate errs low.

    Args:
        features: `(n, F)`.
        labels: Of each pair, or `UNKNOWN`. `(n,)`.
        moments: Numbers that put the pairs in order of their recording and their time, `(n,)`.
        other: The number of that class.
        seed: Sets the sample and the splits.

    Returns:
        The share, and that share of a sample of unlabelled pairs: those least like any label.
    """
    targets = np.where(labels == UNKNOWN, other, labels)
    rows = balanced_rows(targets, other, seed)
    rows = rows[np.bincount(targets[rows])[targets[rows]] >= _SCREENING_FOLDS]
    # In order of time, unshuffled folds hold out whole bouts, with all the animals that share one.
    rows = rows[np.argsort(moments[rows], kind="stable")]
    classes, targets = np.unique(targets[rows], return_inverse=True)
    unlabelled = labels[rows] == UNKNOWN
    if len(classes) < 2 or not unlabelled.any():
        return NO_OTHER
    forest = ExtraTreesClassifier(
        _SCREENING_TREES,
        min_samples_leaf=_SCREENING_LEAF_PAIRS,
        class_weight="balanced",
        random_state=seed,
    )
    probabilities = cross_val_predict(
        forest, features[rows], targets, cv=_SCREENING_FOLDS, method="predict_proba"
    )

    share = 1.0
    likeness = np.zeros(unlabelled.sum())
    for column in np.flatnonzero(classes != other):
        own = np.sort(probabilities[targets == column, column])
        candidates = probabilities[unlabelled, column]
        rank = (np.searchsorted(own, candidates) + np.searchsorted(own, candidates, "right")) / 2
        share -= 2 * np.mean(rank >= len(own) / 2)
        likeness = np.maximum(likeness, rank / len(own) + 1e-3 * candidates)  # which breaks ties
    # Few bouts make that estimate noisy, but a pair that is probably some label is never other.
    likeliest = probabilities[unlabelled][:, classes != other].max(1)
    share = min(share, np.mean(likeliest < 0.5))
    if share < _LEAST_OTHER:
        return NO_OTHER
    least_alike = np.argsort(likeness)[: round(share * len(likeness))]
    return EstimatedOther(float(share), rows[unlabelled][least_alike])
