"""What a comparison of groups found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.report import Table
from unbraid.sta.tools.comparison._design import Design
from unbraid.sta.tools.comparison._statistics import LEVEL, PERMUTATIONS, Estimate, smallest_p

MEASURES = {
    "usage": "share of the time",
    "bouts_per_minute": "bouts a minute",
    "median_bout_seconds": "median bout, in seconds",
}
"""What is tested of each field: its name in the tables, and its words in the report."""


@dataclass(frozen=True)
class Effect:
    """How much higher a measure is in the group `second` than in `first`."""

    first: str
    second: str
    difference: Estimate
    hedges_g: Estimate


@dataclass(frozen=True)
class Test:
    """The test of one measure of one field.

    Attributes:
        field: From 0.
        measure: `usage`, `bouts_per_minute` or `median_bout_seconds`.
        means: Each group's mean over its units.
        p: The chance of so large a difference, if groups do not matter. It is NaN if fewer than
            two groups have a value.
        corrected: The same, corrected for all fields and measures together.
        effects: One for each pair of groups.
    """

    field: int
    measure: str
    means: Sequence[float]
    p: float
    corrected: float
    effects: Sequence[Effect]

    @property
    def is_finding(self) -> bool:
        """Whether the corrected p is at most 0.05."""
        return self.corrected <= LEVEL


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How some groups differ. Arrays have a row for each of `subjects`.

    Attributes:
        subjects: The name and group of each. In a repeated design, a name has a row in each group.
        names: Of the K fields.
        seen_seconds: The time that has an answer, `(rows,)`.
        unseen_seconds: The rest, `(rows,)`.
        usage: The share of the seen time in each field, `(rows, K)`.
        bout_rate: Bouts in a minute of seen time, `(rows, K)`.
        bout_seconds: The median bout, `(rows, K)`; NaN without one.
        transitions: How often one field's bout is followed by another's, `(rows, K, K)`.
        design: Which rows were averaged, and how groups were permuted.
        tests: One for each field and measure.
        bin_minutes: The width of the bins of `course`, if it was asked for.
        course: The usage in each bin of time, `(rows, bins, K)`.
    """

    subjects: list[tuple[str, str]]
    names: Sequence[str]
    seen_seconds: NDArray[np.float64]
    unseen_seconds: NDArray[np.float64]
    usage: NDArray[np.float64]
    bout_rate: NDArray[np.float64]
    bout_seconds: NDArray[np.float64]
    transitions: NDArray[np.int64]
    design: Design
    tests: list[Test]
    bin_minutes: float | None = None
    course: NDArray[np.float64] | None = None

    @property
    def groups(self) -> dict[str, NDArray[np.bool_]]:
        """Which rows each group has."""
        groups = np.array([group for _, group in self.subjects])
        return {name: groups == name for name in self.design.names}

    @property
    def p(self) -> NDArray[np.float64]:
        """The p of each field's usage, `(K,)`."""
        return np.array([test.p for test in self.tests if test.measure == "usage"])

    @property
    def corrected(self) -> NDArray[np.float64]:
        """The corrected p of each field's usage, `(K,)`."""
        return np.array([test.corrected for test in self.tests if test.measure == "usage"])

    @property
    def findings(self) -> list[int]:
        """The fields that differ in any measure, at a corrected p of 0.05."""
        return sorted({test.field for test in self.tests if test.is_finding})

    def verdict(self) -> str:
        """The findings in a sentence."""
        smallest = smallest_p(self.design)
        if smallest > LEVEL:
            return (
                "No finding is possible: with so few independent animals, even the clearest "
                f"difference would have a p of {smallest:.2f}."
            )
        if not self.findings:
            return "No finding: the groups differ in no measure of any behaviour beyond chance."
        found = [
            f"{self.names[test.field]} ({MEASURES[test.measure].partition(',')[0]})"
            for test in self.tests
            if test.is_finding
        ]
        return f"The groups differ in {', '.join(found)}."

    def table(self) -> Table:
        """Each measure's mean by group, its test, and for two groups its effect size."""
        sizes = np.bincount(self.design.group)
        two_groups = len(sizes) == 2
        header = ["", "measure"]
        header += [f"{name} (n = {n})" for name, n in zip(self.design.names, sizes, strict=True)]
        if two_groups:
            first, second = self.design.names
            header += [f"{second} less {first} [95% CI]", "Hedges' g"]
        rows = []
        for test in self.tests:
            form = "{:.1%}" if test.measure == "usage" else "{:.2f}"
            row = [self.names[test.field], MEASURES[test.measure]]
            row += [_number(mean, form) for mean in test.means]
            if two_groups:
                effect = test.effects[0]
                row.append(_with_interval(effect.difference, form))
                row.append(_number(effect.hedges_g.value, "{:.2f}"))
            rows.append([*row, _number(test.p, "{:.4f}"), _number(test.corrected, "{:.4f}")])
        caption = (
            f"Means over independent units, of the time that was seen. {self.design.describe()} "
            f"The correction covers all {len(self.tests)} tests, by {PERMUTATIONS:,} permutations. "
            "The intervals are not corrected. A unit without a bout has no length of bouts, so "
            "those rows may rest on fewer than n, and a paired difference on fewer still."
        )
        return Table([*header, "p", "corrected p"], rows, caption)

    def effect_table(self) -> Table:
        """The effect sizes of every pair of groups."""
        rows = [
            [
                self.names[test.field],
                MEASURES[test.measure],
                f"{effect.second} less {effect.first}",
                _with_interval(
                    effect.difference, "{:.1%}" if test.measure == "usage" else "{:.2f}"
                ),
                _with_interval(effect.hedges_g, "{:.2f}"),
            ]
            for test in self.tests
            for effect in test.effects
        ]
        header = ["", "measure", "groups", "difference [95% CI]", "Hedges' g [95% CI]"]
        return Table(header, rows, "The intervals are not corrected for the number of tests.")


def _number(value: float, form: str) -> str:
    return "" if math.isnan(value) else form.format(value)


def _with_interval(estimate: Estimate, form: str) -> str:
    value = _number(estimate.value, form)
    if math.isnan(estimate.low):
        return value
    return f"{value} [{form.format(estimate.low)}, {form.format(estimate.high)}]"
