"""Nothing is found where nothing was planted, and what else could explain a finding is named."""

import nibabel
import numpy as np
import pytest

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.evaluation._confounds import header_warnings
from unbraid.shared import InputWarning

QUICK = {"steps": 60, "precision": "fp32"}


@pytest.mark.parametrize("repeats", [1, 4])
def test_controls_against_controls_is_no_finding(cohort_table, tmp_path, repeats):
    table = cohort_table(400 // repeats, repeats=repeats)
    result = sepclr.train(table, tmp_path, **QUICK).evaluation
    assert result.verdict().startswith("No finding")
    assert "No finding" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "subtypes.csv").exists()


@pytest.mark.parametrize(
    "design", ["one scanner alters patients", "patients have a site of their own"]
)
def test_a_planted_site_effect_raises_the_warning(cohort_table, tmp_path, design):
    table = cohort_table(site=3)
    if "own" in design:
        table = table[(table["group"] == "patient") == (table["site"] == "Oslo")]
    warnings = sepclr.train(table, tmp_path, covariates="site", **QUICK).evaluation.warnings
    assert "site can be read from the salient space" in warnings[0]
    assert warnings[0] in (tmp_path / "report.html").read_text()
    assert any("alone tells targets from controls" in text for text in warnings) == (
        "own" in design
    )


def test_missing_values_that_follow_the_group_are_pointed_out(cohort_table, tmp_path):
    table = cohort_table(100)
    table.loc[::4, "f3"] = np.nan
    with pytest.warns(InputWarning, match="Missing values follow the group"):
        sepclr.train(table, tmp_path, steps=1)
    assert "Missing values follow the group" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
def test_gaps_among_the_controls_alone_give_no_finding(tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=(400, 20))
    labels = np.arange(400) % 2
    values[random.random(values.shape) < np.where(labels, 0.02, 0.25)[:, None]] = np.nan
    result = sepclr.train((values, labels), tmp_path, method="linear").evaluation
    assert not result.finding.significant


def test_a_code_that_is_named_as_a_feature_is_kept_with_a_warning(cohort_table, tmp_path):
    table = cohort_table(100).assign(ward=np.arange(100) % 2 + 3)
    result = sepclr.train(table, tmp_path, features=("f0", "ward"), method="linear").evaluation
    assert "The feature ward is a code" in result.warnings[0]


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
