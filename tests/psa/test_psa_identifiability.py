import csv
import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import multivariate_normal

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.psa.experiments import _additive, _points, _slots
from unbraid.psa.layers._mixture import Mixture, merge_overlapping
from unbraid.psa.recipes.additive._scores import factor_matching
from unbraid.shared import InputError
from unbraid.shared.data import Discs, Scenes

QUICK = {"steps": 2, "batch_size": 4, "decoder_width": 16, "slot_width": 4, "image_size": 16}
FLAGS = [f"--{name}={value}" for name, value in QUICK.items()]


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    Scenes(24).save(folder / "scenes.npz")
    assert (
        run("train", folder / "scenes.npz", "--out", folder / "runs", "--seeds", 0, 1, *FLAGS) == 0
    )
    return folder / "runs"


def test_the_aggregate_posterior_is_the_mixture_of_every_images_gaussians():
    mean, var = torch.randn(4, 3, 2).double(), torch.rand(4, 3, 2).double() + 0.1
    weight, x = torch.rand(4, 3).double().softmax(1), torch.randn(5, 2).double()
    expected = sum(
        float(weight[i]) / 4 * multivariate_normal(mean[i], var[i].diag()).pdf(x)
        for i in np.ndindex(4, 3)
    )
    found = psa.aggregate_posterior(mean, var, weight).log_prob(x).exp()
    assert found.numpy() == pytest.approx(expected)


def test_merging_gives_the_moments_of_the_pooled_tokens():
    tokens = torch.cat([torch.randn(60, 3), torch.randn(20, 3) + 9]).double()
    owner = torch.tensor([0] * 10 + [2] * 35 + [3] * 15 + [1] * 20)
    parts = [torch.var_mean(tokens[owner == k], 0, correction=0) for k in range(4)]
    var, mean = (torch.stack(column)[None] for column in zip(*parts, strict=True))
    attention = torch.eye(4).double()[owner][None]
    merged = merge_overlapping(Mixture(mean, var, attention.mean(1), attention), 1.0)
    assert merged.weight[0].tolist() == pytest.approx([0, 0.25, 0.75, 0])
    torch.testing.assert_close(
        (merged.var[0, 2], merged.mean[0, 2]), torch.var_mean(tokens[:60], 0, correction=0)
    )
    assert merged.attention[0].argmax(1).tolist() == [2] * 60 + [1] * 20


def test_compare_gives_a_row_per_pair_and_per_run_against_the_factors(seeds, tmp_path):
    assert run("compare", seeds, "--data", seeds.parent / "scenes.npz", "--out", tmp_path) == 0
    rows = list(csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines()))
    assert [(row["first"], row["second"]) for row in rows] == [
        ("seed-0", "seed-1"),
        ("true factors", "seed-0"),
        ("true factors", "seed-1"),
    ]
    scores = json.loads((tmp_path / "metrics.json").read_text())
    expected = np.std([float(row["smcc"]) for row in rows[1:]], ddof=1)
    assert scores["true_factors"]["smcc_std"] == pytest.approx(expected, abs=1e-3)
    assert scores["seed-0"]["contrast"] > 0
    with pytest.raises(InputError, match="two or more runs"):
        psa.compare([seeds / "seed-0"], Scenes(24).in_memory())


def test_the_posterior_is_saved_and_new_scenes_follow_the_seed(seeds, tmp_path):
    model, images = psa.load(seeds / "seed-0"), Scenes(24)
    mixtures = [model.encode(model.cache.get(images, i, model.view)).mixture for i in range(24)]
    expected = torch.cat([m.weight[:, None] @ m.mean for m in mixtures]).mean((0, 1))
    torch.testing.assert_close(model.posterior.mean, expected, atol=0.05, rtol=0)
    stale = psa.load(shutil.copytree(seeds / "seed-0", tmp_path / "stale"))
    stale.run.save_model(stale.model, 3)
    with pytest.raises(InputError, match="for its weights"):
        stale.sample()
    assert torch.equal(model.sample(3), psa.load(seeds / "seed-0").sample(3))
    assert not torch.equal(model.sample(3), model.variant(seed=1).sample(3))
    assert run("sample", seeds / "seed-0", "--out", tmp_path / "new.png", "--count", 4) == 0
    assert Image.open(tmp_path / "new.png").size == (8 * 35, 8 * 35)


@pytest.mark.parametrize("decoder", ["mlp", "noa"])
@pytest.mark.usefixtures("no_report")
def test_exchanging_every_slot_draws_the_other_image(tmp_path, decoder):
    model = psa.train(Scenes(8), tmp_path, decoder=decoder, **QUICK)
    first, second = Scenes(2, seed=4)
    ours, theirs = (
        range(7) if decoder == "noa" else s.labels.unique().tolist()
        for s in model.segment([first, second])
    )
    edited = model.edit(first, remove=ours, other=second, bring=theirs).edited
    assert np.abs(np.array(edited, int) - np.array(model.edit(second).reconstruction)).max() <= 1
    with pytest.raises(InputError, match=r"No slot is left|exactly 7"):
        model.edit(first, remove=ours if decoder == "mlp" else [0])


def test_pruning_reports_the_count_and_the_work_saved(seeds):
    scenes = Scenes(10, seed=2)
    counts = np.array([len(scenes.scene(i).factors) for i in range(10)])
    scores = psa.evaluate(psa.load(seeds / "seed-0", prune=0.99), scenes).scores  # one slot is left
    assert scores["model"]["count_error"] == pytest.approx(counts.mean())
    assert scores["unpruned"]["count_error"] == pytest.approx(6 - counts.mean())
    assert scores["model"]["work_saved"] == pytest.approx(6 / 7)


@pytest.mark.parametrize(
    ("kind", "additive"), [(psa.AdditiveDecoder, True), (psa.JointDecoder, False)]
)
def test_only_the_additive_decoder_has_no_mixed_derivatives(kind, additive):
    decoder = kind((1, 3, 2), (1, 2, 2), hidden=8, depth=2).double()
    hessian = torch.autograd.functional.hessian(lambda z: decoder(z).sum(), torch.randn(6).double())
    within = torch.block_diag(*(torch.ones(n, n) for n in (1, 3, 2))).bool()
    assert (hessian[within] != 0).all()
    assert bool((hessian[~within] == 0).all()) == additive


def test_the_additive_decoder_learns_one_disc_per_block(tmp_path):
    images = Discs(1024, "scalar", size=8)
    settings = {"blocks": (1, 1), "image_size": 8, "decoder_width": 48, "encoder_width": 48}
    psa.train(
        images, tmp_path, decoder="additive", steps=800, fade_steps=500, restarts=1, **settings
    )
    model, test = psa.load(tmp_path), Discs(200, "scalar", size=8, seed=1)
    assert factor_matching(model, test) > 95 > factor_matching(model.untrained(), test)
    assert psa.evaluate(model, test.subset(range(40))).scores["model"]["fg_ari"] > 0.8
    assert "Traversals" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "row", "score"),
    [
        ("points", "from noise", "chance"),
        ("scenes", "PSA-Proj", "count_error"),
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
            "_TRAINING_SCENES": 8,
            "_TEST_SCENES": 16,
            "_ROWS": {"PSA-Proj": {}, **({"SA": {"variant": "sa"}} if name == "photos" else {})},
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
    flags = ["--steps=2", "--batch-size=4"] + ["--slot-width=3"] * (row.endswith(("A", "Proj")))
    if name == "photos":
        Scenes(16).save(tmp_path / "val.npz")
        flags += ["--data", tmp_path / "val.npz", "--backbone", tiny_dinov2, "--image-size=56"]
    assert run("reproduce", name, "--out", tmp_path / "out", "--seeds", 0, 1, *flags) == 0
    assert math.isfinite(json.loads((tmp_path / "out/metrics.json").read_text())[row][score])


@pytest.mark.parametrize("swapped", [False, True])
def test_a_decoder_that_knows_both_heights_draws_the_corner(swapped):
    seen, corner = Discs(4000, "scalar", size=16), Discs(20, "corner", size=16)
    order = [1, 0] if swapped else [0, 1]

    def drawn(z):
        return seen.render(torch.stack([torch.tensor([0.25, 0.75]).expand_as(z), z[:, order]], -1))

    true = SimpleNamespace(latents=lambda images: images.centres[:, order, 1], generate=drawn)
    assert _additive._drawn_error(true, seen, corner) < 0.005
    true.generate = lambda z: drawn(z.clamp_max(0.5))
    assert _additive._drawn_error(true, seen, corner) > 0.1


def test_the_papers_rows_have_none_of_our_additions():
    for config in (_slots.SCENES, _slots.DISCS, _slots.PHOTOS):
        assert (config.start, config.merge, config.sample_slots) == ("moments", None, False)
    alone = _additive.ALONE
    assert (alone.blur, alone.encoder_blur, alone.latent_noise, alone.recombine_weight) == (0,) * 4
    assert alone.restarts == 1
    assert alone.fade_steps >= alone.steps
