import itertools

import pytest
import torch
from scipy import stats
from torch.distributions import Bernoulli, Normal

from unbraid.shared.data import MovingDigits
from unbraid.sta import PRESETS, HelmholtzFields, build_model
from unbraid.sta.losses import _terms
from unbraid.sta.recipes.vae import Objective

SMALL = {"image_size": 8, "clip_steps": 3, "latent": 4, "width": 16, "motion_width": 16}
CLIPS = MovingDigits.bundled().draw(6, 3, 8, seed=0)


def small_model(preset="digits-cpu", **changes):
    model = build_model(config := PRESETS[preset].replace(**SMALL | changes))
    model.config = config
    model.adapt(CLIPS.frames)
    if model.config.recipe == "linear":
        model.fit_linear(CLIPS.frames)
    return model


def markov_log_prior(chain, first, switch):
    rates = [first, *(1 - switch if before else switch for before in chain[:-1])]
    return stats.bernoulli.logpmf(chain, rates).sum()


def test_spike_kl_equals_the_sum_over_all_chains():
    logits, total = torch.randn(1, 4, 1).double() * 2, 0
    for chain in itertools.product((0, 1), repeat=4):
        spikes = torch.tensor(chain).double().view(1, 4, 1)
        log_q, log_p = (
            Bernoulli(logits=logits).log_prob(spikes).sum(),
            markov_log_prior(chain, 0.37, 0.1),
        )
        assert _terms.spike_log_prior(spikes, 0.37, 0.1).item() == pytest.approx(log_p)
        total += log_q.exp() * (log_q - log_p)
    assert _terms.spike_kl(logits, 0.37, 0.1).item() == pytest.approx(total.item())


def test_relaxed_spikes_are_exact_draws_with_a_gradient():
    logits = torch.tensor([-2.0, 0.0, 1.0], requires_grad=True)
    spikes = _terms.relaxed_spikes(logits.expand(20_000, 3), 0.5)
    assert set(spikes.unique().tolist()) == {0, 1}
    torch.testing.assert_close(spikes.mean(0), logits.sigmoid(), atol=0.01, rtol=0)
    assert (torch.autograd.grad(spikes.sum(), logits)[0] > 0).all()


def test_frame_likelihood_is_gaussian():
    decoded, frames = torch.rand(2, 2, 3, 3, 4, 4).double()
    wanted = stats.norm.logpdf(frames, decoded, 0.2).reshape(2, -1).sum(1)
    found = _terms.frame_log_likelihood(decoded, frames, torch.tensor(0.2).double())
    assert found.tolist() == pytest.approx(wanted)


def path_kl(fields, start, moves, diffusion):
    path = fields.follow(start.rsample(), moves)
    values = fields(path[:, :-1], torch.arange(moves.shape[1]))
    return _terms.path_kl(start, path, moves, values, diffusion).mean()


def test_path_kl_is_exact_for_a_uniform_expansion():
    fields = HelmholtzFields(1, 3, 2).requires_grad_(False)
    for parameter in fields.parameters():
        parameter.zero_()
    fields.linear[0] = 0.2 * torch.eye(3)
    start = Normal(torch.full((200_000, 3), 0.5), 0.7)
    wanted = sum(
        3
        * torch.distributions.kl_divergence(
            Normal(0.5 * 1.2**t, 0.7 * 1.2**t), Normal(0, (1 + 0.2 * t) ** 0.5)
        )
        for t in (1, 2)
    )
    found = path_kl(fields, start, torch.ones(200_000, 2, 1, 1), torch.tensor([0.1]))
    assert found.item() == pytest.approx(wanted.item(), abs=0.02)


def test_minimising_the_path_kl_alone_leaves_it_near_zero():
    """The first-order form of the density would fall without bound."""
    fields, log_diffusion = HelmholtzFields(2, 8, 16, 3), torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.Adam([*fields.parameters(), log_diffusion], 3e-3)
    start, values = Normal(torch.zeros(256, 8), 1), []
    for _ in range(500):
        loss = path_kl(fields, start, torch.randint(2, (256, 3, 2, 1)).float(), log_diffusion.exp())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        values.append(loss.item())
    assert values[0] > 5
    assert abs(sum(values[-50:]) / 50) < 1


POTENTIAL = {f"fields.potential_{name}" for name in ("in", "bias", "time", "out")}
ROTATION = {f"fields.rotation_{name}" for name in ("in", "bias", "out")}
PATH = {"encoder", "motion", "fields.linear", "fields.slope", *POTENTIAL, *ROTATION}
REACH = {
    "frames": PATH | {"decoder"},
    "start_kl": {"encoder"},
    "spike_kl": {"motion"},
    "slab_kl": {"motion"},
    "path_kl": PATH | {"log_diffusion"},
    "divergence": PATH,
    "hamilton_jacobi": PATH | {"fields.drift"},
    "replay": {"motion"},
}


@pytest.mark.parametrize("term", REACH)
def test_each_term_moves_the_parameters_that_it_should(term):
    model = small_model()
    terms = Objective(model, model.config, stage_one_steps=0)(CLIPS, 0).terms
    assert terms.keys() == REACH.keys()
    terms[term].backward()
    moved = [name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()]
    assert {n if n.startswith("fields") else n.split(".")[0] for n in moved} == REACH[term]


@pytest.mark.parametrize(("step", "free"), [(4, False), (5, True)])
def test_speeds_only_learn_in_stage_two(step, free):
    model = small_model()
    Objective(model, model.config, stage_one_steps=5)(CLIPS, step).total.backward()
    by_output = model.motion.out.weight.grad.view(3, 3, -1).abs().sum(-1) > 0
    assert by_output.tolist() == [[free, free, True]] * 3
    assert (model.eval().infer(CLIPS.frames).speed != 1).any() == free


@pytest.mark.parametrize("preset", ["digits-cpu", "footage-cpu"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"separate_spikes": True}, {"coefficients": "dense"}, {"coefficients": "supervised"}],
)
def test_every_variant_has_finite_gradients_under_autocast(preset, changes):
    model = small_model(preset, fields=3, **changes)
    with torch.autocast("cpu", torch.bfloat16):
        total = Objective(model, model.config, stage_one_steps=0)(CLIPS, 0).total
    total.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert model.eval().infer(CLIPS.frames).moves.shape == (
        6,
        3,
        3,
        1 + model.config.separate_spikes,
    )


def test_equal_frames_have_no_spike():
    still = CLIPS.frames[:, :1].expand(-1, 4, -1, -1, -1)
    assert small_model().eval().infer(still).probability.max() < 1e-6


def test_the_likelihood_bound_reaches_the_true_marginal():
    """The oracle samples the prior. A wide likelihood lets both converge."""
    model = small_model(latent=1, fields=1, noise=2.0).eval().requires_grad_(False)
    model.speeds_free.fill_(True)
    model.encoder.out.bias[1] = 4
    model.motion.out.bias[:2] = torch.tensor([0.2, 1.5])
    model.fields.slope.fill_(1.5)
    model.decoder.hidden[0].weight *= 6
    clip, count = CLIPS.frames[:1], 20_000
    spikes = [torch.rand(count, 1) < 0.37]
    for _ in range(2):
        spikes.append(spikes[-1] ^ (torch.rand(count, 1) < 0.1))
    moves = torch.stack(spikes, 1) * torch.distributions.Laplace(1, 0.1).sample((count, 3, 1))
    decoded = model.decode(model.fields.follow(torch.randn(count, 1), moves))
    each = Normal(decoded, 2 * model.spread).log_prob(clip).flatten(1).sum(1)
    true = each.logsumexp(0) - torch.tensor(count).log()
    bounds = Objective(model, model.config).log_likelihood(
        clip.expand(2000, -1, -1, -1, -1), samples=10
    )
    assert bounds.mean() < true
    assert bounds.logsumexp(0) - torch.tensor(2000).log() == pytest.approx(true.item(), abs=0.1)
