"""The networks learn."""

import runpy
from pathlib import Path

import pytest

from unbraid import sta
from unbraid.shared.data import MovingDigits
from unbraid.sta.experiments import demo


@pytest.mark.slow
def test_the_demo_finds_the_motions_of_digits(tmp_path):
    scores = demo(tmp_path, device="cpu").scores
    assert scores["model"]["spike_accuracy"] >= 0.95
    assert scores["model"]["equivariance_ratio"] < 0.65 < scores["untrained"]["equivariance_ratio"]
    from_file = sta.evaluate(tmp_path, tmp_path / "test.npz").scores["model"]
    assert abs(from_file["spike_accuracy"] - scores["model"]["spike_accuracy"]) < 0.02


@pytest.mark.parametrize("decoder", ["layers", pytest.param("conv", marks=pytest.mark.slow)])
def test_it_learns_motions_through_its_elbo_alone(decoder, tmp_path):
    """No linear start and no replay: the networks begin at random, and only the loss teaches."""
    sizes = {"image_size": 12, "latent": 16, "width": 96, "field_width": 16, "motion_width": 64}
    settings = sizes | {"clip_steps": 4, "replay_weight": 0, "stage_one": 1, "decoder": decoder}
    settings |= {"steps": 600, "learning_rate": 5e-3, "device": "cpu"}
    model = sta.train(MovingDigits.bundled(), tmp_path, preset="digits-cpu", **settings)
    assert model.config.recipe == "vae"
    scores = model.evaluation.scores
    assert scores["model"]["spike_accuracy"] > 0.75 > 0.6 > scores["initialised"]["spike_accuracy"]
    assert scores["model"]["prediction_error"] < 0.9 * scores["shuffled"]["prediction_error"]


@pytest.mark.slow
def test_it_finds_motions_and_pauses_in_mp4_files(tmp_path):
    script = runpy.run_path(Path(__file__).parents[3] / "benchmarks/generated/known_videos.py")
    scores = script["score"](tmp_path, "digits", "--steps", "400", "--device", "cpu")
    assert scores.pop("active in pauses") < 0.01
    assert scores.pop("without an answer") <= 0.05  # the accuracies count those pairs as off
    assert min(scores.values()) >= 0.9


@pytest.mark.slow
def test_it_predicts_real_footage(material, tmp_path):
    video = material / "data/videos/fly_pair.mp4"
    model = sta.train(video, tmp_path, preset="footage-cpu", steps=100, device="cpu")
    errors = {row: found["prediction_error"] for row, found in model.evaluation.scores.items()}
    assert errors["model"] < min(errors["still"], errors["shuffled"])
