import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.shared import InputWarning
from unbraid.shared.data import Scenes
from unbraid.shared.training import FORMAT_VERSION

QUICK = ["--steps", "3", "--batch-size", "4", "--decoder-width", "16"]


def run(*words):
    return main([str(word) for word in words])


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("psa")
    Scenes(24).save(folder / "train.npz")
    Scenes(6, seed=1).save(folder / "val.npz")
    assert run("train", folder, "--out", folder / "run", *QUICK) == 0
    return folder / "run"


@pytest.mark.parametrize("frozen", [False, True])
def test_from_photos_to_masks(photo_folder, tiny_dinov2, tmp_path, frozen):
    before = snapshot(photo_folder)
    flags = ["--backbone", tiny_dinov2, "--image-size=56", "--no-flip"] if frozen else []
    assert run("train", photo_folder, "--out", tmp_path / "run", *QUICK, *flags) == 0
    record = json.loads((tmp_path / "run/config.json").read_text())
    assert record["format_version"] == FORMAT_VERSION
    assert record["preset"].startswith("photos" if frozen else "scenes")
    assert record["settings"]["flip"] is False
    assert record["settings"]["var_floor"] == psa.PRESETS[record["preset"]].var_floor
    assert not any("vit" in name for name in load_file(tmp_path / "run/model.safetensors"))
    page = (tmp_path / "run/report.html").read_text()
    assert ("agree with those of other tries" if frozen else "Each slot") in page

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert run("segment", moved, photo_folder, "--out", tmp_path / "out", "--judge=2") == 0
    for found in psa.load(moved).segment(photo_folder):
        mask = Image.open(tmp_path / "out/masks" / f"{found.name}.png")
        assert mask.size == Image.open(photo_folder / found.name).size
        assert np.array_equal(mask, found.labels)
    assert snapshot(photo_folder) == before


@pytest.mark.parametrize("flags", [[], ["--protocol", "coda"], ["--masks=decoder", "--prune=0.1"]])
def test_eval_prints_and_writes_the_model_beside_its_baselines(trained, tmp_path, capsys, flags):
    assert run("eval", trained, trained.parent, "--out", tmp_path, *flags) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    printed = capsys.readouterr().out
    if "--prune=0.1" in flags:
        assert all("count_error" in scores.pop(row) for row in ("unpruned", "median"))
    assert list(scores) == ["model", "initialised", "untrained", "grid", "kmeans"]
    assert "6 images, 7 slots" in printed
    for row in scores.values():
        assert f"{row['mbo']:.3f}" in printed
        assert f"{row['mbo']:.3f}" in (tmp_path / "report.html").read_text()


def test_scoring_the_training_images_is_pointed_out(trained):
    with pytest.warns(InputWarning, match="trained on"):
        psa.evaluate(trained, trained.parent, split="train")


def test_an_answer_depends_on_the_image_alone(trained):
    images = torch.stack(list(Scenes(5, seed=2)))
    among_others = psa.load(trained).segment(images)[3]
    torch.manual_seed(99)
    (alone,) = psa.load(trained).segment(images[3:4])
    assert torch.equal(alone.labels, among_others.labels)
    assert torch.equal(alone.slots, among_others.slots)


def test_pruned_slots_get_no_pixels(trained):
    images = Scenes(3, seed=2)
    model = psa.load(trained, prune=0.2)
    for index, found in enumerate(model.segment(images)):
        keep = model.reconstruct(model.cache.get(images, index, model.view)).keep[0]
        assert keep[found.labels].all()
        assert not keep.all()


def test_the_same_command_resumes_to_the_same_weights(trained, tmp_path):
    data = trained.parent
    assert run("train", data, "--out", tmp_path, *QUICK, "--max-minutes", "1e-9") == 0
    assert "stopped at step 1 of 3" in (tmp_path / "report.html").read_text()
    assert run("train", data, "--out", tmp_path, *QUICK) == 0
    resumed, straight = (load_file(folder / "model.safetensors") for folder in (tmp_path, trained))
    torch.testing.assert_close(resumed, straight, atol=0, rtol=0)


def test_no_command_overwrites_a_run(trained, photo_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.psa.experiments._demo._TRAINING_SCENES", 8)
    data = trained.parent
    other = shutil.copytree(trained, tmp_path / "other")
    before = snapshot(other)
    assert run("train", data, "--out", other, *QUICK) == 0
    assert run("train", data, "--out", other, *QUICK, "--seed", 1) == 2
    assert run("train", photo_folder, "--out", other, *QUICK) == 2
    assert run("demo", "--out", other) == 2
    assert run("eval", trained, data, "--out", other) == 2
    assert run("segment", trained, photo_folder, "--out", other) == 2
    assert run("segment", trained, photo_folder, "--out", photo_folder) == 2
    assert run("eval", other, data, "--out", other) == 2
    assert run("eval", other, data) == run("eval", other, data, "--num-slots", 3) == 0
    assert before.items() <= snapshot(other).items()
    assert len(list(other.glob("eval/*/metrics.json"))) == 2


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        ("nowhere", [], "does not exist"),
        ("empty", [], "is empty"),
        ("broken", [], "cut.png"),
        ("notes.txt", [], "Known layouts"),
        ("photos", ["--steps", "0"], "--steps"),
        ("photos", ["--num-slots", "-1"], "--num-slots"),
        ("photos", ["--variant", "best"], "--variant"),
        ("photos", ["--preset", "best"], "photos-cpu"),
        ("photos", ["--device", "cuda:99"], "--device"),
        ("photos", ["--image-size", "30"], "--image-size"),
        ("photos", ["--backbone", "./empty"], "--backbone"),
    ],
)
def test_mistakes_end_before_training(photo_folder, monkeypatch, capsys, data, flags, message):
    monkeypatch.chdir(photo_folder.parent)
    here = photo_folder.parent
    (here / "empty").mkdir()
    (here / "notes.txt").write_text("hello")
    (shutil.copytree(photo_folder, here / "broken") / "cut.png").write_bytes(b"\x89PNG")
    assert run("train", data, "--out", "run", *flags) == 2
    said = capsys.readouterr().err
    assert message in said
    assert "Traceback" not in said
    assert not (here / "run").exists()


def test_skip_bad_goes_on_and_lists_the_files(trained, photo_folder, tmp_path, capsys):
    (photo_folder / "cut.png").write_bytes((photo_folder / "1.png").read_bytes()[:200])
    assert run("train", photo_folder, "--out", tmp_path / "run", *QUICK, "--skip-bad") == 0
    assert "cut.png" in capsys.readouterr().err
    assert "cut.png" in (tmp_path / "run/report.html").read_text()
    out = photo_folder / "found"
    assert run("segment", trained, photo_folder, "--out", out) == 2
    for _ in range(2):  # the second pass must not take the first one's masks for photos
        assert run("segment", trained, photo_folder, "--out", out, "--skip-bad", "--judge=2") == 0
        assert len(np.load(out / "slots.npy")) == 12
    assert run("segment", trained, out / "overlays", "--out", out) == 2
    assert "cut.png" in (out / "skipped.txt").read_text()
