import runpy
from pathlib import Path

import pytest

from unbraid import sta
from unbraid.sta.experiments import demo


@pytest.mark.slow
def test_the_demo_finds_the_motions_of_digits(tmp_path):
    scores = demo(tmp_path, device="cpu").scores
    assert scores["model"]["spike_accuracy"] >= 0.95
    assert scores["model"]["equivariance_ratio"] < 0.65 < scores["untrained"]["equivariance_ratio"]
    from_file = sta.evaluate(tmp_path, tmp_path / "test.npz").scores["model"]
    assert abs(from_file["spike_accuracy"] - scores["model"]["spike_accuracy"]) < 0.02


def test_it_finds_motions_and_pauses_in_mp4_files(tmp_path):
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks/known_videos.py")
    scores = script["score"](tmp_path, "digits", "--steps", "400", "--device", "cpu")
    assert scores.pop("active in pauses") < 0.01
    assert min(scores.values()) >= 0.9


def test_it_predicts_real_footage(material, tmp_path):
    model = sta.train(material / "data/videos/fly_pair.mp4", tmp_path, steps=100, device="cpu")
    errors = {row: found["prediction_error"] for row, found in model.evaluation.scores.items()}
    assert errors["model"] < min(errors["still"], errors["shuffled"])
