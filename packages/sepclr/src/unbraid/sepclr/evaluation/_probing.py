"""Reading each attribute from each space, and the distance δ from the ideal."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import mannwhitneyu

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.evaluation._results import Cell, Finding
from unbraid.sepclr.geometry import Floats, Mask, subject_means
from unbraid.sepclr.inference import Embedding
from unbraid.shared.metrics import Probe, dci, linear_probe, mig

_FEWEST_FOR_MIG = 20  # held-out targets, which is one for each bin of a code


def probe_one(
    codes: Floats, attribute: Attribute, cohort: Cohort, split: ProbeSplit, among: Mask
) -> Probe | None:
    """One linear probe among some rows, or None if the attribute does not vary there."""
    fit = split.fit & among & attribute.known
    test = split.test & among & attribute.known
    return linear_probe(
        codes[fit],
        attribute.values[fit],
        codes[test],
        attribute.values[test],
        categorical=attribute.categorical,
        subjects=cohort.subjects[test],
    )


def probe_all(codes: Embedding, cohort: Cohort, split: ProbeSplit) -> Iterator[Cell]:
    """Every attribute among the targets, and the common ones among the background too."""
    spaces = {"salient": codes.salient, "common": codes.common}
    for name, attribute in cohort.attributes.items():
        home = "salient" if attribute.salient else "common"
        sides = {"target": cohort.is_target}
        if not attribute.salient:
            sides["background"] = ~cohort.is_target
        for side, among in sides.items():
            for space, code in spaces.items():
                if probe := probe_one(code, attribute, cohort, split, among):
                    yield Cell(name, space, side, space == home, probe)


def cell_scores(cells: Sequence[Cell]) -> dict[str, float]:
    """Each cell's score, then δ in points: `delta` over the targets, and `delta_background`."""

    def distance_from_ideal(cell: Cell) -> float:
        ideal = 1 if cell.belongs else cell.probe.chance
        return abs(ideal - cell.probe.score)

    scores = {cell.key: cell.probe.score for cell in cells}
    for name, side in (("delta", "target"), ("delta_background", "background")):
        if own := [cell for cell in cells if cell.side == side]:
            scores[name] = 100 * sum(map(distance_from_ideal, own))
    return scores


def held_out_finding(salient: Floats, cohort: Cohort, split: ProbeSplit) -> Finding:
    """A one-sided Mann-Whitney test on each unseen subject's mean distance from the background."""
    origin = salient[split.fit & ~cohort.is_target].mean(0)
    distance = np.linalg.norm(salient - origin, axis=1, keepdims=True)
    targets, controls = (
        subject_means(distance[rows], cohort.subjects[rows])[:, 0]
        for rows in (split.test & cohort.is_target, split.test & ~cohort.is_target)
    )
    test = mannwhitneyu(targets, controls, alternative="greater")
    ranks = np.arange(len(controls) + len(targets))
    perfect = mannwhitneyu(ranks[len(controls) :], ranks[: len(controls)], alternative="greater")
    auc = test.statistic / len(targets) / len(controls)
    return Finding(float(auc), float(test.pvalue), float(perfect.pvalue))


def disentanglement(codes: Embedding, cohort: Cohort, split: ProbeSplit) -> dict[str, float]:
    """MIG and DCI of the supervised attributes among held-out targets, if there are any."""
    attributes = [cohort.attributes[name] for name in cohort.supervised]
    rows = np.all([split.test, cohort.is_target, *(one.known for one in attributes)], 0)
    if not attributes or rows.sum() < _FEWEST_FOR_MIG:
        return {}
    # Ranks serve for numbers and categories alike, since both scores bin by quantile.
    ranks = np.stack([np.unique(one.values[rows], return_inverse=True)[1] for one in attributes], 1)
    gaps = mig(codes.salient[rows], ranks)
    scores = {"mig": float(gaps.mean())}
    for name, gap in zip(cohort.supervised, gaps, strict=True):
        scores[f"mig_{name}"] = float(gap)
    for name, value in dci(codes.salient[rows], ranks)._asdict().items():
        scores[f"dci_{name}"] = value
    return scores
