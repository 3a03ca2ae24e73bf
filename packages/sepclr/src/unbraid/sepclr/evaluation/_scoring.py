"""One model's scores on one split, beside those of every baseline; and their mean over folds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.clusters import ControlCentroid
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.inputs import flattened
from unbraid.sepclr.data.split import ProbeSplit, probe_split
from unbraid.sepclr.evaluation._probing import cell_scores, finding, probe_all
from unbraid.sepclr.inference import Embedding, TrainedSepCLR
from unbraid.sepclr.linear import RIVALS, fit_linear
from unbraid.sepclr.results import Cell, Finding
from unbraid.sepclr.subtyping import Reference
from unbraid.shared.encoders import Features
from unbraid.shared.metrics import Probe, one_thread
from unbraid.shared.processes import on_main
from unbraid.shared.report import mean_scores

_MOST_ROWS = 4000  # of each side in each part; more would cost time, and change no conclusion
_MOST_KINDS = 20

Scores = dict[str, dict[str, float]]


class Scored(NamedTuple):
    """What `score` found, with what it was found from."""

    scores: Scores
    cells: dict[str, list[Cell]]
    finding: Finding
    cohort: Cohort
    split: ProbeSplit
    inputs: Features
    codes: Embedding
    repairs: dict[str, NDArray[np.intp]]


def scored_rows(cohort: Cohort, split: ProbeSplit) -> NDArray[np.intp]:
    """The rows that are left when each part of each side is cut down to a manageable size."""
    random, kept = np.random.default_rng(0), []
    for part in (split.fit, split.test):
        for side in (cohort.is_target, ~cohort.is_target):
            kept += random.permutation(np.flatnonzero(part & side))[:_MOST_ROWS].tolist()
    return np.sort(kept)


def parts(
    model: TrainedSepCLR, cohort: Cohort, new_subjects: bool = False
) -> tuple[Cohort, ProbeSplit]:
    """The rows to score, and their split for probes."""
    split = probe_split(model.run, cohort, model.config.split_seed, new_subjects)
    rows = scored_rows(cohort, split)
    return cohort.subset(rows), split._replace(fit=split.fit[rows], test=split.test[rows])


@on_main
def score(model: TrainedSepCLR, whole: Cohort, new_subjects: bool = False) -> Scored:
    """Probe and cluster the spaces of the model, of what it was before, and of the rivals."""
    cohort, split = parts(model, whole, new_subjects)
    inputs, target = model.inputs(cohort), cohort.is_target
    models = {"model": model, "initialised": model.initialised(), "untrained": model.untrained()}
    codes = {row: one.encode(inputs) for row, one in models.items()}
    dims = (codes["model"].common.shape[1], codes["model"].salient.shape[1])
    vectors = (
        model.inputs.preprocessing.scaling(cohort) if cohort.kind == "table" else flattened(inputs)
    )
    rivals = fit_linear(RIVALS, vectors[split.fit & ~target], vectors[split.fit & target], dims)
    for row, rival in rivals.items():
        common, salient = rival(vectors)
        codes[row] = Embedding(common, salient, salient)

    scores: Scores = {}
    cells: dict[str, list[Cell]] = {}
    findings, probed = {}, {}
    with one_thread():
        for row, (common, salient, projected) in codes.items():
            key = (common.tobytes(), salient.tobytes())
            if key not in probed:
                probed[key] = list(probe_all((common, salient), cohort, split))
            cells[row] = probed[key]
            # The residual encoder's projector saturates, which hides how far out a target lies.
            findings[row] = finding(salient if model.config.rigid else projected, cohort, split)
            scores[row] = cell_scores(cells[row]) | {"group_auc": findings[row].auc}
            scores[row] |= _recovery(salient, cohort, split, model.config.seed)
    scores["cpca"]["alpha"] = rivals["cpca"].alpha
    guesses = [c._replace(probe=c.probe._replace(score=c.probe.chance)) for c in cells["model"]]
    scores["chance"] = cell_scores(guesses) | {"group_auc": 0.5}
    scores["chance"] |= {key: 0.0 for key in scores["model"] if key.startswith("ari_")}
    repairs = model.inputs.preprocessing.repairs(cohort)
    return Scored(scores, cells, findings["model"], cohort, split, inputs, codes["model"], repairs)


def _recovery(
    salient: NDArray[Any], cohort: Cohort, split: ProbeSplit, seed: int
) -> dict[str, float]:
    """How well `subtypes --k`, with the true k, recovers each known kind among unseen targets."""
    reference, found = Reference.of(salient, cohort, split.test, rigid=True), {}
    distinct = len(np.unique(reference.codes, axis=0))
    for name, attribute in cohort.attributes.items():
        values, known = attribute.values[cohort.is_target], attribute.known[cohort.is_target]
        count, rows = len(np.unique(values[known])), known & split.test[cohort.is_target]
        if attribute.salient and attribute.categorical and 2 <= count <= _MOST_KINDS and rows.any():
            labels = reference.labels(count, seed) if count <= distinct else np.zeros(len(rows))
            found[f"ari_{name}"] = float(adjusted_rand_score(values[rows], labels[rows]))
    return found


def pooled(folds: Sequence[Scored]) -> tuple[Scores, dict[str, list[Cell]], Finding]:
    """The mean of each score over folds, and one finding from all of theirs."""
    scores, cells = {}, {}
    for row in folds[0].scores:
        each = [fold.scores[row] for fold in folds]
        names = list(dict.fromkeys(name for one in each for name in one))
        means = mean_scores(each, names)
        scores[row] = {name: means[name] for name in names}
    for row in folds[0].cells:
        found = [cell for fold in folds for cell in fold.cells[row]]
        cells[row] = [
            cell._replace(probe=_mean_probe([c.probe for c in found if c.key == key]))
            for key, cell in {cell.key: cell for cell in found}.items()
        ]
    auc, *p_values = np.array([fold.finding for fold in folds]).T
    return scores, cells, Finding(float(auc.mean()), *map(_combined, p_values))


def _mean_probe(probes: Sequence[Probe]) -> Probe:
    """The folds score different subjects, so the interval narrows with the root of their number."""
    middle, chance, low, high = np.mean(probes, 0).tolist()
    low, high = (middle + (end - middle) / len(probes) ** 0.5 for end in (low, high))
    return Probe(middle, chance, low, high)


def _combined(p_values: NDArray[Any]) -> float:
    """Stouffer's rule with twice the variance, since each fold trains on the others' subjects."""
    scores = stats.norm.isf(p_values.clip(1e-300, 1 - 1e-9))
    return float(stats.norm.sf(scores.sum() / np.sqrt(2 * len(scores))))


def fold_table(folds: Sequence[Scored]) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The header and rows of each sample's severity under the model that did not train on it."""
    rows: list[tuple[Any, ...]] = []
    for number, fold in enumerate(folds, 1):
        cohort, salient, test = fold.cohort, fold.codes.salient, fold.split.test
        severity = ControlCentroid.of(salient[~cohort.is_target & ~test]).severity(salient)
        columns: tuple[Any, ...] = (cohort.ids, cohort.subjects, cohort.groups, severity)
        columns += (np.full(len(cohort), number), *fold.repairs.values())
        rows += zip(*(column[test].tolist() for column in columns), strict=True)
    return ["id", "subject", "group", "severity", "fold", *folds[0].repairs], rows
