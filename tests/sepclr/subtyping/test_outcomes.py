"""Subtypes are compared on columns that were not features."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from unbraid import sepclr
from unbraid.sepclr.cli import main
from unbraid.shared import InputError

OUTCOMES = ("response", "weight", "months:died")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Two subtypes. The first responds more often and dies sooner; weight has no part in it."""
    random = np.random.default_rng(0)
    kind = np.repeat([-1, 0, 1], [100, 70, 50])
    table = pd.DataFrame(random.normal(size=(220, 6)) + 8 * (kind[:, None] == np.arange(6)))
    lifetime = random.exponential(np.where(kind == 0, 10, 40))
    table = table.add_prefix("f").assign(
        group=np.where(kind < 0, "control", "patient"),
        response=np.where(random.random(220) < np.where(kind == 0, 0.8, 0.2), "good", "poor"),
        weight=random.normal(70, 9, 220),
        months=lifetime.clip(max=30),
        died=np.where(lifetime < 30, "yes", "no"),
    )
    model = sepclr.train(table, tmp_path_factory.mktemp("run"), method="linear", outcome=OUTCOMES)
    return table, model, table[kind == 0], table[kind == 1]


def test_each_kind_of_outcome_gets_its_test(trial):
    _, model, first, second = trial
    tests = model.evaluation.subtypes.outcomes
    counts = [(side["response"] == "good").value_counts().sort_index() for side in (first, second)]
    times = (stats.CensoredData.right_censored(s.months, s.died == "no") for s in (first, second))
    expected = [
        stats.fisher_exact(counts).pvalue,
        stats.mannwhitneyu(first["weight"], second["weight"]).pvalue,
        stats.logrank(*times).pvalue,
    ]
    own = tests[tests["subtype"] == 0]
    np.testing.assert_allclose(own["p_value"], expected)
    np.testing.assert_allclose(own["corrected_p"], stats.false_discovery_control(expected))
    assert (own["corrected_p"] < 0.05).tolist() == [True, False, True]
    assert model.inputs.preprocessing.features == [f"f{number}" for number in range(6)]
    assert "Kaplan-Meier" in (model.run.path / "report.html").read_text()


def test_the_curves_are_written_beside_the_subtypes(trial, tmp_path):
    table, model, first, _ = trial
    table.to_csv(tmp_path / "t.csv", index=False)
    words = ["subtypes", model.run.path, tmp_path / "t.csv", "--out", tmp_path / "s.csv"]
    assert main([*map(str, words), "--outcome", "months:died"]) == 0
    curve = pd.read_csv(tmp_path / "s.survival.csv").query("subtype == 0 and time < 30")
    # Nobody is censored before the end, so the curve is the share that is still alive.
    alive = [(first["months"] > time + 1e-6).mean() for time in curve["time"]]
    np.testing.assert_allclose(curve["survival"], alive, atol=1e-6)
    assert set(pd.read_csv(tmp_path / "s.outcomes.csv")["outcome"]) == {"months:died"}
    assert "<svg" in (tmp_path / "s.survival.svg").read_text()


def test_a_subject_counts_once_however_many_rows_it_has(trial):
    table, model, _, _ = trial
    once = table.assign(subject=table.index.astype(str))
    tests = [sepclr.subtypes(model, rows).outcomes for rows in (once, pd.concat([once] * 3))]
    pd.testing.assert_frame_equal(*tests)


def test_outcomes_that_cannot_be_tested_are_refused(trial):
    table, model, _, _ = trial
    assert sepclr.subtypes(model, table.filter(regex=r"f\d")).outcomes.empty
    with pytest.raises(InputError, match="no column relapse"):
        sepclr.subtypes(model, table, outcome="relapse")
    with pytest.raises(InputError, match="f0 cannot be in --features too"):
        sepclr.subtypes(model, table, outcome="f0")
    with pytest.raises(InputError, match="may or may not be an event"):
        sepclr.subtypes(model, table.assign(died=1 + np.arange(220) % 2))
