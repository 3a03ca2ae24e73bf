import pytest

from unbraid.psa.experiments import _demo, demo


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
