"""Planted answers are found, and nothing is found where nothing was planted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.clusters import ControlCentroid, weigh
from unbraid.sepclr.experiments import _demo, demo
from unbraid.sepclr.linear import contrastive_axes

QUICK = {"steps": 60, "precision": "fp32"}


def test_a_planted_subtype_is_recovered(cohort_table, tmp_path):
    table = cohort_table(subtype=5)
    model = sepclr.train(
        table, tmp_path, probe="kind", covariates="site", preset="table", **QUICK | {"steps": 400}
    )
    result = model.evaluation
    assert result.scores["model"]["kind_from_salient"] > 0.95
    assert result.scores["model"]["kind_from_common"] < 0.55
    assert "fall into 3 subtypes" in result.verdict()
    assert result.warnings == []
    found = pd.read_csv(tmp_path / "subtypes.csv", dtype=str).merge(table, on="id")
    assert adjusted_rand_score(found["kind"], found["subtype"]) > 0.9
    drivers = (
        (tmp_path / "report.html").read_text().split("ratio of spreads")[1].split("<tr><td>")[1:6]
    )
    assert {row.partition("<")[0] for row in drivers} <= {f"f{i}" for i in range(9)}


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


def test_supervised_attributes_each_get_their_coordinate(cohort_table, tmp_path):
    table = cohort_table(1200, subtype=6)
    table["dose"] = np.random.default_rng(1).uniform(10, 50, 1200)
    table[["f20", "f21", "f22"]] += (table["dose"] * (table["group"] == "patient")).to_numpy()[
        :, None
    ]
    model = sepclr.train(table, tmp_path, attributes=("kind", "dose"), **QUICK | {"steps": 400})
    assert model.evaluation.scores["model"]["mig"] > 0.5
    patients = table[table["group"] == "patient"]
    assert abs(np.corrcoef(model.embed(patients)["salient_1"], patients["dose"])[0, 1]) > 0.9


def test_a_mark_on_images_moves_into_the_salient_space(tmp_path):
    """Everyone has stripes in one of three directions, and patients a patch of one of 3 colours."""
    random, labels, names = np.random.default_rng(0), np.arange(1200) % 2, np.array([*"abc"])
    (tissue, mark), (y, x) = random.integers(3, size=(2, 1200)), np.mgrid[:12, :12]
    waves = np.sin(1.6 * np.stack([x, y, x + y])[tissue] + random.uniform(0, 6.3, (1200, 1, 1)))
    images = 0.4 + 0.25 * waves[..., None] + random.normal(0, 0.03, (1200, 12, 12, 3))
    images[:, 4:8, 4:8] += 0.35 * (np.eye(3)[mark] * labels[:, None])[:, None, None]
    cohort = {"images": (255 * images.clip(0, 1)).astype(np.uint8), "labels": labels}
    cohort |= {"tissue": names[tissue], "mark": np.where(labels, names[mark], "")}
    small = {"image_size": 12, "widths": (16, 32, 32), "strides": (1, 2, 2), "batch_size": 128}
    config = _demo._CONFIG.replace(jitter=0, grey=0, steps=200, precision="fp32", **small)
    scores = sepclr.train(cohort, tmp_path, preset=config).evaluation.scores
    assert scores["model"]["mark_from_salient"] > 0.95 > scores["untrained"]["mark_from_salient"]
    assert scores["model"]["mark_from_common"] < 0.48 < scores["untrained"]["mark_from_common"]
    assert scores["model"]["delta"] < min(scores[r]["delta"] for r in ("untrained", "pca", "cpca"))


@pytest.mark.slow
def test_the_demo_moves_its_mark_into_the_salient_space(tmp_path):
    scores = demo(tmp_path).scores
    assert scores["model"]["mark_from_salient"] >= 0.9
    assert scores["model"]["mark_from_common"] < 0.4  # chance is 0.25
    assert scores["model"]["tissue_from_common"] > 0.7
    assert (
        scores["model"]["delta"]
        < min(scores[row]["delta"] for row in ("untrained", "pca", "cpca")) - 50
    )


def test_missing_values_that_follow_the_group_are_pointed_out(cohort_table, tmp_path):
    table = cohort_table(100)
    table.loc[::4, "f3"] = np.nan
    (warning,) = sepclr.train(table, tmp_path, steps=1).evaluation.warnings
    assert "Missing values follow the group" in warning


@pytest.mark.parametrize("shape", ["normal", "uniform", "lognormal"])
def test_a_continuum_is_no_subtype(shape):
    random = np.random.default_rng(0)
    codes = np.c_[10 * getattr(random, shape)(size=400), 0.3 * random.normal(size=(400, 2))]
    centroid = ControlCentroid.of(0.3 * random.normal(size=(400, 3)))
    assert not any(evidence.believable for evidence in weigh(codes, centroid, 0))


def test_contrastive_pca_finds_the_direction_that_only_targets_vary_along():
    random = np.random.default_rng(0)
    background, target = random.normal(size=(2, 5000, 3)) * [[[5, 1, 1]], [[5, 1, 3]]]
    assert abs(contrastive_axes(target, background, 0, 1)[0, 0]) > 0.99
    assert abs(contrastive_axes(target, background, 1, 1)[2, 0]) > 0.99
