import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from unbraid.sta import HelmholtzFields
from unbraid.sta.evaluation._scores import missed_motion
from unbraid.sta.layers._vae import Motion
from unbraid.sta.losses import divergence_loss
from unbraid.sta.recipes.linear import _fitting


def random_fields(count, latent, width, horizon=4):
    fields = HelmholtzFields(count, latent, width, horizon).double()
    for parameter in fields.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return fields


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 6))
def test_closed_forms_equal_autograd(count, latent, width):
    torch.manual_seed(0)
    fields, jacobian = random_fields(count, latent, width), torch.func.jacrev
    points, times = torch.randn(3, latent).double(), torch.tensor([0.0, 1.0, 2.5]).double()
    together = fields(points, times)
    for i, (z, t) in enumerate(zip(points, times, strict=True)):
        hessian = jacobian(jacobian(fields.potential))(z, t)
        turning = jacobian(lambda z, t: fields(z, t).rotation)(z, t)
        wanted = {
            "gradient": jacobian(fields.potential)(z, t),
            "rate": jacobian(fields.potential, 1)(z, t),
            "laplacian": hessian.diagonal(dim1=1, dim2=2).sum(-1),
            "divergence": turning.diagonal(dim1=1, dim2=2).sum(-1),
        }
        for name, value in wanted.items():
            torch.testing.assert_close(getattr(together, name)[i], value, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("parts", [(), (1,), (2,)])
def test_a_path_is_the_sum_of_its_steps(parts):
    fields, z = random_fields(3, 5, 6), torch.randn(2, 5).double()
    moves = torch.randn(2, 6, 3, *parts).double() / 3
    path = fields.follow(z, moves)
    for t in range(6):
        values = fields(z, torch.tensor(min(t, 3)).double())
        move = moves[:, t].reshape(2, 3, -1)
        z = z + (move[..., :1] * values.gradient + move[..., -1:] * values.rotation).sum(1)
        torch.testing.assert_close(path[:, t + 1], z)


def test_fields_keep_their_precision_under_autocast():
    fields, z, moves = random_fields(3, 5, 6).float(), torch.randn(2, 5), torch.rand(2, 4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        path = fields.follow(z, moves)
    assert torch.equal(path, fields.follow(z, moves))


@pytest.mark.slow
def test_a_known_field_is_split_into_its_two_parts():
    """A source and a vortex. Both fade with distance, which makes the least such split unique."""
    line = torch.linspace(-3.5, 3.5, 22)
    z, t = torch.cartesian_prod(line, line), torch.zeros(())
    source, vortex = (z - torch.tensor([x, 0.0]) for x in (-0.5, 0.5))
    gradient = source * (-source.square().sum(1, True) / 2).exp()
    rotation = vortex.flip(1) * torch.tensor([-1, 1]) * (-vortex.square().sum(1, True) / 2).exp()
    fields = HelmholtzFields(1, 2, 48)
    torch.nn.init.normal_(fields.potential_bias)
    torch.nn.init.normal_(fields.rotation_bias)
    optimiser = torch.optim.Adam(fields.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 2500)
    for _ in range(2500):
        values = fields(z, t)
        found = values.gradient[:, 0], values.rotation[:, 0]
        loss = (sum(found) - gradient - rotation).square().mean() + divergence_loss(values)
        optimiser.zero_grad()
        (loss + 0.02 * sum(part.square().mean() for part in found)).backward()
        optimiser.step()
        schedule.step()
    for part, true in zip(found, (gradient, rotation), strict=True):
        assert (part - true).square().sum() < 0.05 * true.square().sum()


def test_projection_is_non_negative_least_squares():
    velocities, steps = torch.randn(20, 3, 64).double(), torch.randn(20, 64).double()
    wanted = [nnls(v.T, step)[0].tolist() for v, step in zip(velocities, steps, strict=True)]
    found = _fitting.project(steps, velocities)
    torch.testing.assert_close(found, torch.tensor(wanted).double(), atol=1e-4, rtol=0)


def test_least_squares_finds_two_linear_motions():
    true = torch.randn(2, 8, 8) / 20
    true, paths = true - true.mT, [torch.randn(300, 8)]
    on = (torch.rand(300, 1, 2) < 0.5).float()
    for _ in range(4):
        paths.append(paths[-1] + torch.einsum("bk,bd,kde->be", on[:, 0], paths[-1], true))
    found = _fitting.affine_fields(torch.stack(paths, 1), 2)[:, :-1]
    alike = torch.cosine_similarity(found.flatten(1)[:, None], true.flatten(1), dim=-1)
    assert alike.amax(0).min() > 0.98


def test_a_faint_fade_without_a_field_is_missed_motion_and_noise_is_not():
    fade = 0.5 + 0.002 * torch.arange(5.0)[:, None, None, None].expand(2, -1, 3, 8, 8)
    off, on = (Motion(torch.full((2, 4, 3), chance), None, None) for chance in (0.1, 0.9))
    assert (missed_motion(fade, off), missed_motion(fade, on)) == (1, 0)
    assert missed_motion(torch.rand_like(fade), off) == missed_motion(0 * fade, off) == 0
