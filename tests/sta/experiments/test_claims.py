"""The measures of the paper's claims, on fields whose answers are known."""

from types import SimpleNamespace

import pytest
import torch

from unbraid import sta
from unbraid.shared.data import MovingDigits
from unbraid.sta.experiments import _claims


def linear_fields(matrices):
    """Fields v = z M, with no hidden units at work."""
    fields = sta.HelmholtzFields(len(matrices), 2, width=4)
    with torch.no_grad():
        for weights in (fields.potential_out, fields.rotation_out, fields.slope):
            weights.zero_()
        fields.linear.copy_(torch.stack(matrices))
    return fields


def test_the_gradient_share_of_a_linear_field_is_that_of_its_symmetric_part():
    torch.manual_seed(0)
    growth = torch.eye(2)
    turn = torch.tensor([[0.0, 1.0], [-1.0, 0.0]])
    fields = linear_fields([growth, turn, growth + 2 * turn])
    shares = _claims.gradient_shares(fields, torch.randn(800, 1, 2), torch.ones(800, 1, 3) > 0)
    assert shares.tolist() == pytest.approx([1, 0, 1 / 5], abs=0.05)


def test_a_drift_is_a_gradient_whichever_network_holds_it():
    torch.manual_seed(0)
    fields = linear_fields([torch.zeros(2, 2)])
    with torch.no_grad():
        fields.rotation_bias.fill_(9)  # every tanh is 1, so r is constant
        fields.rotation_out.fill_(0.05)
    share = _claims.gradient_shares(fields, torch.randn(100, 1, 2), torch.ones(100, 1, 1) > 0)
    assert share.item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("obeys", "wanted"), [(True, 1), (False, 0)])
def test_speed_control_tells_a_field_that_obeys_from_one_that_does_not(obeys, wanted, monkeypatch):
    monkeypatch.setattr(_claims, "_DRIVEN_DIGITS", 4)
    digits = MovingDigits.bundled()

    def play(frames, moves):
        return digits.render(torch.arange(4), moves if obeys else moves.sign(), 12)

    model = SimpleNamespace(play=play, unit=torch.ones(3), mean=torch.zeros(1))
    config = sta.PRESETS["mnist"].replace(image_size=12)
    scores = _claims.speed_control(model, config, digits, {"rotation": 1, "hue": 2})
    assert scores["speed_control"] == pytest.approx(wanted, abs=0.01)


def test_a_field_without_rotation_has_all_its_motion_in_the_potential(monkeypatch):
    monkeypatch.setattr(_claims, "_FITTING_STEPS", 1)
    monkeypatch.setattr(_claims, "_DRIVEN_DIGITS", 2)
    config = sta.PRESETS["digits-cpu"].replace(image_size=8, latent=4, width=8, clip_steps=2)
    model = sta.build_model(config).eval()
    digits = MovingDigits.bundled()
    model.adapt(digits.draw(8, 2, 8, 0).frames)
    with torch.no_grad():
        model.motion.out.bias += 9
        model.fields.slope.normal_()
        model.fields.linear.zero_()
        model.fields.rotation_out.zero_()
    scores = _claims.claim_scores(model, config, digits)
    for motion in digits.motions:
        assert scores[f"gradient_share_{motion}"] == pytest.approx(1)
        assert scores[f"rotational_alone_{motion}"] == pytest.approx(1)
        assert scores[f"potential_alone_{motion}"] != pytest.approx(1)


def test_late_gain_is_the_fall_between_the_last_two_twelfths():
    history = [{"step": step, "val_loss": 500 - 2 * step} for step in range(0, 121, 5)]
    assert _claims.late_gain(history, 120) == {"late_gain": 20}
