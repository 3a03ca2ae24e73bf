"""Bookkeeping, repeats, slips and scanners are named, and are no evidence."""

import warnings

import nibabel
import numpy as np
import pytest

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.evaluation._confounds import header_warnings, missingness_warnings
from unbraid.shared import InputError, InputWarning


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


def test_a_code_that_is_named_as_a_feature_is_kept_with_a_warning(cohort_table, tmp_path):
    table = cohort_table(100).assign(ward=np.arange(100) % 2 + 3)
    result = sepclr.train(table, tmp_path, features=("f0", "ward"), method="linear").evaluation
    assert "The feature ward is a code" in result.warnings[0]


def test_thyroid(material):
    columns = Columns(group="diagnosis", covariates=("age", "sex"))
    with pytest.warns(InputWarning, match=r"age is 655\d\d in row"):
        cohort = read_cohort(material / "data/cohorts/thyroid/thyroid.csv", columns)
    sex, age = cohort.attributes["sex"], cohort.attributes["age"]
    assert set(sex.values[sex.known]) == {"F", "M"}
    assert age.values[age.known].max() < 1000
    assert len(set(cohort.subjects)) == len(cohort)
    assert not any("22%" in warning for warning in missingness_warnings(cohort))


def test_copies_are_numbered_from_one(cohort_table):
    table = cohort_table(40).drop(columns=["id", "subject"]).iloc[[0, 1, 0, *range(2, 40)]]
    with pytest.warns(InputWarning, match="row 1 and row 3"):
        read_cohort(table, Columns())


@pytest.mark.parametrize(
    ("depth", "voxel", "field"), [(8, 1, None), (12, 1, "field of view"), (4, 2, "voxel size")]
)
def test_scans_whose_grid_follows_the_group(tmp_path, depth, voxel, field):
    random = np.random.default_rng(0)
    for group, slices, side in (("controls", 8, 1), ("patients", depth, voxel)):
        (tmp_path / group).mkdir()
        for number in range(10):
            image = nibabel.Nifti1Image(
                random.random((8, 8, slices), "f4"), np.diag([1, 1, side, 1])
            )
            image.to_filename(tmp_path / group / f"{number}.nii")
    said = list(header_warnings(read_cohort(tmp_path, Columns())))
    assert [field in warning for warning in said] == [True] * bool(field)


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
