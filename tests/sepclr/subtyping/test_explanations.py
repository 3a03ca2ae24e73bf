"""Sites, ages and other columns that explain subtypes away."""

import numpy as np
import pytest

from unbraid import sepclr

FEATURES = [f"f{number}" for number in range(30)]


@pytest.fixture
def plain(cohort_table):
    return cohort_table(300).drop(columns=["kind", "site"])


def test_sites_are_not_written_as_subtypes(plain, tmp_path):
    plain["Site"] = np.tile(["Leeds", "Oslo", "Leeds", "Turin"], 75)
    plain.loc[1::4, FEATURES[:5]] += 5
    plain.loc[3::4, FEATURES[5:10]] += 5
    model = sepclr.train(plain, tmp_path, method="linear")
    assert not (tmp_path / "subtypes.csv").exists()
    unnamed = sepclr.subtypes(tmp_path, plain[1::2].drop(columns=["Site", "group"]))
    assert unnamed.patients["subtype"].isna().all()
    for verdict in (model.evaluation.verdict(), unnamed.verdict):
        assert "explained by Site" in verdict
        assert "No flag can remove that" in verdict
    assert set(sepclr.subtypes(model, plain, k=2).patients["explained_by"]) == {"Site"}


def test_a_column_that_may_be_a_diagnosis_is_named_and_hides_nothing(cohort_table, tmp_path):
    result = sepclr.train(cohort_table(300, subtype=6), tmp_path, method="linear").evaluation
    assert "3 subtypes" in result.verdict()
    assert "follow kind" in result.verdict()
    assert "site," not in result.verdict()
    assert "How the subtypes split" in (tmp_path / "report.html").read_text()


def test_age_that_explains_a_finding_is_named_with_its_cure(plain, tmp_path):
    plain["age"] = np.random.default_rng(1).normal(50, 10, 300) + 20 * (np.arange(300) % 2)
    plain[FEATURES[:6]] += plain[["age"]].to_numpy() / 2
    model = sepclr.train(plain, tmp_path, method="linear")
    for verdict in (model.evaluation.verdict(), sepclr.subtypes(model, plain).verdict):
        assert "age explains it" in verdict
        assert "--adjust age" in verdict
