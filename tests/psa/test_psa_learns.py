import shutil

import pytest

from unbraid import psa
from unbraid.psa.experiments import _demo, demo
from unbraid.shared.data import open_images


@pytest.mark.usefixtures("no_report")
def test_it_learns_to_find_generated_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(_demo, "_TRAINING_SCENES", 3000)
    monkeypatch.setattr(_demo, "_TEST_SCENES", 100)
    monkeypatch.setattr("unbraid.psa.recipes.slots._inference._POSTERIOR_IMAGES", 32)
    scores = demo(tmp_path, preset="scenes-cpu", steps=800, device="cpu").scores
    assert scores["model"]["fg_ari"] > 0.8
    assert scores["model"]["fg_ari"] > scores["untrained"]["fg_ari"] + 0.1
    assert scores["model"]["fg_ari"] > scores["kmeans"]["fg_ari"]
    assert scores["model"]["mbo"] > 0.55


@pytest.mark.slow
def test_the_demo_keeps_the_shapes_of_its_objects(tmp_path):
    scores = demo(tmp_path, device="cpu").scores
    assert scores["model"]["fg_ari"] > max(0.85, scores["kmeans"]["fg_ari"])
    assert scores["model"]["category_accuracy"] >= 0.85 > scores["untrained"]["category_accuracy"]


@pytest.mark.slow
@pytest.mark.filterwarnings("default::unbraid.shared.InputWarning")
def test_it_beats_k_means_on_real_photos(material, tmp_path):
    """Real DINOv2, at a small size: trained on 60 photos, scored on the other 97 of that part."""
    photos = open_images(material / "data/coco", "eval", split="train2017")
    (tmp_path / "photos").mkdir()
    for index in range(60):
        shutil.copy(photos.path(index), tmp_path / "photos")
    settings = {"preset": "photos-cpu", "image_size": 224, "flip": False, "steps": 150}
    model = psa.train(tmp_path / "photos", tmp_path / "run", **settings)
    scores = psa.evaluate(model, photos.subset(range(60, len(photos)))).scores
    for baseline in ("kmeans", "untrained", "grid"):
        assert scores["model"]["fg_ari"] > scores[baseline]["fg_ari"] + 0.02
        assert scores["model"]["mbo"] > scores[baseline]["mbo"] + 0.01
    losses = [row["val_loss"] for row in model.run.history() if "val_loss" in row]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.slow
def test_pasting_improves_on_find_in_real_photos(material, tmp_path):
    model = psa.train(material / "data/coco", tmp_path, preset="photos-paste-cpu")
    scores = psa.evaluate(model, material / "data/coco").scores
    assert scores["model"]["mbo"] > scores["initialised"]["mbo"] + 0.01
    assert scores["initialised"]["mbo"] > scores["kmeans"]["mbo"] + 0.02
    assert scores["initialised"]["corloc"] > 0.55
