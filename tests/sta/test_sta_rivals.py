"""The VAEs of single frames, and grids that come as folders."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import integrate, stats
from torch.distributions import Normal

from unbraid import sta
from unbraid.shared.data import FactorGrid, MovingDigits
from unbraid.shared.data.synthetic import _grid_files
from unbraid.shared.errors import InputError
from unbraid.sta.recipes.rival import Objective, laplace_kl


@pytest.mark.parametrize(("mean", "scale"), [(0.3, 0.2), (-1.0, 0.05), (0.1, 2.0)])
def test_the_slow_term_is_the_integral(mean, scale):
    q, p = stats.norm(mean, scale), stats.laplace(0.1, 1 / 6)
    span = mean - 9 * scale, mean + 9 * scale
    expected = integrate.quad(lambda z: q.pdf(z) * (q.logpdf(z) - p.logpdf(z)), *span)[0]
    found = laplace_kl(Normal(torch.tensor(mean), scale), torch.tensor(0.1), 6)
    assert float(found) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("rival", ["beta-vae", "factor-vae", "slow-vae"])
def test_a_rival_learns_to_draw_and_is_scored_as_the_model_is(tmp_path, rival, monkeypatch):
    monkeypatch.setattr("unbraid.sta.evaluation._scores._STEADY_CLIPS", 32)
    small = {"image_size": 12, "latent": 6, "width": 32, "clip_steps": 2, "noise": 0.2}
    settings = {"recipe": "rival", "rival": rival, "steps": 80, "warmup_steps": 5, **small}
    digits = MovingDigits.bundled()
    model = sta.train(digits, tmp_path, preset="digits-cpu", learning_rate=0.01, **settings)
    scores = model.evaluation.scores
    assert scores["model"]["prediction_error"] < 0.9 * scores["initialised"]["prediction_error"]
    assert {"spike_accuracy", "equivariance_ratio"} <= scores["model"].keys()
    clips = digits.draw(2, 2, 12, 0).frames
    again = sta.load(tmp_path).model
    axes = again.fields.slope.argmax(1)
    steps = again.encode(clips).mean.diff(dim=1)[..., axes]
    torch.testing.assert_close(model.model.infer(clips).moves[..., 0], steps)


@pytest.mark.parametrize("rival", ["beta-vae", "slow-vae"])
def test_a_rivals_likelihood_is_exact_when_its_decoder_ignores_z(rival, monkeypatch):
    small = {"image_size": 4, "latent": 1, "fields": 1, "width": 4, "recipe": "rival"}
    config = sta.PRESETS["digits-cpu"].replace(rival=rival, **small)
    model, frames = sta.build_model(config), torch.rand(2, 2, 3, 4, 4)
    monkeypatch.setattr(model, "decode", lambda z: torch.full_like(frames, 0.5))
    monkeypatch.setattr(model, "encode", lambda _: Normal(torch.zeros(2, 2, 1), 1.1))
    exact = stats.norm(0.5, config.noise).logpdf(frames).sum((1, 2, 3, 4))
    np.testing.assert_allclose(
        Objective(model, config).log_likelihood(frames, 1500), exact, atol=0.2
    )


def write_folder(root, sizes, labels):
    """Each image's first pixels spell its place in the grid."""
    (root / "images").mkdir(parents=True)
    places = np.indices(sizes).reshape(len(sizes), -1).T
    for number, place in enumerate(places):
        pixels = np.zeros((4, 4), np.uint8)
        pixels.flat[: len(place)] = 50 * place
        Image.fromarray(pixels).save(root / f"images/{number:06}.png")
    if labels:
        with (root / labels).open("wb") as file:
            np.save(file, places / np.maximum(np.array(sizes) - 1, 1))
    return root


@pytest.mark.parametrize("labels", ["train-rec.labels", None])
def test_falcor3d_is_a_grid_and_no_video(tmp_path, monkeypatch, labels):
    sizes = (3, 2, 2, 2, 1, 2, 2)
    monkeypatch.setattr(
        _grid_files, "_FALCOR3D", dict(zip(_grid_files._FALCOR3D, sizes, strict=True))
    )
    root = write_folder(tmp_path / "data/Falcor3D_down128", sizes, labels)
    for given in (root, root / "images", root.parent):
        clips = FactorGrid(given, 4).draw(30, 2, 4, 0)
        places = (clips.frames[:, :, 0].flatten(2)[..., :7] * 255 / 50).round()
        assert torch.equal(places.diff(dim=1)[..., :6], clips.spikes)
        assert clips.spikes.any()
    assert "lighting_x_dir" in " ".join(sta.check(root, tmp_path / "out").summary)


def test_isaac3d_keeps_its_shape_and_a_missing_image_is_named(tmp_path):
    root = write_folder(tmp_path, (3, 2, 1, 1, 1, 1, 1, 2, 2), "labels.npy")
    grid = FactorGrid(root, 4)
    assert (grid.motions[0], grid.motions[-1], len(grid)) == ("robot_x_move", "wall_color", 3)
    (root / "images/000005.png").unlink()
    with pytest.raises(InputError, match="23 images for 24 rows"):
        FactorGrid(root, 4)
