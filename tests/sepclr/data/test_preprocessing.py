"""A row that gives no evidence has a reason, and volumes with a unit keep their intensity."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared.data import ResizeVolume

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")


def reasons(trained, data, **settings):
    columns = Columns(features=trained.cohort.schema.columns, **settings)
    cohort = read_cohort(data, columns, labelled=False, schema=trained.cohort.schema)
    return trained.preprocessing.unusable(cohort).tolist()


@pytest.mark.parametrize("mean", [0, 10])
def test_empty_rows_and_rows_in_other_units(prepare, labelled, mean):
    values = np.random.default_rng(0).normal(mean, 1, (200, 10))
    trained = prepare(labelled(values))
    values[0] = np.nan
    values[1, 3:] = np.nan
    values[2] = 0
    values[3] *= 1000
    values[4] /= 1000
    values[5, :3] += 50  # a severe case
    values[6, :3] = np.nan
    found = reasons(trained, labelled(values))
    wanted = ["no values", "missing", "are 0", "other units", "other units"]
    assert all(words in reason for words, reason in zip(wanted, found, strict=False))
    assert not any(found[5:])


def test_one_column_in_other_units_spoils_every_row(prepare, labelled):
    table = labelled(np.random.default_rng(0).normal(90, 10, (60, 5)))
    found = reasons(prepare(table), table.assign(g2=table["g2"] / 18))
    assert all(reason.startswith("g2 is about") for reason in found)


def test_rows_that_are_no_counts(prepare, labelled):
    random = np.random.default_rng(0)
    values = random.poisson(np.exp(random.normal(4, 1.5, 80)), (40, 80)).astype(float)
    trained = prepare(labelled(values))
    values[0] = 0
    values[1] = np.log1p(values[1])
    values[2] *= 1e6 / values[2].sum()
    found = reasons(trained, labelled(values))
    assert "no counts" in found[0]
    assert "look logged" in found[1]
    assert not any(found[2:])


def test_a_site_without_controls_cannot_be_adjusted_for(prepare, cohort_table):
    table = cohort_table(60)
    trained = prepare(table, adjust="site")
    table.loc[0, "site"] = "Lima"
    found = reasons(trained, table, adjust="site")
    assert "its site" in found[0]
    assert not any(found[1:])


def fitted(samples, **settings):
    cohort = read_cohort((samples, np.arange(len(samples)) % 2), Columns(**settings))
    return cohort, Preprocessing.fit(cohort, np.ones(len(cohort), bool), "auto")


def test_a_blank_image_gives_no_evidence():
    images = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)
    images[0] = (255, 0, 0)
    cohort, preprocessing = fitted(images)
    assert preprocessing.unusable(cohort).tolist() == ["the image is blank"] + [""] * 7


def test_ct_keeps_its_density_whatever_one_scan_holds_and_mri_loses_its_gain():
    volumes = np.full((8, 1, 8, 8, 8), -1000.0)
    volumes[..., 2:6] = np.random.default_rng(0).normal(40, 2, (8, 1, 8, 8, 4))
    volumes[1::2, ..., 2:6] += 100
    volumes[7, 0, 0, :, 2] = 30_000  # metal

    def tissue(volumes, **settings):
        cohort, preprocessing = fitted(volumes, **settings)
        view = ResizeVolume(8, preprocessing.window)
        return [float(view(cohort.samples.pixels(row))[..., 2:6].median()) for row in (0, 1)]

    assert np.diff(tissue(volumes)) == pytest.approx(100 / 1100, abs=0.01)
    assert np.diff(tissue(volumes, intensity="relative")) == pytest.approx(0, abs=0.01)
    assert np.diff(tissue(volumes + 1000)) == pytest.approx(0, abs=0.01)
    assert np.diff(tissue(volumes + 1000, intensity="absolute")) == pytest.approx(0.09, abs=0.01)
    shifted = read_cohort({"volumes": volumes + 1024}, Columns(), labelled=False)
    assert "other units" in fitted(volumes)[1].unusable(shifted)[0]


@pytest.mark.parametrize("mark", [np.nan, 99])
def test_gaps_that_follow_the_group_are_named_and_evened_out(prepare, labelled, mark):
    random = np.random.default_rng(0)
    answers = random.integers(1, 6, (600, 10)).astype(float)
    chance = np.where(np.arange(600) % 2, 0.02, 0.3)[:, None]
    found = prepare(labelled(np.where(random.random(answers.shape) < chance, mark, answers)))
    even = found._replace(cohort=found.preprocessing.with_equal_gaps(found.cohort))
    assert "Missing values follow the group" in found.said
    assert roc_auc_score(found.cohort.is_target, found.distances) > 0.7
    assert roc_auc_score(found.cohort.is_target, even.distances) == pytest.approx(0.5, abs=0.06)

    clean = prepare(labelled(np.where(random.random(answers.shape) < 0.1, mark, answers)))
    assert clean.preprocessing.with_equal_gaps(clean.cohort) is clean.cohort


def test_shallow_libraries_are_no_further_from_the_controls(prepare, labelled):
    random = np.random.default_rng(0)
    means = np.exp(random.normal(2.5, 1.3, 80)) * random.gamma(20, 1 / 20, (600, 80))
    depths = np.where(np.arange(600) % 2, 0.3, 1) * random.uniform(0.8, 1.2, 600)
    found = prepare(labelled(random.poisson(means * depths[:, None])))
    even = found._replace(cohort=found.preprocessing.with_equal_gaps(found.cohort))
    new = ~found.training
    is_target = found.cohort.is_target[new]
    assert "Sequencing depth follows the group" in found.said
    assert roc_auc_score(is_target, found.distances[new]) > 0.9
    assert roc_auc_score(is_target, even.distances[new]) == pytest.approx(0.5, abs=0.08)


def test_a_slight_difference_in_gaps_is_no_cause_for_a_warning(prepare, material):
    path = material / "data/cohorts/thyroid/thyroid.csv"
    found = prepare(path, group="diagnosis", covariates=("age", "sex"))
    assert not any("22%" in doubt for doubt in found.preprocessing.doubts(found.cohort))


@pytest.mark.parametrize("poorer", ["controls with gaps", "shallow patients"])
def test_a_whole_run_finds_nothing_in_poorer_data_alone(labelled, tmp_path, poorer):
    random = np.random.default_rng(0)
    is_patient = np.arange(300)[:, None] % 2 == 1
    if poorer == "controls with gaps":
        answers = random.integers(1, 6, (300, 10))
        values = np.where(random.random((300, 10)) < np.where(is_patient, 0.02, 0.3), 99, answers)
    else:
        means = np.exp(random.normal(2.5, 1.3, 80)) * random.gamma(20, 1 / 20, (300, 80))
        values = random.poisson(means * np.where(is_patient, 0.3, 1))
    assert not sepclr.train(labelled(values), tmp_path, steps=5).evaluation.finding.significant
