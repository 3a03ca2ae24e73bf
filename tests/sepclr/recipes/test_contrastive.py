"""The paper's model learns, with every encoder."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from sklearn.metrics import adjusted_rand_score
from torch import nn
from torchvision.models import resnet18

from unbraid import sepclr
from unbraid.sepclr.experiments import _demo
from unbraid.sepclr.experiments._demo import planted_cohort
from unbraid.shared import InputError

QUICK = {"steps": 60, "precision": "fp32"}


@pytest.mark.parametrize(
    "encoder",
    ["conv", "frozen", pytest.param("pretrained", marks=pytest.mark.slow), "own", "volumes"],
)
def test_each_encoder_trains_and_comes_back_from_its_folder(tmp_path, tiny_dinov2, encoder):
    data, own = planted_cohort(24, 0), nn.Sequential(nn.Conv2d(3, 4, 5, 4), nn.ReLU())
    options = {"conv": {}, "volumes": {"image_size": 8}, "own": {"encoder": own}}.get(encoder)
    if encoder == "frozen":
        options = {"encoder": "frozen", "backbone": tiny_dinov2, "backbone_size": 56}
    if encoder == "pretrained":
        weights = resnet18().state_dict()
        save_file(weights, tmp_path / "model.safetensors")
        options = {"pretrained": str(tmp_path), "learning_rate": 1e-6}
    if encoder == "volumes":
        for i, image in enumerate(data["images"]):
            (folder := tmp_path / "scans" / ["control", "patient"][i % 2]).mkdir(
                parents=True, exist_ok=True
            )
            nibabel.save(nibabel.Nifti1Image(image, np.eye(4)), folder / f"{i}.nii.gz")
        data = tmp_path / "scans"
    model = sepclr.train(data, tmp_path / "run", steps=2, **options)
    assert "Nearest neighbours" in (tmp_path / "run/report.html").read_text()
    assert not set(model.model.common.parameters()) & set(model.model.salient.parameters())
    if encoder == "pretrained":
        torch.testing.assert_close(
            model.model.salient.encoder.net.conv1.weight, weights["conv1.weight"]
        )
        (tmp_path / "model.safetensors").unlink()
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    if encoder == "own":
        with pytest.raises(InputError, match="your own Sequential"):
            sepclr.load(moved)
    loaded = sepclr.load(moved, encoder=own if encoder == "own" else None)
    pd.testing.assert_frame_equal(loaded.embed(data), model.embed(data))


def test_a_backbone_brings_the_frozen_encoder(tiny_dinov2, tmp_path):
    cohort = torch.rand(24, 3, 8, 8), torch.arange(24) % 2
    settings = {"backbone": tiny_dinov2, "backbone_size": 56, "steps": 1, "score": False}
    model = sepclr.train(cohort, tmp_path, **settings)
    assert model.run.record["backbones"]["features"]["id"] == tiny_dinov2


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
