import json
import math
from types import SimpleNamespace

import pytest
import torch

from unbraid.psa.cli import main
from unbraid.psa.experiments import _additive, _clevr, _points, _slots, reproduce
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Discs, Scenes


def run(*words):
    return main([str(word) for word in words])


@pytest.mark.parametrize(
    ("name", "row", "score"),
    [
        ("points", "from noise", "chance"),
        ("scenes", "PSA-Proj, pruned", "count_error"),
        ("discs", "PSA-NoA", "unexplained"),
        ("photos", "SA", "smcc"),
        ("additivity", "scalar, joint", "drawn_rmse"),
    ],
)
@pytest.mark.usefixtures("no_report")
def test_the_experiments_run(name, row, score, tiny_dinov2, tmp_path, monkeypatch):
    for module, sizes in {
        _points: {"_EXAMPLES": 20},
        _slots: {
            "_TRAINING_IMAGES": 8,
            "_TEST_IMAGES": 16,
            "_SCENE_ROWS": {"PSA-Proj": {}},
            "_MAIN_ROWS": {"SA": {"variant": "sa"}},
            "_NOA_ROWS": {"PSA-NoA": {}},
        },
        _additive: {
            "_TRAINING_IMAGES": 8,
            "_TEST_IMAGES": 20,
            "_CORNER_IMAGES": 20,
            "_BLOCKS": {"scalar": (1, 1)},
        },
    }.items():
        for constant, value in sizes.items():
            monkeypatch.setattr(module, constant, value)
    flags = ["--steps=2", "--batch-size=4"] + ["--slot-width=3"] * (
        name in {"scenes", "discs", "photos"}
    )
    if name == "photos":
        Scenes(16).save(tmp_path / "val.npz")
        flags += ["--data", tmp_path / "val.npz", "--backbone", tiny_dinov2, "--image-size=56"]
    assert run("reproduce", name, "--out", tmp_path / "out", "--seeds", 0, 1, *flags) == 0
    assert math.isfinite(json.loads((tmp_path / "out/metrics.json").read_text())[row][score])


@pytest.mark.parametrize("swapped", [False, True])
def test_a_decoder_that_knows_both_heights_draws_the_corner(swapped):
    seen = Discs(4000, "scalar", size=16)
    corner = Discs(20, "corner", size=16)
    order = [1, 0] if swapped else [0, 1]

    def drawn(z):
        return seen.render(torch.stack([torch.tensor([0.25, 0.75]).expand_as(z), z[:, order]], -1))

    true = SimpleNamespace(latents=lambda images: images.centres[:, order, 1], generate=drawn)
    assert _additive._drawn_error(true, seen, corner) < 0.005
    true.generate = lambda z: drawn(z.clamp_max(0.5))
    assert _additive._drawn_error(true, seen, corner) > 0.1


def test_the_papers_rows_have_none_of_our_additions():
    for config in (_slots.SCENES, _slots.CROWDED_SCENES, _slots.DISCS, _slots.PHOTOS):
        assert (config.start, config.merge, config.sample_slots) == ("moments", None, False)
    alone = _additive.PAPER
    assert (alone.blur, alone.encoder_blur, alone.latent_noise, alone.recombine_weight) == (0,) * 4
    assert (alone.decoder_depth, alone.restarts) == (5, 8)


@pytest.mark.usefixtures("no_report")
def test_the_check_of_clevr_warns_when_the_slots_collapse(tmp_path, monkeypatch):
    monkeypatch.setattr(_clevr, "_TRAINING_SCENES", 4)
    monkeypatch.setattr(_clevr, "_TEST_SCENES", 4)
    # Under so wide a floor, the slot with the greatest π takes every token.
    settings = {"steps": 1, "batch_size": 2, "image_size": 16, "var_floor": 1e3, "workers": 0}
    with pytest.warns(InputWarning) as caught:
        reproduce("clevr", tmp_path, **settings)
    assert any("Seed 0: The slots have collapsed" in str(one.message) for one in caught)
    assert {"model", "initialised", "kmeans"} <= json.loads(
        (tmp_path / "metrics.json").read_text()
    ).keys()


def test_a_setting_that_an_experiment_does_not_read_is_refused(tmp_path):
    with pytest.raises(InputError, match="--restarts would have no effect"):
        reproduce("scenes", tmp_path, restarts=2)
