"""Subtypes, markers and folds, on tables as labs keep them."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.cli import main
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data import features
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.linear import generalised_axes
from unbraid.shared import InputError, InputWarning

BRIEF = {"steps": 2, "score": False}


@pytest.fixture(scope="module")
def planted(cohort_table, tmp_path_factory):
    table = cohort_table(600, subtype=5)
    model = sepclr.train(table[:400], tmp_path_factory.mktemp("run"), probe="kind", steps=60)
    return table, model


def test_new_patients_get_the_subtypes_of_the_run(planted, tmp_path):
    table, model = planted
    patients = table[table["group"] == "patient"].drop(columns="group")
    patients[200:].to_csv(tmp_path / "new.csv", index=False)
    assert (
        main(
            [
                "subtypes",
                str(model.run.path),
                str(tmp_path / "new.csv"),
                "--out",
                str(tmp_path / "s.csv"),
            ]
        )
        == 0
    )
    new, own = (
        pd.read_csv(tmp_path / "s.csv", dtype={"id": str}),
        sepclr.subtypes(model, table[:400]),
    )
    assert list(new) == ["id", "subtype", "confidence", "severity", "clipped", "filled"]
    assert own.k == 3
    both = pd.concat([own.patients, new]).merge(patients, on="id")
    assert adjusted_rand_score(both["kind"], both["subtype"].astype(int)) > 0.95
    assert both["severity"].median() > 2
    assert (
        own.patients["subtype"].tolist()
        == pd.read_csv(model.run.path / "subtypes.csv")["subtype"].tolist()
    )
    assert (tmp_path / "s.markers.csv").exists()
    assert sepclr.subtypes(model, patients, k=5).patients["subtype"].nunique() == 5


def test_markers_are_the_planted_features_in_the_users_units(planted):
    table, model = planted
    found = sepclr.subtypes(model, table)
    rows = table.merge(found.patients, on="id", how="left")
    for label, markers in found.markers.query("against == 'controls'").groupby("subtype"):
        own, top = rows[rows["subtype"] == label], markers.iloc[0]
        first = 3 * "abc".index(own["kind"].mode()[0])
        assert set(markers["feature"][:3]) == {f"f{first + i}" for i in range(3)}
        values, controls = own[top["feature"]], rows[rows["group"] == "control"][top["feature"]]
        test = stats.mannwhitneyu(values, controls)
        assert top["direction"] == "higher"
        assert top["median"] == pytest.approx(values.median())
        assert top["effect_size"] == pytest.approx(
            2 * test.statistic / len(own) / len(controls) - 1
        )
        assert np.log(top["p_value"]) == pytest.approx(np.log(max(test.pvalue, top["subtype_p"])))
        assert top["p_value"] <= top["corrected_p"] < 1e-6


def test_a_shift_is_a_finding_without_subtypes(cohort_table, tmp_path):
    table = cohort_table(300)
    table.loc[1::2, ["f0", "f1"]] += 6
    model = sepclr.train(table, tmp_path, method="linear")
    found = sepclr.subtypes(model, table)
    assert model.evaluation.finding.significant
    assert found.k == 0
    assert found.patients["subtype"].isna().all()


def test_folds_score_every_subject_once(cohort_table, tmp_path):
    table = cohort_table(60, subtype=6, repeats=2)
    result = sepclr.train(table, tmp_path, folds=3, method="gcpca").evaluation
    folds = pd.read_csv(tmp_path / "folds.csv", dtype={"id": str})
    assert sorted(folds["id"]) == table["id"].tolist()
    assert folds.groupby("subject")["fold"].nunique().max() == 1
    assert result.finding.significant


@pytest.mark.parametrize("method", ["pca", "cpca", "gcpca", "linear"])
def test_a_rival_is_a_run_that_scores_as_its_row(cohort_table, tmp_path, method):
    table = cohort_table(80, subtype=3)
    sepclr.train(table, tmp_path, method=method, score=False)
    scores = sepclr.evaluate(tmp_path, table).scores
    assert scores["model"]["group_auc"] == pytest.approx(scores[method]["group_auc"])
    assert sepclr.load(tmp_path).embed(table).shape == (80, 25)


def test_generalised_contrastive_pca_goes_by_the_ratio_of_variances():
    random = np.random.default_rng(0)
    background, target = random.normal(size=(2, 5000, 3)) * [[[10, 1, 0.1]], [[12, 1, 0.3]]]
    assert abs(generalised_axes(target, background, 1)[2, 0]) > 0.99


def test_adjusting_removes_a_covariate_that_follows_the_group(cohort_table, tmp_path):
    table = cohort_table(300)
    table["age"] = np.random.default_rng(1).normal(50, 10, 300) + 15 * (table["group"] == "patient")
    table[["f0", "f1", "f2"]] += table[["age"]].to_numpy()
    plain = sepclr.train(table, tmp_path / "a", method="linear", covariates="age")
    adjusted = sepclr.train(table, tmp_path / "b", method="linear", adjust=("age", "site"))
    assert plain.evaluation.finding.significant
    assert not adjusted.evaluation.finding.significant
    with pytest.raises(InputError, match=r"--adjust.*no column age"):
        adjusted.embed(table.drop(columns="age"))


def test_patterns_categories_targets_and_codes(cohort_table, tmp_path):
    table = cohort_table(90).assign(smoker=["yes", "no", "no"] * 30)
    table.loc[1::6, "group"], table.loc[2, "f10"] = "other", -9999
    flags = {"features": ("f1?", "smoker", "kind"), "exclude": "f19", "target": "patient"}
    model = sepclr.train(table, tmp_path, missing="-9999", **flags, **BRIEF)
    cohort = model.read(table)
    assert cohort.features == [
        *(f"f{i}" for i in range(10, 19)),
        "smoker=yes",
        "kind=a",
        "kind=b",
        "kind=c",
    ]
    assert (len(cohort), np.isnan(cohort.samples).sum()) == (75, 1)
    codes = model.embed(table)
    assert codes[:1].equals(sepclr.load(tmp_path).embed(table[:1].assign(smoker="TRUE")))


def test_every_form_of_a_table_gives_the_same_codes(cohort_table, tmp_path):
    table = cohort_table(40).drop(columns=["subject", "kind", "site"])
    codes = sepclr.train(table, tmp_path / "run", **BRIEF).embed(table)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv.gz", index=False)
    table.drop(columns="group").set_index("id").T.to_csv(tmp_path / "rows.tsv", sep="\t")
    table[["id", "group"]][::-1].assign(age=range(40)).to_csv(tmp_path / "who.csv", index=False)
    joined = {"transpose": True, "phenotypes": tmp_path / "who.csv"}
    for name, flags in (("a.parquet", {}), ("a.csv.gz", {}), ("rows.tsv", joined)):
        sepclr.train(tmp_path / name, run := tmp_path / f"run-{name}", **flags, **BRIEF)
        sepclr.load(run).embed(tmp_path / name, tmp_path / "codes.parquet")
        pd.testing.assert_frame_equal(
            pd.read_parquet(tmp_path / "codes.parquet"), codes, check_dtype=False
        )


def test_anndata_stays_sparse_and_gets_its_results_back(material, tmp_path, monkeypatch):
    folder, flags = material / "data/cohorts/kang", {"group": "pool", "background": "reference"}
    text = sepclr.train(
        folder / "kang_counts.csv.gz", tmp_path / "a", method="linear", score=False, **flags
    )
    monkeypatch.setattr(features, "_SMALL", 0)
    model = sepclr.train(
        folder / "kang.h5ad", tmp_path / "b", method="linear", score=False, **flags
    )
    assert sparse.issparse(model.read(folder / "kang.h5ad").samples)
    assert "read as counts" in (tmp_path / "b/report.html").read_text()
    codes = model.embed(folder / "kang.h5ad", tmp_path / "codes.h5ad")
    twin = text.embed(folder / "kang_counts.csv.gz")
    assert np.allclose(abs(codes["salient_0"]), abs(twin["salient_0"]), atol=0.05)
    sepclr.subtypes(model, tmp_path / "codes.h5ad", tmp_path / "all.h5ad", k=2)
    with h5py.File(tmp_path / "all.h5ad") as file:
        assert np.array_equal(file["obsm/X_salient"][:, 0], codes["salient_0"])
    cohort = read_cohort(tmp_path / "all.h5ad", Columns(**flags, probe=("subtype", "condition")))
    found, true = (cohort.attributes[n].values[cohort.is_target] for n in ("subtype", "condition"))
    assert adjusted_rand_score(found, true) > 0.8
    with pytest.raises(InputError, match=r"has no spliced\. It has X"):
        model.embed(folder / "kang.h5ad", layer="spliced")


def test_skewed_columns_are_logged_unless_told(cohort_table, tmp_path):
    table = cohort_table(100).assign(crp=np.random.default_rng(0).lognormal(size=100))
    for transform, said in (("auto", "logged where skewed (crp)"), ("none", "not logged")):
        assert said in " ".join(sepclr.check(table, tmp_path, transform=transform).summary)


def test_embed_notices_other_units_and_lost_ids(inputs, tmp_path):
    model = sepclr.train(inputs / "cohorts/base.csv", tmp_path, **BRIEF)
    with pytest.warns(InputWarning) as caught:
        model.embed(inputs / "cohorts/e_div18.csv")
    assert any("f0 is about" in str(warning.message) for warning in caught)
    with pytest.warns(InputWarning, match="has no column id"):
        model.embed(inputs / "cohorts/e_idrenamed.csv")


def test_embed_notices_grey_against_colour(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)
    model = sepclr.train(
        (images, np.arange(16) % 2), tmp_path, method="pca", image_size=8, score=False
    )
    with pytest.warns(InputWarning, match="in colour, and these are grey"):
        model.embed(images[..., :1])
