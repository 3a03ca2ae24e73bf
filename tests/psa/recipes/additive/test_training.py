import torch
from safetensors.torch import load_file

from unbraid import psa
from unbraid.psa import PRESETS
from unbraid.psa.recipes.additive._objective import fade
from unbraid.psa.recipes.additive._restarts import Restarts
from unbraid.psa.recipes.additive._scores import factor_matching
from unbraid.shared.data import Discs

SMALL = {"decoder": "additive", "fade_steps": 8, "batch_size": 8, "image_size": 8}


def test_the_restart_with_the_least_held_out_error_is_left():
    config = psa.PRESETS["additive"].replace(**SMALL)
    images = torch.rand(8, 3, 8, 8)
    models = [psa.build_model(config) for _ in range(6)]
    for model, fault in zip(models, (5, 3, 0, 4, 1, 2), strict=True):
        model.adapt(images)
        model.mean += fault
    restarts = Restarts([psa.Objective(m, config) for m in models], config, images)
    left = []
    for step in range(11):
        restarts.zero_grad()
        restarts(images, step).total.backward()
        left.append([n for n, m in enumerate(models) if m.encoder[0].weight.grad is not None])
    assert (left[4], left[5], left[7], left[10]) == ([*range(6)], [2, 4, 5], [2, 4], [2])


def test_a_run_keeps_the_survivor_as_a_plain_model(tmp_path):
    model = psa.train(Discs(64, "independent", size=8), tmp_path, steps=12, restarts=3, **SMALL)
    state = load_file(next((tmp_path / "checkpoints").glob("*12.safetensors")))
    (alive,) = (value for name, value in state.items() if name.endswith("alive"))
    (survivor,) = alive.nonzero()[:, 0].tolist()
    ending = f"members.{survivor}.model.encoder.0.weight"
    weight = next(v for n, v in state.items() if n.endswith(ending) and "optim" not in n)
    for found in (model, psa.load(tmp_path)):
        assert torch.equal(found.model.encoder[0].weight, weight)


def test_the_additive_decoder_learns_one_disc_per_block(tmp_path):
    images = Discs(1024, "scalar", size=8)
    settings = {"blocks": (1, 1), "image_size": 8, "decoder_width": 48, "encoder_width": 48}
    psa.train(
        images, tmp_path, decoder="additive", steps=800, fade_steps=500, restarts=1, **settings
    )
    model = psa.load(tmp_path)
    test = Discs(200, "scalar", size=8, seed=1)
    assert factor_matching(model, test) > 95 > factor_matching(model.untrained(), test)
    assert psa.evaluate(model, test.subset(range(40))).scores["model"]["fg_ari"] > 0.8
    assert "Traversals" in (tmp_path / "report.html").read_text()


def test_a_run_that_is_shorter_than_its_fade_still_ends_on_the_sharp_error():
    config = PRESETS["additive"].replace(steps=1000)
    assert [fade(config, step) for step in (0, 375, 750, 999)] == [1, 0.5, 0, 0]
    assert fade(PRESETS["additive"], 1200) == 0.5
