"""The ops under forward-mode derivatives and `torch.func`, against finite differences."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from unbraid.shared.ops import kernel_log_density, mixture_step, slot_attention_step


def attention(x):
    return slot_attention_step(x[None, :2], x[None], x[None].sin()).updates


def mixture(x):
    means = x[None, :2]
    return mixture_step(means, means.exp(), means[..., 0], x[None], x[None].sin()).var


def density(x):
    return kernel_log_density(x, tau=0.7)


FUNCTIONS = pytest.mark.parametrize("function", [attention, mixture, density])


def slope(function, x, direction, step=1e-5):
    x, direction = x.double(), direction.double()
    return ((function(x + step * direction) - function(x - step * direction)) / (2 * step)).float()


@FUNCTIONS
def test_forward_mode_gives_the_directional_derivative(function):
    x, direction = torch.randn(2, 7, 3)
    wanted = slope(function, x, direction)
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent
    assert wanted.abs().max() > 0.01
    assert_close(dual, wanted, atol=1e-4, rtol=1e-3)
    assert_close(torch.func.jvp(function, (x,), (direction,))[1], wanted, atol=1e-4, rtol=1e-3)


@FUNCTIONS
@pytest.mark.parametrize("transform", [torch.func.jacfwd, torch.func.jacrev])
def test_jacobians_agree_with_finite_differences(function, transform):
    x, direction = torch.randn(2, 7, 3)
    found = (transform(function)(x) * direction).sum((-2, -1))
    assert_close(found, slope(function, x, direction), atol=1e-4, rtol=1e-3)


@FUNCTIONS
def test_vmap_equals_a_loop(function):
    batch = torch.randn(4, 7, 3)
    assert_close(torch.func.vmap(function)(batch), torch.stack([function(x) for x in batch]))
