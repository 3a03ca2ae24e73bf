"""One model's scores on one split, beside those of every baseline; and their mean over folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.split import ProbeSplit, probe_split
from unbraid.sepclr.evaluation._probing import cell_scores, held_out_finding, probe_all
from unbraid.sepclr.evaluation._results import Cell, Finding, Scores
from unbraid.sepclr.geometry import ControlCentroid, Floats, Labels, Mask, kmeans
from unbraid.sepclr.inference import Embedding, TrainedSepCLR
from unbraid.sepclr.linear import RIVALS, fit_linear
from unbraid.sepclr.recipes.inputs import flattened
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import Probe, one_thread
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import mean_scores

_MOST_ROWS = 4000  # of each side in each part; more would cost time, and change no conclusion
_MOST_KINDS = 20  # a column with more categories names no subtypes
_STARTS = 10  # of k-means


@dataclass(frozen=True)
class Scored:
    """What `score` found, with what it was found from.

    Attributes:
        scores: Of the model and of each baseline.
        cells: Their probes.
        finding: The model's.
        cohort: The rows that were scored, which may be only some of the data's.
        split: Of those.
        inputs: Theirs.
        codes: The model's, of those.
        repairs: How many of each one's values were clipped or filled in.
        unseen: Which rows of the whole data are held out, whether or not they were scored.
    """

    scores: Scores
    cells: dict[str, list[Cell]]
    finding: Finding
    cohort: Cohort
    split: ProbeSplit
    inputs: Features
    codes: Embedding
    repairs: dict[str, Labels]
    unseen: Mask


def manageable_rows(cohort: Cohort, held_out: Mask) -> Labels:
    """The rows that are left when each part of each side is cut down to a few thousand."""
    random = np.random.default_rng(0)
    kept = [
        random.permutation(np.flatnonzero(part & side))[:_MOST_ROWS]
        for part in (~held_out, held_out)
        for side in (cohort.is_target, ~cohort.is_target)
    ]
    return np.sort(np.concatenate(kept))


def scored_part(
    model: TrainedSepCLR, whole: Cohort, new_subjects: bool = False
) -> tuple[Cohort, ProbeSplit, Mask]:
    """The usable rows to score, their split for probes, and the held-out rows of the whole."""
    split = probe_split(model.run, whole, model.config.split_seed, new_subjects)
    rows = manageable_rows(whole, split.test)
    preprocessing = model.inputs.preprocessing
    usable = rows[preprocessing.unusable(whole.subset(rows)) == ""]
    sides = (whole.is_target[usable], ~whole.is_target[usable])
    if not all(
        (part[usable] & side).sum() > 1 for part in (split.fit, split.test) for side in sides
    ):
        reasons = preprocessing.unusable(whole)
        raise InputError(f"Too few rows of {whole.origin} can be scored: {max(reasons)}.")
    rows = usable
    return (
        preprocessing.with_equal_gaps(whole.subset(rows)),
        ProbeSplit(split.fit[rows], split.test[rows], split.source),
        split.test,
    )


@on_main
def score(model: TrainedSepCLR, whole: Cohort, new_subjects: bool = False) -> Scored:
    """Probe and cluster the spaces of the model, of what it was before, and of the rivals."""
    log.info("Probing both spaces and the baselines.")
    cohort, split, unseen = scored_part(model, whole, new_subjects)
    inputs = model.inputs(cohort)
    models = {"model": model, "initialised": model.initialised(), "untrained": model.untrained()}
    codes = {row: one.encode(inputs) for row, one in models.items()}

    preprocessing = model.inputs.preprocessing
    vectors = preprocessing.scaling(cohort) if cohort.kind == "table" else flattened(inputs)
    controls = vectors[split.fit & ~cohort.is_target]
    targets = vectors[split.fit & cohort.is_target]
    dims = (codes["model"].common.shape[1], codes["model"].salient.shape[1])
    rivals = fit_linear(RIVALS, controls, targets, dims)
    for row, rival in rivals.items():
        common, salient = rival(vectors)
        codes[row] = Embedding(common, salient, salient)

    scores: Scores = {}
    cells = {}
    findings = {}
    probed = {}  # two rows may have the same codes
    with one_thread():
        for row, code in codes.items():
            key = (code.common.tobytes(), code.salient.tobytes())
            if key not in probed:
                probed[key] = list(probe_all(code, cohort, split))
            cells[row] = probed[key]
            # The residual encoder's projector saturates, which hides how far out a target lies.
            salient = code.salient if model.config.rigid else code.projected
            findings[row] = held_out_finding(salient, cohort, split)
            scores[row] = cell_scores(cells[row]) | {"group_auc": findings[row].auc}
            scores[row] |= _recovery(code.salient, cohort, split, model.config.seed)
    scores["cpca"]["alpha"] = rivals["cpca"].alpha
    scores["chance"] = _chance(cells["model"], scores["model"])
    repairs = preprocessing.repairs(cohort)
    return Scored(
        scores, cells, findings["model"], cohort, split, inputs, codes["model"], repairs, unseen
    )


def _chance(cells: Sequence[Cell], model: dict[str, float]) -> dict[str, float]:
    guesses = [replace(c, probe=c.probe._replace(score=c.probe.chance)) for c in cells]
    clusters = {key: 0.0 for key in model if key.startswith("ari_")}
    return cell_scores(guesses) | {"group_auc": 0.5} | clusters


def _recovery(salient: Floats, cohort: Cohort, split: ProbeSplit, seed: int) -> dict[str, float]:
    """How well k-means on the codes' directions recovers each known kind among unseen targets."""
    target = cohort.is_target
    points = ControlCentroid.of(salient[~target]).directions(salient[target])
    distinct = len(np.unique(points, axis=0))
    found = {}
    for name, attribute in cohort.attributes.items():
        values = attribute.values[target]
        known = attribute.known[target]
        count = len(np.unique(values[known]))
        rows = known & split.test[target]
        names_kinds = attribute.salient and attribute.categorical and 2 <= count <= _MOST_KINDS
        if names_kinds and rows.any():
            labels = np.zeros(len(points))
            if count <= distinct:
                labels = kmeans(points, count, _STARTS, seed).labels_
            found[f"ari_{name}"] = float(adjusted_rand_score(values[rows], labels[rows]))
    return found


def pooled(folds: Sequence[Scored]) -> tuple[Scores, dict[str, list[Cell]], Finding]:
    """The mean of each score over folds, and one finding from all of theirs."""
    scores = {}
    for row in folds[0].scores:
        each = [fold.scores[row] for fold in folds]
        names = list(dict.fromkeys(name for one in each for name in one))
        means = mean_scores(each, names)
        scores[row] = {name: means[name] for name in names}
    cells = {}
    for row in folds[0].cells:
        by_key: dict[str, list[Cell]] = {}
        for fold in folds:
            for cell in fold.cells[row]:
                by_key.setdefault(cell.key, []).append(cell)
        cells[row] = [replace(same[0], probe=_mean_probe(same)) for same in by_key.values()]
    finding = Finding(
        float(np.mean([fold.finding.auc for fold in folds])),
        _combined([fold.finding.p_value for fold in folds]),
        _combined([fold.finding.least_p_value for fold in folds]),
    )
    return scores, cells, finding


def _mean_probe(cells: Sequence[Cell]) -> Probe:
    """The folds score different subjects, so the interval narrows with the root of their number."""
    middle, chance, low, high = np.mean([cell.probe for cell in cells], 0).tolist()
    low, high = (middle + (end - middle) / len(cells) ** 0.5 for end in (low, high))
    return Probe(middle, chance, low, high)


def _combined(p_values: Sequence[float]) -> float:
    """Stouffer's rule with twice the variance, since each fold trains on the others' subjects."""
    scores = stats.norm.isf(np.clip(p_values, 1e-300, 1 - 1e-9))
    return float(stats.norm.sf(scores.sum() / np.sqrt(2 * len(scores))))


def fold_table(folds: Sequence[Scored]) -> pd.DataFrame:
    """Each sample's severity under the model that did not train on it."""
    parts = []
    for number, fold in enumerate(folds, 1):
        cohort = fold.cohort
        held_out = fold.split.test
        centroid = ControlCentroid.of(fold.codes.salient[~cohort.is_target & ~held_out])
        columns = {
            "id": cohort.ids,
            "subject": cohort.subjects,
            "group": cohort.groups,
            "severity": centroid.severity(fold.codes.salient),
            "fold": number,
            **fold.repairs,
        }
        parts.append(pd.DataFrame(columns)[held_out])
    return pd.concat(parts)
