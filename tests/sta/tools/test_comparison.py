"""Comparing groups: designs, the permutation test, effect sizes and budgets."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from unbraid.shared import InputError, InputWarning
from unbraid.sta.annotations import BehaviourAnnotation
from unbraid.sta.tools.comparison import compare_annotations
from unbraid.sta.tools.comparison._budgets import budget_of
from unbraid.sta.tools.comparison._design import Observation, design_of
from unbraid.sta.tools.comparison._statistics import effect_size, permutation_test, smallest_p


def annotation(video, path, count=2, **more):
    path = np.asarray(path)
    on = np.eye(count)[path]
    return BehaviourAnnotation(video, np.arange(len(path)) * 1.0, on, on, 1.0, path=path, **more)


def design(kind, blocks=12):
    """Two groups, and the block of each observation."""
    observations = []
    for block in range(blocks):
        for member in range(1 if kind == "independent" else 2):
            subject = f"{block}" if kind == "paired" else f"{block}.{member}"
            group = "ab"[member if kind in {"paired", "mixed cages"} else block % 2]
            video = f"{block}.{member}" if kind == "paired" else f"{block}"
            observations.append(Observation(subject, group, places={("video", video)}))
    return design_of(observations), np.arange(blocks).repeat(len(observations) // blocks)


def compared(annotations, rows, tmp_path, columns=("video", "group"), **options):
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "groups.csv", index=False)
    return compare_annotations(annotations, tmp_path / "groups.csv", **options)


@pytest.mark.parametrize("kind", ["independent", "cage mates", "paired", "mixed cages"])
def test_null_comparisons_rarely_have_a_finding_and_a_planted_change_has(kind, monkeypatch):
    monkeypatch.setattr("unbraid.sta.tools.comparison._statistics.PERMUTATIONS", 499)
    plan, block = design(kind)
    random = np.random.default_rng(0)
    any_finding = []
    any_uncorrected = []
    for _ in range(500):
        values = 3 * random.normal(size=(12, 12))[block] + random.normal(size=(len(block), 12))
        p, corrected = permutation_test(plan.unit_means(values), plan)
        any_finding.append(corrected.min() <= 0.05)
        any_uncorrected.append(p.min() <= 0.05)
    assert np.mean(any_finding) <= 0.07
    assert np.mean(any_uncorrected) > 0.15

    # A repeated design sees a change that is small beside the differences between its blocks.
    values[plan.group[plan.unit_of] == 1, 5] += 3 if plan.repeated.all() else 12
    corrected = permutation_test(plan.unit_means(values), plan)[1]
    assert corrected.argmin() == 5
    assert corrected[5] <= 0.05


@pytest.mark.parametrize("kind", ["independent", "paired"])
def test_p_and_the_interval_are_scipys(kind):
    plan, _ = design(kind, 10)
    values = np.random.default_rng(0).normal(size=(len(plan.group), 3)) + 0.5 * plan.group[:, None]
    first, second = values[plan.group == 0], values[plan.group == 1]
    exact = stats.permutation_test(
        (first, second),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
        permutation_type="samples" if kind == "paired" else "independent",
    )
    assert permutation_test(values, plan)[0] == pytest.approx(exact.pvalue, abs=0.02)
    assert smallest_p(plan) == pytest.approx(2 / len(exact.null_distribution))

    difference, g = effect_size(values[:, 0], plan, 0, 1)
    if kind == "paired":
        test = stats.ttest_rel(second[:, 0], first[:, 0])
        assert g.value == pytest.approx(test.statistic / 10**0.5 * (1 - 3 / 35))
    else:
        test = stats.ttest_ind(second[:, 0], first[:, 0], equal_var=False)
        assert g.value == pytest.approx(test.statistic * (2 / 5) ** 0.5 * (1 - 3 / 31))
    assert (difference.low, difference.high) == pytest.approx(test.confidence_interval())


def test_animals_that_share_a_video_or_a_cage_are_one_unit(tmp_path):
    paths = [[0] * (10 + video) + [1] * 10 for video in range(6)]
    pairs = [annotation(f"v{v}", path, animal=a) for v, path in enumerate(paths) for a in (0, 1)]
    with pytest.warns(InputWarning, match="too small"):
        result = compared(pairs, [(f"v{v}", "ab"[v // 3]) for v in range(6)], tmp_path)
    assert (len(result.subjects), len(result.design.group)) == (12, 6)
    assert result.p[0] == pytest.approx(2 / 20, abs=0.01)
    assert not result.findings
    assert "No finding is possible" in result.verdict()

    rows = [(f"v{v}", "ab"[v // 4], v // 2) for v in range(6)]
    with pytest.warns(InputWarning, match="too small"):
        result = compared(pairs[::2], rows, tmp_path, ("video", "genotype", "cage"))
    assert len(result.design.group) == 3


def test_more_but_shorter_bouts_are_found_before_and_after_a_drug(tmp_path):
    annotations = []
    rows = []
    for subject in range(8):
        for drug, bout in (("before", 6 + subject), ("after", 3 + subject)):
            path = ([0] * bout + [1] * bout) * 5
            annotations.append(annotation(f"{subject}{drug}", path))
            rows.append((f"{subject}{drug}", drug, f"m{subject}"))
    result = compared(annotations, rows, tmp_path, ("video", "group", "subject"))
    found = {test.measure for test in result.tests if test.is_finding}
    assert found == {"bouts_per_minute", "median_bout_seconds"}
    assert "within each of 8 subjects" in result.design.describe()
    effect = result.tests[2].effects[0]
    assert (effect.first, effect.second, effect.difference.value) == ("after", "before", 3)


def test_a_budget_is_of_the_time_that_was_seen():
    whole = annotation("a", [0] * 4 + [1] * 6 + [0] * 2 + [1] * 3)
    reason = np.full(15, "", object)
    reason[6:9] = "not found"
    budget = budget_of([dataclasses.replace(whole, reason=reason)])
    assert (budget.seen_seconds, budget.unseen_seconds) == (12, 3)
    assert budget.usage.tolist() == [0.5, 0.5]
    assert budget.bout_rate.tolist() == [10, 10]  # the bout that was cut in two counts once
    assert budget.bout_seconds.tolist() == [3, 3]  # and has no length
    assert budget.transitions.tolist() == [[0, 2], [1, 0]]


@pytest.mark.filterwarnings("ignore:The groups are too small")
def test_the_course_over_time_and_an_animal_that_is_never_seen(tmp_path):
    annotations = [
        annotation("a", [0] * 90 + [1] * 90),
        annotation("b", [1] * 100),
        annotation("c", [1] * 100, reason=np.full(100, "not found", object)),
    ]
    rows = [("a", "x"), ("b", "y"), ("c", "y")]
    with pytest.warns(InputWarning, match="c is left out"):
        result = compared(annotations, rows, tmp_path, bin_minutes=1)
    np.testing.assert_equal(result.course[..., 1], [[0, 0.5, 1], [1, 1, np.nan]])
    assert np.isnan(result.tests[2].p)  # only one group has a bout of field 0 to measure
    with pytest.raises(InputError, match="--bin-minutes"):
        compared(annotations[:2], rows, tmp_path, bin_minutes=1e-6)
