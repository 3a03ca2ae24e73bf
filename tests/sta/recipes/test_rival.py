"""The VAEs of single frames."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.distributions import Normal

from unbraid import sta
from unbraid.shared.data import MovingDigits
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
