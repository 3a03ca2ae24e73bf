"""The row `initialised` credits a closed-form start to itself, and not to training."""

import json

import pytest
import torch

from unbraid import coda, psa, sta
from unbraid.shared.data import MovingDigits, Scenes

IDLE = {"steps": 1, "learning_rate": 1e-12, "device": "cpu", "precision": "fp32"}


def test_psa_keeps_its_principal_components(tiny_dinov2, tmp_path):
    settings = IDLE | {"backbone": tiny_dinov2, "image_size": 56, "decoder": "mlp", "slot_width": 6}
    psa.train(Scenes(8), tmp_path / "run", **settings)
    assert "Training adds next to nothing" in (tmp_path / "run/report.html").read_text()
    scores = psa.evaluate(tmp_path / "run", Scenes(6, seed=1), tmp_path / "eval").scores
    assert scores["initialised"] == pytest.approx(scores["model"])
    assert scores["initialised"] != pytest.approx(scores["untrained"])
    assert "Training adds nothing" in (tmp_path / "eval/report.html").read_text()


def test_coda_keeps_the_weights_of_init(scenarios, folder, tmp_path):
    scenario = scenarios.SCENARIOS["coda"]
    first = scenarios.train(scenario, folder, tmp_path / "first", steps=2, learning_rate=0.1)
    scenarios.train(scenario, folder, tmp_path / "run", steps=1, init=str(tmp_path / "first"))
    rows = coda.load(tmp_path / "run").before_training()
    wanted = first.model.encoder.state_dict()
    for row, same in (("initialised", True), ("untrained", False)):
        state = rows[row].model.encoder.state_dict()
        assert all(torch.equal(state[name], wanted[name]) for name in wanted) == same


def test_sta_keeps_its_linear_start(tmp_path):
    clips = MovingDigits.bundled().draw(60, 3, 12, 0).frames
    sta.train(clips, tmp_path, image_size=12, latent=16, width=8, fields=3, **IDLE)
    scores = json.loads((tmp_path / "metrics.json").read_text())
    errors = {row: found["prediction_error"] for row, found in scores.items()}
    assert errors["initialised"] == pytest.approx(errors["model"], rel=0.02)
    assert errors["initialised"] < 0.9 * errors["untrained"]
    assert "Training adds nothing" in (tmp_path / "report.html").read_text()
