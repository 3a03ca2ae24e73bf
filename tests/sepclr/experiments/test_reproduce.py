"""The demo, and the experiments of the paper."""

import json

import numpy as np
import pytest

from unbraid.sepclr.cli import main
from unbraid.sepclr.experiments import _digits, _reproduce, _sprites, demo


def run(*words):
    return main([str(word) for word in words])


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
