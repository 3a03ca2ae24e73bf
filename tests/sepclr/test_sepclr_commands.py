import json
import pickle
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from torch import nn
from torchvision.models import resnet18

from unbraid import sepclr
from unbraid.sepclr import Objective
from unbraid.sepclr.cli import main
from unbraid.sepclr.data.batches import Batch
from unbraid.sepclr.experiments import _digits, _reproduce, _sprites
from unbraid.sepclr.experiments._demo import planted_cohort
from unbraid.sepclr.linear import RIVALS
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import read_table

FLAGS = ["--steps", "4", "--probe", "kind", "--covariates", "site"]


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cohort_table):
    folder, table = tmp_path_factory.mktemp("sepclr"), cohort_table(60, subtype=5, repeats=2)
    table.loc[0, "id"], table.loc[3, "f2"] = "=1+1", np.nan
    table.rename(columns={"f0": "<b>f0</b>"}).replace("Oslo", "$\\x$").to_csv(
        folder / "t.csv", index=False
    )
    assert run("train", folder / "t.csv", "--out", folder / "run", *FLAGS) == 0
    return folder / "run"


def test_eval_repeats_the_scores_of_training_beside_the_baselines(trained, tmp_path, capsys):
    assert run("eval", trained, trained.parent / "t.csv", "--out", tmp_path) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores == json.loads((trained / "metrics.json").read_text())
    assert list(scores) == ["model", "initialised", "untrained", *RIVALS, "chance"]
    model = scores["model"]
    gaps = [1 - model["kind_from_salient"], abs(model["kind_from_common"] - 1 / 3)]
    gaps += [1 - model["site_from_common"], abs(model["site_from_salient"] - 1 / 2)]
    assert model["delta"] == pytest.approx(100 * sum(gaps))
    assert f"{model['delta']:.1f}" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "1 missing value(s)" in page
    assert "<b>" not in page


def test_eval_never_scores_a_subject_that_was_trained_on(trained, cohort_table):
    table, split = read_table(trained.parent / "t.csv"), pd.read_csv(trained / "split.csv")
    revisit = table.sample(frac=1, random_state=0).assign(f5=lambda t: t["f5"] + 0.1)
    held_out = (split["part"] == "held_out").sum()
    with pytest.warns(InputWarning, match="--new-subjects"):
        assert f"scored on {held_out} rows" in sepclr.evaluate(trained, revisit).method
    assert "rows of this data" in sepclr.evaluate(trained, revisit, new_subjects=True).method
    other = cohort_table(80, seed=1).rename(columns={"f0": "<b>f0</b>"})
    assert "40 rows of this data, and are scored on 40" in sepclr.evaluate(trained, other).method
    with pytest.raises(InputError, match="nothing to score"):
        sepclr.evaluate(trained, table[split["part"] == "train"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_embed_keeps_ids_and_depends_on_the_row_alone(trained, tmp_path, suffix):
    table, out = read_table(trained.parent / "t.csv"), tmp_path / f"codes.{suffix}"
    few = table.drop(columns=["group", "site", "kind"]).iloc[[100, 0, 3], ::-1]
    few.to_csv(tmp_path / "few.csv", index=False)
    for _ in range(2):
        assert run("embed", trained, tmp_path / "few.csv", "--out", out) == 0
    written, whole = read_table(out), sepclr.load(trained).embed(table)
    assert written["id"].tolist() == ["00100", "=1+1" if suffix == "xlsx" else "'=1+1", "00003"]
    assert list(written)[1::16] == ["common_0", "salient_0"]
    codes = written.iloc[:, 1:].astype("float32")
    np.testing.assert_allclose(codes, whole.iloc[[100, 0, 3], 1:], rtol=0, atol=1e-8)
    assert run("embed", trained, tmp_path / "few.csv", "--out", tmp_path / "few.csv") == 2


def test_other_units_are_pointed_out(trained):
    table = read_table(trained.parent / "t.csv")
    with pytest.warns(InputWarning, match="f4.*same units"):
        sepclr.load(trained).embed(table.assign(f4=table["f4"] * 18 + 100))


def test_resuming_is_exact_and_a_finished_run_is_left_alone(trained, tmp_path):
    command = ["train", trained.parent / "t.csv", "--out", tmp_path, *FLAGS]
    assert run(*command, "--max-minutes", "1e-9") == run(*command) == 0
    torch.testing.assert_close(
        *(load_file(f / "model.safetensors") for f in (tmp_path, trained)), atol=0, rtol=0
    )
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("[!.]*")}
    assert (run(*command), run(*command, "--tau", "1")) == (0, 2)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("[!.]*")} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--group", "dx"], "It has"),
        (["--background", "well"], "patient (60)"),
        (["--encoder", "conv"], "cannot read table data"),
        (["--hold-out", "1"], "--hold-out"),
        (["--subject-pattern", "("], "--subject-pattern"),
    ],
)
def test_mistakes_end_before_training(trained, tmp_path, capsys, flags, message):
    assert run("train", trained.parent / "t.csv", "--out", tmp_path / "run", *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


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


@pytest.mark.parametrize(
    "changes",
    [
        *(
            {"independence": name}
            for name in ("kjem", "none", "kmi", "mmd", "tc", "club", "vub", "l1out")
        ),
        {"objective": "simclr"},
        {"objective": "simclr-supcon"},
        {"positives": 3},
    ],
    ids=lambda changes: str(*changes.values()),
)
@pytest.mark.usefixtures("no_report")
def test_each_variant_lowers_its_loss(cohort_table, tmp_path, changes):
    model = sepclr.train(
        cohort_table(subtype=5), tmp_path, preset="table", steps=60, score=False, **changes
    )
    losses = [row["val_loss"] for row in model.run.history() if "val_loss" in row]
    assert losses[-1] < losses[0] - 0.5


@pytest.mark.parametrize("name", sepclr.PRESETS)
def test_presets_suit_their_kind_of_data(name):
    config = sepclr.PRESETS[name]
    kind = "table" if name in ("table", "cohort") else "volumes" if "volumes" in name else "images"
    config.check(kind)
    shape = {"table": (9,), "volumes": (1, 32, 32, 32), "images": (3, 32, 32)}[kind]
    shape = (9,) if name == "patches" else shape  # its inputs are pooled patches
    objective = Objective(sepclr.build_model(config.replace(view_size=None), shape), config, kind)
    objective(Batch(torch.rand(4, *shape), 2, torch.zeros(4, 0))).total.backward()
    assert all(p.grad.isfinite().all() for p in objective.parameters())
    if name.startswith(("medical", "volumes", "chexpert", "odir")):
        assert not config.flip
        assert config.crop_area >= 0.8


def test_the_estimator_works_in_a_pipeline(cohort_table):
    table = cohort_table(200, subtype=5)
    X, y = (
        table.filter(regex=r"f\d").copy(),
        table["kind"].where(table["group"] == "patient", "none"),
    )
    X.iloc[0, 0] = np.nan
    estimator = sepclr.SepCLR(background="none", steps=50, salient_dim=3)
    assert cross_val_score(make_pipeline(estimator, LogisticRegression()), X, y, cv=2).mean() > 0.85
    fitted = (
        clone(estimator).set_params(space="both", steps=3).set_output(transform="pandas").fit(X, y)
    )
    codes = fitted.transform(X)
    assert list(codes)[15:] == ["common_15", "salient_0", "salient_1", "salient_2"]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).transform(X), codes)
    pd.testing.assert_frame_equal(clone(fitted).fit_transform(X, y), codes)


@pytest.mark.parametrize(
    ("name", "score"),
    [
        pytest.param("digits-on-cifar", "delta", marks=pytest.mark.slow),
        ("sprites-on-digits", "mig"),
    ],
)
def test_reproduce_gives_mean_and_spread_beside_the_published(
    material, tmp_path, monkeypatch, name, score
):
    for module in (_digits, _sprites):
        monkeypatch.setattr(module, "_TRAINING_SAMPLES", 200)
        monkeypatch.setattr(module, "_TEST_SAMPLES", 200)
    flags = ["--data", material / "data", "--out", tmp_path, "--steps", 1, "--seeds", 0, 1]
    if name == "sprites-on-digits":  # the other row differs by a setting alone
        monkeypatch.delitem(_reproduce._SPRITES.studies["main"], "our anchor term")
    assert run("reproduce", name, *flags) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    seeds = [
        json.loads(f.read_text())["model"][score] for f in tmp_path.glob("model/*/metrics.json")
    ]
    assert scores["model"][score] == pytest.approx(np.mean(seeds))
    assert scores["model"][f"{score}_std"] == pytest.approx(np.std(seeds, ddof=1))
    assert score in scores["published"]


def test_flags_that_would_do_nothing_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="trained without one"):
        sepclr.load(trained, backbone="elsewhere")
    cohort = torch.rand(24, 3, 8, 8), torch.arange(24) % 2
    with pytest.raises(InputError, match="--backbone needs --encoder patches or frozen"):
        sepclr.train(cohort, tmp_path / "run", encoder="conv", backbone="elsewhere")
    with pytest.raises(InputError, match="--encoder plain halves the image"):
        sepclr.train(cohort, tmp_path / "run", encoder="plain", image_size=4)
    with pytest.raises(InputError, match="--independence differs between the runs"):
        sepclr.experiments.reproduce(
            "digits-on-cifar", tmp_path, data=tmp_path, study="independence", independence="mmd"
        )


def test_a_backbone_brings_the_frozen_encoder(tiny_dinov2, tmp_path):
    cohort = torch.rand(24, 3, 8, 8), torch.arange(24) % 2
    settings = {"backbone": tiny_dinov2, "backbone_size": 56, "steps": 1, "score": False}
    model = sepclr.train(cohort, tmp_path, **settings)
    assert model.run.record["backbones"]["features"]["id"] == tiny_dinov2


def test_a_frozen_common_code_loses_what_the_salient_one_tells(tiny_dinov2, tmp_path):
    images, labels = 0.5 * torch.rand(80, 3, 8, 8), torch.arange(80) % 2
    images[1::2, 0] += 0.4
    settings = {"backbone": tiny_dinov2, "backbone_size": 56, "common_dim": 8, "image_size": 8}
    sepclr.train(
        (images, labels), tmp_path, frozen_common=True, method="pca", hold_out=0, **settings
    )
    model = sepclr.load(tmp_path)
    inputs = model.inputs(model.read((images, labels)))
    after, before = (m.encode(inputs).common for m in (model, model.initialised()))
    gaps = [np.linalg.norm(code[::2].mean(0) - code[1::2].mean(0)) for code in (after, before)]
    assert gaps[0] < 0.01 * gaps[1]
