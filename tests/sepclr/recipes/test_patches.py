"""Small lesions in images, through a bank of patches."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unbraid import sepclr
from unbraid.sepclr.cli import main
from unbraid.sepclr.training import train_model_only
from unbraid.shared import InputError


@pytest.fixture(scope="module")
def leaves(tmp_path_factory, colour_dinov2):
    """Leaves of every shade, of which two kinds have a spot; their table; and a run."""
    folder, random, rows = tmp_path_factory.mktemp("leaves"), np.random.default_rng(0), []
    for number in range(120):
        kind = ("healthy", "rust", "blight")[number % 3]
        photo = random.normal((60, random.uniform(100, 180), 50), 6, (84, 126, 3))
        y, x = random.integers(0, 4, 2) * (21, 31) + (3, 4)
        if kind != "healthy":
            photo[y : y + 15, x : x + 22] = (230, 60, 20) if kind == "rust" else (20, 30, 220)
        Image.fromarray(photo.astype(np.uint8)).save(folder / f"{number}.png")
        rows.append((f"{number}.png", kind, x, y))
    table = pd.DataFrame(rows, columns=["path", "group", "left", "top"])
    table[["path", "group"]].to_csv(data := folder / "leaves.csv", index=False)
    settings = {"background": "healthy", "backbone": colour_dinov2, "backbone_size": 56}
    return data, table, sepclr.train(data, folder / "run", **settings)


def test_spots_are_found_sorted_and_shown(leaves):
    _, table, model = leaves
    scores, run = model.evaluation.scores["model"], model.run.path
    assert model.config.encoder == "patches"
    assert min(scores["group_auc"], scores["ari_group"]) > 0.9
    peaks = pd.read_csv(run / "heatmaps/patients.csv").merge(table, left_on="id", right_on="path")
    inside = (peaks.x - peaks.left).between(0, 22) & (peaks.y - peaks.top).between(0, 15)
    assert len(peaks) == 80 < 1.1 * inside.sum()
    assert Image.open(run / "heatmaps/maps" / peaks.file[0]).size == (126, 84)
    assert "Typical patches" in (run / "report.html").read_text()


def test_a_loaded_run_gives_the_same_codes_and_maps(leaves, tmp_path):
    data, _, model = leaves
    pd.testing.assert_frame_equal(sepclr.load(model.run.path).embed(data), model.embed(data))
    assert main(["heatmaps", str(model.run.path), str(data), "--out", str(tmp_path)]) == 0
    first = model.run.path / "heatmaps/patients.csv"
    assert (tmp_path / "patients.csv").read_text() == first.read_text()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_image_is_never_compared_with_its_own_patches(
    leaves, colour_dinov2, tmp_path, precision
):
    data, _, _ = leaves
    settings = {"background": "healthy", "backbone": colour_dinov2, "backbone_size": 56}
    model = train_model_only(data, tmp_path, precision=precision, method="linear", **settings)
    cohort = model.read(data)
    tokens, bank = model.inputs.tokens(cohort), model.inputs.bank
    banked = set(bank.owners[1].tolist())
    rows = [row for row, name in enumerate(cohort.digests) if bank.subjects.get(name) in banked]
    assert len(rows) > 40
    for row in rows:
        fair = bank.pool(tokens[row], cohort.digests[row])
        flattered = bank.pool(tokens[row], "a stranger")
        assert (fair.salience <= flattered.salience).all()
        assert (flattered.salience - fair.salience).max() > 0.05


def test_a_killed_runs_bank_is_gone_once_its_folder_is_reused(
    leaves, colour_dinov2, cohort_table, tmp_path, monkeypatch
):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("unbraid.sepclr.recipes.patches.fit", killed)
        with pytest.raises(KeyboardInterrupt):
            sepclr.train(
                leaves[0], tmp_path, background="healthy", backbone=colour_dinov2, backbone_size=56
            )
    assert (tmp_path / "patches.safetensors").exists()
    train_model_only(cohort_table(40), tmp_path, preset="cohort", steps=1)
    assert not (tmp_path / "patches.safetensors").exists()


def test_a_blank_image_gets_no_subtype(leaves, tmp_path):
    data, table, model = leaves
    Image.new("RGB", (126, 84)).save(tmp_path / "blank.png")
    shutil.copy(data.with_name(table.path[1]), tmp_path / "rust.png")
    (tmp_path / "new.csv").write_text("path\nblank.png\nrust.png\n")
    blank, rust = sepclr.subtypes(model, tmp_path / "new.csv", k=2).patients.to_dict("records")
    assert (pd.isna(blank["subtype"]), blank["reason"]) == (True, "the image is blank")
    assert rust["confidence"] > 0.9


def test_a_counterfactual_paints_the_spot_over(leaves):
    data, _, model = leaves
    found = sepclr.counterfactual(model, data, count=4)
    before, after = found.patients[["severity", "severity_removed"]].median()
    assert after < before / 2
    assert found.original[0, 0].max() > 0.85 > 0.6 > found.removed[0, 0].max()
    assert found.swapped[0, 2].max() > 0.8


@pytest.mark.filterwarnings("ignore:.*is not packed")
def test_the_bank_is_packed_only_if_the_data_is_public(leaves, tmp_path, colour_dinov2):
    data, _, model = leaves
    with pytest.raises(InputError, match="bank of patches"):
        sepclr.pack(model.run.path, tmp_path / "private")
    packed = sepclr.pack(model.run.path, tmp_path / "public", public_data=True)
    codes = sepclr.load(packed, backbone=colour_dinov2).embed(data)
    pd.testing.assert_frame_equal(codes, model.embed(data))


def test_without_the_backbone_it_says_how_to_go_on(leaves, tmp_path, monkeypatch):
    def offline(name):
        raise InputError(f"{name} cannot be fetched.")

    monkeypatch.setattr("unbraid.sepclr.recipes.inputs.Backbone", offline)
    with pytest.raises(InputError, match="--preset photos-cpu"):
        sepclr.train(leaves[0], tmp_path, background="healthy")
