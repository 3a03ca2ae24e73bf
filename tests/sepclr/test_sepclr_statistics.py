"""What is said of subtypes holds up: their markers, their number, and what else explains them."""

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from unbraid import sepclr
from unbraid.sepclr.clusters import ControlCentroid, Partition, weigh
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.results import best_evidence
from unbraid.sepclr.small_fits import many_kmeans, nearest_centres
from unbraid.shared import InputWarning
from unbraid.shared.data import read_table
from unbraid.shared.metrics import adjusted_rand

FEATURES = [f"f{number}" for number in range(30)]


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


def test_confidence_is_how_often_a_refit_agrees():
    random, subjects = np.random.default_rng(0), np.arange(200)
    cloud = random.normal(size=(200, 6))
    for points, low, high in ((cloud, 0.5, 0.85), (cloud + 6 * (subjects % 2)[:, None], 0.99, 1)):
        partition = Partition.fit(points, 2).refitted(points, subjects, 0)
        assert low < partition.confidence(points).mean() <= high


@pytest.mark.parametrize("count", [2, 13])
def test_far_apart_clouds_are_counted(count):
    random = np.random.default_rng(count)
    centres = 20 * np.eye(8)[:2] + 30 if count == 2 else 6 * random.normal(size=(count, 8))
    codes = centres.repeat(20, 0) + random.normal(size=(20 * count, 8))
    best = best_evidence(weigh(codes, ControlCentroid.of(random.normal(size=(99, 8))), 0))
    assert (best.k, best.believable) == (count, True)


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


def test_a_measurement_is_no_site_for_having_one_in_its_name(plain):
    names = ["platelets", "parasitemia", "hospital_days", "AgeAtScan", "plate_id"]
    table = plain.rename(columns=dict(zip(FEATURES, names, strict=False))).assign(
        plate_id=["a", "b", "c"] * 100
    )
    assert set(read_cohort(table, Columns()).others) == {"AgeAtScan", "plate_id"}


def test_age_that_explains_a_finding_is_named_with_its_cure(plain, tmp_path):
    plain["age"] = np.random.default_rng(1).normal(50, 10, 300) + 20 * (np.arange(300) % 2)
    plain[FEATURES[:6]] += plain[["age"]].to_numpy() / 2
    model = sepclr.train(plain, tmp_path, method="linear")
    for verdict in (model.evaluation.verdict(), sepclr.subtypes(model, plain).verdict):
        assert "age explains it" in verdict
        assert "--adjust age" in verdict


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


def test_values_at_a_detection_limit_are_numbers(material):
    folder = material / "data/more_cohorts/cancerseek"
    with pytest.warns(InputWarning):
        published = read_table(folder / "as_published_sample.csv").set_index("Sample ID #")
    clean = pd.read_csv(folder / "cancerseek.csv", index_col="id").loc[published.index].iloc[:, 4:]
    np.testing.assert_allclose(published.iloc[:, 3:-2].to_numpy(float), clean, rtol=1e-5)


@pytest.mark.parametrize("count", [2, 5, 9])
def test_many_small_fits_are_those_of_scikit_learn(count):
    random = np.random.default_rng(count)
    sets = 5 + random.normal(size=(6, 120, 4)) + 2 * random.integers(2, size=(6, 120, 4))
    centres, left = many_kmeans(sets, count, 3, seed=7)
    fits = [KMeans(count, n_init=3, random_state=7).fit(points) for points in sets]
    np.testing.assert_allclose(left, [fit.inertia_ for fit in fits])
    labels = nearest_centres(sets, centres)
    assert {adjusted_rand_score(a, b.labels_) for a, b in zip(labels, fits, strict=True)} == {1}
    table = contingency_matrix(*labels[:2])
    assert adjusted_rand(table) == pytest.approx(adjusted_rand_score(*labels[:2]))
