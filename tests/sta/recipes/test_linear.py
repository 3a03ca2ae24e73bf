"""The model with a linear start."""

import numpy as np
import pytest
import torch
from scipy import optimize

from unbraid import sta
from unbraid.shared import InputWarning
from unbraid.shared.metrics import match_spikes
from unbraid.sta.recipes.linear._fitting import _Paths, project


def blobs(moves, start):
    """Sequences of a soft spot, from steps `(N, T, 3)` of x, y and brightness."""
    x, y, light = (start + np.pad(moves.cumsum(1), ((0, 0), (1, 0), (0, 0)))).transpose(2, 0, 1)
    across, down = (np.arange(32) - centre[..., None] for centre in (x, y))
    return light[..., None, None] * np.exp(-(across[..., None, :] ** 2 + down[..., None] ** 2) / 8)


@pytest.mark.slow
def test_a_small_shape_that_slides_sinks_and_dims_is_taken_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.sta.evaluation._scores._LIKELIHOOD_CLIPS", 4)
    random = np.random.default_rng(0)
    spikes = np.repeat(random.random((50, 3, 3)) < 0.35, 4, 1)
    start = np.array([7, 7, 1]) + random.random((50, 1, 3)) * (4, 4, -0.2)
    clips = blobs(spikes * (1, 1, -0.04), start).astype(np.float32)[:, :, None]
    model = sta.train(clips[:40], tmp_path, fields=3, steps=3)
    assert model.run.record["preset"] == "shapes"
    found = np.concatenate([one.probability for one in model.annotate(clips[40:])]) > 0.5
    assert match_spikes(spikes[40:].reshape(-1, 3), found).accuracy.min() > 0.9
    assert (
        model.evaluation.scores["model"]["prediction_error"]
        < model.evaluation.scores["first_frame"]["prediction_error"]
    )


@pytest.mark.usefixtures("few_pairs")
@pytest.mark.usefixtures("no_report")
def test_a_signed_field_runs_both_ways(tmp_path):
    steer = np.sin(np.arange(300) / 4) * (np.arange(300) % 50 < 38)
    phase = np.cumsum(np.r_[0, steer])[:, None, None] / 5
    video = (0.5 + 0.4 * np.sin(phase + np.arange(16) * np.pi / 8 + np.zeros((16, 1)))).astype("f")
    model = sta.train(
        video, tmp_path, signed=True, fields=1, image_size=16, latent=4, steps=5, jitter=0
    )
    (found,) = model.annotate(video)
    assert abs(np.corrcoef(found.speed[:, 0], steer)[0, 1]) > 0.95
    assert np.median(np.abs(found.speed[found.probability > 0.5])) == pytest.approx(1, abs=0.1)


@pytest.mark.usefixtures("few_pairs")
@pytest.mark.usefixtures("no_report")
def test_footage_unlike_the_training_footage_is_found_or_pointed_out(inputs, tmp_path):
    folder = inputs / "unfamiliar"
    model = sta.train(folder / "bar.mp4", tmp_path, fields=2, steps=5, latent=32)
    assert model.annotate(folder / "bar.mp4")[0].seen.all()
    for name in ("quarter", "p15", "shifted"):
        with pytest.warns(InputWarning) as said:
            (found,) = model.annotate(folder / f"{name}.mp4")
        assert any("unlike the training footage" in str(warning.message) for warning in said)
        if name == "quarter":  # it is too faint for "off" to mean anything
            assert set(found.reason) == {"unlike the training footage"}
            assert not found.bouts()


def test_fields_from_sparse_moves_are_those_of_plain_ridge_regression():
    torch.manual_seed(0)
    data = _Paths(torch.randn(20, 6, 4).double(), ridge=0.03)
    moves = (torch.randn(20, 5, 3) * (torch.rand(20, 5, 3) < 0.3)).double()
    design = torch.einsum("btk,btd->btkd", moves, data.places).reshape(100, -1)
    weighted = design.T * data.weights.flatten()
    gram = weighted @ design
    gram += 0.03 * gram.diagonal().mean() * torch.eye(15)
    wanted = torch.linalg.solve(gram, weighted @ data.steps.flatten(0, 1))
    torch.testing.assert_close(data.solve(moves).flatten(0, 1), wanted)


def test_projection_is_bounded_least_squares():
    torch.manual_seed(0)
    velocities = torch.randn(2, 5, 3, 40).double()
    steps = (torch.randn(2, 5, 1, 3).double() @ velocities)[:, :, 0]
    found = project(steps, velocities).flatten(0, 1)
    for speeds, step, fields in zip(
        found, steps.flatten(0, 1), velocities.flatten(0, 1), strict=True
    ):
        wanted = optimize.lsq_linear(fields.T, step, (0, 2.5)).x
        np.testing.assert_allclose(speeds, wanted, atol=0.01)
