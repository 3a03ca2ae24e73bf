"""What `train` makes of tables as labs keep them."""

import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data import features
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import read_table

BRIEF = {"steps": 2, "score": False}


FEATURES = [f"f{number}" for number in range(30)]


def test_folds_score_every_subject_once(cohort_table, tmp_path):
    table = cohort_table(60, subtype=6, repeats=2)
    result = sepclr.train(table, tmp_path, folds=3, method="gcpca").evaluation
    folds = pd.read_csv(tmp_path / "folds.csv", dtype={"id": str})
    assert sorted(folds["id"]) == table["id"].tolist()
    assert folds.groupby("subject")["fold"].nunique().max() == 1
    assert result.finding.significant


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


@pytest.mark.parametrize(
    ("name", "said", "finding"),
    [
        ("site", "site is a code that follows the group", False),
        ("dxcopy", "dx_code is a code that follows the group", False),
        ("visits", "Rows with one PTID", False),
        ("outlier", "is 99999 in row", True),
    ],
)
def test_a_misleading_cohort(inputs, tmp_path, name, said, finding):
    with pytest.warns(InputWarning, match=said):
        result = sepclr.train(inputs / f"cohorts/{name}.csv", tmp_path, steps=20).evaluation
    assert result.finding.significant == finding
    assert said in (tmp_path / "report.html").read_text()


def test_each_columns_fate_is_told(inputs, tmp_path):
    with pytest.warns(InputWarning):
        summary = " ".join(sepclr.check(inputs / "cohorts/nd.csv", tmp_path).summary)
    assert all(name in summary for name in ("f9", "crp", "il6", "tnf", "visit", "smoker"))
    assert "scan_date holds dates" in summary


def test_a_running_number_is_known_by_its_values_and_a_true_marker_is_kept(cohort_table):
    table, random = cohort_table(200), np.random.default_rng(0)
    patient = (table["group"] == "patient").to_numpy()
    table["q"] = 5000 + np.argsort(np.argsort(patient + random.random(200)))
    table["pulse"] = random.normal(70 + 60 * patient, 10).round().astype(int)
    with pytest.warns(InputWarning, match="q is a running number"):
        assert read_cohort(table, Columns()).features[-2:] == ["f29", "pulse"]


def test_numbered_visits_are_found_among_the_features(cohort_table):
    table = cohort_table(40, repeats=4).drop(columns=["id", "subject"])
    table["q"] = np.random.default_rng(0).choice(9000, 40, replace=False).repeat(4)
    with pytest.warns(InputWarning, match="Rows with one q"):
        cohort = read_cohort(table, Columns())
    assert len(set(cohort.subjects)) == 40
    assert "q" not in cohort.features


def test_thyroid(material):
    columns = Columns(group="diagnosis", covariates=("age", "sex"))
    with pytest.warns(InputWarning, match=r"age is 655\d\d in row"):
        cohort = read_cohort(material / "data/cohorts/thyroid/thyroid.csv", columns)
    sex, age = cohort.attributes["sex"], cohort.attributes["age"]
    assert set(sex.values[sex.known]) == {"F", "M"}
    assert age.values[age.known].max() < 1000
    assert len(set(cohort.subjects)) == len(cohort)


def test_copies_are_numbered_from_one(cohort_table):
    table = cohort_table(40).drop(columns=["id", "subject"]).iloc[[0, 1, 0, *range(2, 40)]]
    with pytest.warns(InputWarning, match="row 1 and row 3"):
        read_cohort(table, Columns())


def test_tables_and_scans_of_other_tools(inputs, tmp_path):
    tables, scans = inputs / "more/tables", inputs / "more/volumes"
    with pytest.warns(InputWarning, match="f1 is -999"):
        sepclr.check(tables / "missing_code.csv", tmp_path)
    with pytest.warns(InputWarning, match="8 file.* look like labels"):
        assert len(read_cohort(scans / "cohort_with_labels", Columns())) == 16
    assert read_cohort(scans / "brain_listed.csv", Columns(), labelled=False).kind == "volumes"
    refused = {"participants_group_na.tsv": "has no group", "features_in_rows.csv": "--transpose"}
    for name, cause in refused.items():
        with pytest.raises(InputError, match=cause), warnings.catch_warnings(action="ignore"):
            read_cohort(tables / name, Columns())


def test_paths_from_the_parent_of_the_tables_folder(photo_folder):
    (photo_folder / "train.csv").write_text("Path\nphotos/1.png\nphotos/2.png\n")
    assert len(read_cohort(photo_folder / "train.csv", Columns(), labelled=False).samples) == 2


@pytest.fixture
def plain(cohort_table):
    return cohort_table(300).drop(columns=["kind", "site"])


def test_a_measurement_is_no_site_for_having_one_in_its_name(plain):
    names = ["platelets", "parasitemia", "hospital_days", "AgeAtScan", "plate_id"]
    table = plain.rename(columns=dict(zip(FEATURES, names, strict=False))).assign(
        plate_id=["a", "b", "c"] * 100
    )
    assert set(read_cohort(table, Columns()).others) == {"AgeAtScan", "plate_id"}


@pytest.mark.parametrize("place", [0, 5])
def test_whole_numbers_that_never_repeat_are_ids_unless_they_measure(plain, place):
    random, patient = np.random.default_rng(0), np.arange(300) % 2
    table = plain.drop(columns=["id", "subject"])
    table.insert(place, "accession", random.choice(10**6, 300, False) + 700_000 * patient)
    table["volume"] = (1e9 + 1e7 * (table.f0 + random.normal(size=300))).astype(int)
    with pytest.warns(InputWarning, match="accession holds whole numbers"):
        assert read_cohort(table, Columns()).features == [*FEATURES, "volume"]


def test_donors_are_found_in_a_wide_sparse_matrix(inputs):
    with pytest.warns(InputWarning, match="donor_id"):
        cohort = read_cohort(inputs / "instruments/anndata/donors_wide.h5ad", Columns())
    assert len(set(cohort.subjects)) == 12


def test_values_at_a_detection_limit_are_numbers(material):
    folder = material / "data/more_cohorts/cancerseek"
    with pytest.warns(InputWarning):
        published = read_table(folder / "as_published_sample.csv").set_index("Sample ID #")
    clean = pd.read_csv(folder / "cancerseek.csv", index_col="id").loc[published.index].iloc[:, 4:]
    np.testing.assert_allclose(published.iloc[:, 3:-2].to_numpy(float), clean, rtol=1e-5)
