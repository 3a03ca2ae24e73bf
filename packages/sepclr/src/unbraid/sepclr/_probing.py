"""Reading each attribute from each space, and the distance δ from the ideal."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from unbraid.sepclr._split import ProbeSplit, Rows
from unbraid.sepclr.cohort import Attribute, Cohort
from unbraid.shared.metrics import Probe, linear_probe

_LEVEL = 0.025  # one-sided, to agree with the 95% intervals

Spaces = tuple[NDArray[Any], NDArray[Any]]
"""Common and salient codes, a row per sample."""


class Cell(NamedTuple):
    """One attribute, read from one space, among one side's samples."""

    attribute: str
    space: str
    side: str
    belongs: bool
    """Whether the ideal is a perfect score, and not chance."""
    probe: Probe

    @property
    def key(self) -> str:
        """Its name in `metrics.json`."""
        return f"{self.attribute}_from_{self.space}" + "_background" * (self.side == "background")


class Finding(NamedTuple):
    """Whether unseen target subjects lie further out in s than unseen controls do."""

    auc: float
    p_value: float
    least_p_value: float
    """What a perfect separation of so few subjects would give."""

    @property
    def significant(self) -> bool:
        """Whether they do."""
        return self.p_value < _LEVEL

    @property
    def decidable(self) -> bool:
        """Whether there were enough subjects to show it."""
        return self.least_p_value < _LEVEL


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


def subject_means(values: NDArray[Any], subjects: NDArray[Any]) -> NDArray[Any]:
    """A row per subject, since repeats of one subject are not independent evidence."""
    _, index = np.unique(subjects, return_inverse=True)
    sums = np.zeros((index.max() + 1, values.shape[1]))
    np.add.at(sums, index, values)
    return np.asarray(sums / np.bincount(index)[:, None])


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
