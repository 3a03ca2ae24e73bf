"""Reading each attribute from each space, and the distance δ from the ideal."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from unbraid.sepclr.clusters import subject_means
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import Attribute
from unbraid.sepclr.data.split import ProbeSplit, Rows
from unbraid.sepclr.results import Cell, Finding
from unbraid.shared.metrics import Probe, linear_probe

Spaces = tuple[NDArray[Any], NDArray[Any]]
"""Common and salient codes, a row per sample."""


def read(
    codes: NDArray[Any], attribute: Attribute, cohort: Cohort, split: ProbeSplit, among: Rows
) -> Probe | None:
    """One linear probe among some rows."""
    fit, test = (rows & among & attribute.known for rows in (split.fit, split.test))
    return linear_probe(
        *(codes[fit], attribute.values[fit], codes[test], attribute.values[test]),
        categorical=attribute.categorical,
        subjects=cohort.subjects[test],
    )


def probe_all(spaces: Spaces, cohort: Cohort, split: ProbeSplit) -> Iterator[Cell]:
    """Every attribute among the targets, and the common ones among the background too."""
    for name, attribute in cohort.attributes.items():
        sides = {"target": cohort.is_target} | (
            {} if attribute.salient else {"background": ~cohort.is_target}
        )
        for side, among in sides.items():
            for space, codes in zip(("salient", "common"), spaces[::-1], strict=True):
                if probe := read(codes, attribute, cohort, split, among):
                    yield Cell(name, space, side, attribute.salient == (space == "salient"), probe)


def cell_scores(cells: Sequence[Cell]) -> dict[str, float]:
    """Each cell's score, then δ in points: `delta` over the targets, and `delta_background`."""
    scores = {cell.key: cell.probe.score for cell in cells}
    for name, side in (("delta", "target"), ("delta_background", "background")):
        gaps = [
            abs((1 if c.belongs else c.probe.chance) - c.probe.score)
            for c in cells
            if c.side == side
        ]
        if gaps:
            scores[name] = 100 * sum(gaps)
    return scores


def finding(salient: NDArray[Any], cohort: Cohort, split: ProbeSplit) -> Finding:
    """A one-sided Mann-Whitney test on each unseen subject's mean distance from the background."""
    origin = salient[split.fit & ~cohort.is_target].mean(0)
    distance = np.linalg.norm(salient - origin, axis=1)
    rows = (split.test & cohort.is_target, split.test & ~cohort.is_target)
    sides = [subject_means(distance[r, None], cohort.subjects[r])[:, 0] for r in rows]
    test = mannwhitneyu(*sides, alternative="greater")
    ranks = np.arange(sum(map(len, sides)))[::-1]
    best = mannwhitneyu(*np.split(ranks, [len(sides[0])]), alternative="greater")
    return Finding(
        float(test.statistic / len(sides[0]) / len(sides[1])),
        float(test.pvalue),
        float(best.pvalue),
    )
