import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from unbraid.shared import InputError
from unbraid.shared.ops import kernel_log_density


def points(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def value_and_gradients(tensors, backend, **options):
    out = kernel_log_density(*tensors, backend=backend, **{"tau": 0.7, **options})
    weights = torch.linspace(-1, 2, len(out), dtype=out.dtype)
    return out, torch.autograd.grad(out @ weights, tensors)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_it_is_scikit_learns_estimate_without_its_constant(backend):
    neighbors = pytest.importorskip("sklearn.neighbors")
    x, y = torch.randn(9, 3).double(), torch.randn(14, 3).double()
    wanted = neighbors.KernelDensity(bandwidth=0.7**0.5).fit(y.numpy()).score_samples(x.numpy())
    actual = kernel_log_density(x, y, tau=0.7, backend=backend) - 1.5 * math.log(2 * math.pi * 0.7)
    assert_close(actual.numpy(), wanted)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_excluding_self_is_leaving_one_out(backend):
    x = points(6, 2)
    wanted = [kernel_log_density(x[i, None], x[torch.arange(6) != i], tau=2) for i in range(6)]
    assert_close(
        kernel_log_density(x, tau=2, exclude_self=True, backend=backend), torch.cat(wanted)
    )


@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("shapes", [[(2, 1)], [(13, 5)], [(1100, 3)], [(700, 2), (700, 2)]])
def test_fused_equals_reference_across_tiles(shapes, exclude_self):
    tensors = [points(*shape) for shape in shapes]
    assert_close(
        *(
            value_and_gradients(tensors, b, exclude_self=exclude_self)
            for b in ("fused", "reference")
        )
    )


def test_gradcheck():
    assert torch.autograd.gradcheck(
        lambda x, y: kernel_log_density(x, y, tau=0.5), (points(5, 2), points(7, 2))
    )
    assert torch.autograd.gradcheck(
        lambda x: kernel_log_density(x, tau=0.5, exclude_self=True), points(5, 2)
    )


@pytest.mark.parametrize(("scale", "offset"), [(30, 0), (1, 1000), (0, 3)])
@pytest.mark.parametrize("exclude_self", [False, True])
def test_far_apart_far_away_and_identical_points_under_autocast(scale, offset, exclude_self):
    x = (scale * torch.randn(40, 8) + offset).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        out = kernel_log_density(x, tau=0.7, exclude_self=exclude_self)
    (gradient,) = torch.autograd.grad(out @ torch.linspace(-1, 2, 40), x)
    wanted = value_and_gradients([x.double()], "reference", exclude_self=exclude_self)
    assert_close(
        (out, (gradient,)), wanted, rtol=2e-3, atol=1e-3 * max(scale, 0.1), check_dtype=False
    )


def test_memory_is_linear_in_the_points_backward_included():
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.elements = max(
                self.elements, *(t.numel() for t in tree_leaves(result) if torch.is_tensor(t)), 0
            )
            return result

    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    )
    with Largest() as watch, hooks:
        value_and_gradients([points(9000, 4, dtype=torch.float32)], "auto")
    assert watch.elements <= 64 * 9000
    assert sum(saved) <= 32 * 9000


def test_mistakes_are_named():
    with pytest.raises(InputError, match="positive tau"):
        kernel_log_density(points(3, 2), tau=0)
    with pytest.raises(InputError, match="no points"):
        kernel_log_density(points(1, 2), tau=1, exclude_self=True)
    with pytest.raises(InputError, match=r"y \(3, 4\)"):
        kernel_log_density(points(3, 2), points(3, 4), tau=1)
