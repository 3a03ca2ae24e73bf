"""What `subtypes` writes."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.cli import main

BRIEF = {"steps": 2, "score": False}
FEATURES = [f"f{number}" for number in range(30)]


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


@pytest.fixture
def plain(cohort_table):
    return cohort_table(300).drop(columns=["kind", "site"])


@pytest.mark.parametrize("apart", [0, 2])
def test_only_true_subtypes_have_markers(plain, tmp_path, apart):
    plain[FEATURES] = np.random.default_rng(0).normal(size=(300, 30))
    plain.loc[1::2, FEATURES[20:]] += 2
    plain.loc[1::4, FEATURES[:5]] += apart
    model = sepclr.train(plain, tmp_path, method="linear", score=False)
    markers = sepclr.subtypes(model, plain, k=2).markers.query("corrected_p < 0.01")
    found = markers.groupby("against").feature.agg(set)
    assert found.get("other targets", set()) == set(FEATURES[:5] if apart else ())
    assert found["controls"] == set(FEATURES[20:] + (FEATURES[:5] if apart else []))


def test_an_h5ad_gets_its_subtypes_as_categories(cohort_table, tmp_path):
    table = cohort_table(80, subtype=6).set_index("id")
    obs = pd.DataFrame({"group": np.arange(80) % 2}, table.index.astype(object))
    cells = anndata.AnnData(
        table[FEATURES].to_numpy(), obs, pd.DataFrame(index=pd.Index(FEATURES, object))
    )
    cells.write_h5ad(data := tmp_path / "a.h5ad")
    model = sepclr.train(data, tmp_path / "run", method="linear", score=False)
    found = sepclr.subtypes(model, data, tmp_path / "b.h5ad", k=3)
    subtype = anndata.read_h5ad(tmp_path / "b.h5ad").obs["subtype"]
    assert subtype.cat.categories.tolist() == ["0", "1", "2"]
    assert subtype.dropna().astype(int).tolist() == found.patients["subtype"].tolist()


def test_rows_without_evidence_get_no_subtype_and_say_why(planted):
    table, model = planted
    new = table[table["group"] == "patient"][:20].drop(columns="group").reset_index(drop=True)
    new.loc[0, FEATURES] = np.nan
    new.loc[1, FEATURES] *= 1e4
    new.loc[2, FEATURES[20:26]] += [25, -25, 25, -25, 25, -25]  # a disease that the run never saw
    with warnings.catch_warnings(action="ignore"):
        found = sepclr.subtypes(model, new)
    rows = found.patients
    assert rows["subtype"].isna().tolist() == [True] * 3 + [False] * 17
    assert rows["confidence"][:3].isna().all()
    assert rows["severity"][:2].isna().all()
    assert "no values" in rows["reason"][0]
    assert "units" in rows["reason"][1]
    assert "unlike any group" in rows["reason"][2]
    assert all(reason in found.verdict for reason in rows["reason"][:3])


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
def test_the_subtypes_owe_nothing_to_the_split_the_seed_or_the_order_of_rows(material, tmp_path):
    table = pd.read_csv(material / "data/more_cohorts/mood/mood.csv")
    flags = {"group": "Expert Diagnose", "background": "Normal", "id": "Patient Number"}
    answers = []
    for seed in range(2):
        shuffled = table.sample(frac=1, random_state=seed)
        folder = tmp_path / f"{seed}"
        model = sepclr.train(shuffled, folder, seed=seed, split_seed=seed, **flags, **BRIEF)
        answers.append(sepclr.subtypes(model, table).patients)
    pd.testing.assert_frame_equal(*answers)
    diagnoses = table["Expert Diagnose"][table["Expert Diagnose"] != "Normal"]
    assert adjusted_rand_score(diagnoses, answers[0]["subtype"].fillna(-1)) > 0.55


def test_patients_who_look_like_controls_have_no_subtype(plain, tmp_path):
    plain.loc[1::4, FEATURES[:5]] += 5
    result = sepclr.train(plain, tmp_path, method="linear").evaluation
    rows = pd.read_csv(tmp_path / "subtypes.csv")
    assert rows["subtype"][::2].eq(0).all()
    assert set(rows["reason"][1::2]) == {"it looks like a control"}
    assert "One sure subtype" in result.verdict()
    assert "75 patients (50%) look like controls" in result.verdict()


@pytest.mark.usefixtures("real_plots")
def test_a_continuum_gets_its_axis_in_place_of_subtypes(plain, tmp_path):
    dose = np.random.default_rng(0).gamma(2, 3, 150)
    plain.loc[1::2, ["f3", "f4"]] += np.outer(dose, [1, -1])
    model = sepclr.train(plain, tmp_path / "run", method="linear")
    found = sepclr.subtypes(model, plain, tmp_path / "s.csv")
    assert found.k == 0
    assert np.corrcoef(found.patients["axis_0"], dose)[0, 1] > 0.95
    top = pd.read_csv(tmp_path / "s.axes.csv")[:2]
    assert dict(zip(top["feature"], np.sign(top["correlation"]), strict=True)) == {
        "f3": 1,
        "f4": -1,
    }
    assert "differ by degree, along one axis" in model.evaluation.verdict()
    assert "true k" not in (tmp_path / "run/report.html").read_text()


def test_a_run_lists_every_patient_even_if_only_some_were_scored(plain, tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.sepclr.evaluation._scoring._MOST_ROWS", 20)
    monkeypatch.setattr("unbraid.sepclr.subtyping._definition._MOST_ROWS", 80)
    plain.loc[1::4, FEATURES[:5]] += 6
    plain.loc[3::4, FEATURES[5:10]] += 6
    sepclr.train(plain, tmp_path, method="linear")
    rows = pd.read_csv(tmp_path / "subtypes.csv", dtype={"id": str})
    assert rows["id"].tolist() == plain["id"][1::2].tolist()
    assert adjusted_rand_score(rows["subtype"], np.arange(150) % 2) == 1


def test_a_second_cohort_replicates_the_subtypes_that_it_has(planted):
    table, model = planted
    assert sepclr.evaluate(model, table[:400]).replication == []
    second = table[400:].copy()
    assert [one.replicates for one in sepclr.evaluate(model, second).replication] == [True] * 3
    is_lost = (second["kind"][1::2] == "c").to_numpy()
    lost = sepclr.subtypes(model, second).patients["subtype"][is_lost]
    result = sepclr.evaluate(
        model, second[(second["kind"] != "c") | (second["group"] == "control")]
    )
    assert [one.subtype for one in result.replication if not one.replicates] == [lost.mode()[0]]
    assert "replicates 2 of 3 subtypes" in result.verdict()
