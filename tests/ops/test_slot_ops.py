import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from unbraid.shared import InputError
from unbraid.shared.ops import mixture_step, slot_attention_step

OPS = [slot_attention_step, mixture_step]
BACKENDS = ["reference", "fused"]


def arguments(op, shape=(2, 13, 3, 5), dtype=torch.float64, *, tied=False):
    B, N, K, D = shape
    q, k, v = (torch.randn(B, n, D, dtype=dtype) for n in (K, N, N))
    middle = [
        torch.rand(B, K, D, dtype=dtype) + 0.5,
        torch.randn(B, K, dtype=dtype).log_softmax(-1),
    ]
    tensors = [q, *(middle if op is mixture_step else []), k, k if tied else v]
    return [tensor.requires_grad_() for tensor in tensors]


def values_and_gradients(op, tensors, backend):
    outputs = op(*tensors, backend=backend)
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator)).sum() for out in outputs)
    return list(outputs), list(torch.autograd.grad(loss, tensors))


def in_double(tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("shape", [(2, 13, 3, 5), (1, 1, 1, 1), (3, 2, 6, 4), (5, 4100, 2, 64)])
def test_fused_equals_reference(op, tied, shape):
    tensors = arguments(op, shape, tied=tied)
    assert_close(*(values_and_gradients(op, tensors, backend) for backend in BACKENDS))


@pytest.mark.parametrize("op", OPS)
def test_strided_inputs_and_wider_values(op):
    tensors = arguments(op)
    tensors[-2] = torch.randn(2, 5, 13, dtype=torch.float64).mT.requires_grad_()
    tensors[-1] = torch.randn(2, 26, 7, dtype=torch.float64)[:, ::2].requires_grad_()
    assert_close(*(values_and_gradients(op, tensors, backend) for backend in BACKENDS))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_gradcheck(op, backend):
    def separate(*tensors):
        return tuple(op(*tensors, eps=1e-2, backend=backend))

    tensors = arguments(op, (2, 6, 3, 2))
    assert torch.autograd.gradcheck(separate, tensors)
    assert torch.autograd.gradcheck(lambda *given: separate(*given, given[-1]), tensors[:-1])


@pytest.mark.parametrize("backend", BACKENDS)
def test_slot_attention_equals_a_loop(backend):
    q, k, v = arguments(slot_attention_step)
    updates, attention = slot_attention_step(q, k, v, eps=0.1, backend=backend)
    for b in range(2):
        odds = torch.stack([(q[b] @ key).exp() for key in k[b]])
        shares = odds / odds.sum(1, keepdim=True)
        assert_close(attention[b], shares)
        for j in range(3):
            assert_close(updates[b, j], (shares[:, j] + 0.1) @ v[b] / (shares[:, j] + 0.1).sum())


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
@pytest.mark.parametrize("backend", BACKENDS)
def test_mixture_step_is_one_round_of_scikit_learns_em(backend):
    mixture = pytest.importorskip("sklearn.mixture")
    q, var, log_weight, x, _ = (t.detach() for t in arguments(mixture_step, (2, 200, 3, 5)))
    step = mixture_step(q, var, log_weight, x, x, eps=0, var_floor=1e-3, backend=backend)
    for b in range(2):
        fitted = mixture.GaussianMixture(
            3,
            covariance_type="diag",
            max_iter=1,
            reg_covar=1e-3,
            means_init=q[b].numpy(),
            precisions_init=1 / var[b].numpy(),
            weights_init=log_weight[b].exp().numpy(),
        ).fit(x[b].numpy())
        assert_close(step.mean[b].numpy(), fitted.means_)
        assert_close(step.var[b].numpy(), fitted.covariances_)
        assert_close(step.weight[b].numpy(), fitted.weights_)


@pytest.mark.parametrize("tied", [False, True])
def test_mixture_step_far_from_the_origin(tied):
    tensors = [t.detach() for t in arguments(mixture_step, (2, 300, 4, 16), torch.float32)]
    for i in (0, 3, 4):
        tensors[i] += 1000
    if tied:
        tensors[4] = tensors[3]
    exact = in_double(tensors)
    if tied:
        exact[4] = exact[3]
    actual = values_and_gradients(mixture_step, [t.requires_grad_() for t in tensors], "fused")
    wanted = values_and_gradients(mixture_step, exact, "reference")
    assert_close(actual, wanted, atol=2e-4, rtol=1e-4, check_dtype=False)


def test_slot_attention_far_from_the_origin():
    q, k, v = (t.detach() for t in arguments(slot_attention_step, dtype=torch.float32))
    tensors = (q / 1000, k + 1000, v + 1000)
    wanted = slot_attention_step(*in_double(tensors), backend="reference")
    assert_close(slot_attention_step(*tensors), wanted, atol=1e-5, rtol=1e-5, check_dtype=False)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("cause", ["far", "no weight"])
def test_an_empty_slot_takes_the_moments_of_all_tokens(backend, cause):
    tensors = q, _, log_weight, _, v = arguments(mixture_step, dtype=torch.float32)
    with torch.no_grad():
        q[:, 0] = 1e4 if cause == "far" else q[:, 0]
        log_weight[:, 0] = -torch.inf if cause == "no weight" else log_weight[:, 0]
    (mean, var, weight, _), gradients = values_and_gradients(mixture_step, tensors, backend)
    assert (weight[:, 0] == 0).all()
    assert_close(mean[:, 0], v.mean(1))
    assert_close(var[:, 0], v.var(1, correction=0) + 1e-6)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_empty_attention_slot_takes_the_mean(backend):
    q, k, v = torch.zeros(1, 2, 3), torch.ones(1, 9, 3), torch.randn(1, 9, 3)
    q[:, 0] = -1e4
    updates, attention = slot_attention_step(q, k, v, backend=backend)
    assert (attention[..., 0] == 0).all()
    assert_close(updates[:, 0], v.mean(1))


def test_identical_tokens_leave_the_floor_as_variance():
    q, var, log_weight, *_ = arguments(mixture_step, dtype=torch.float32)
    token = (7 * torch.randn(2, 1, 5)).requires_grad_()
    tokens = token.expand(2, 50, 5)
    for _ in range(3):
        q, var, weight, _ = mixture_step(q, var, log_weight, tokens, tokens)
        log_weight = (weight + 1e-8).log()
    assert_close(q, token.expand_as(q))
    assert_close(var, torch.full_like(var, 1e-6), atol=1e-9, rtol=0)
    assert_close(
        torch.autograd.grad(q.sum(), token)[0], torch.full_like(token, 3), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_loses_no_precision(op, dtype):
    tensors = arguments(op, (2, 200, 4, 16), dtype)
    with torch.autocast("cpu", torch.bfloat16):
        values = op(*tensors)
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator)).sum() for out in values)
    gradients = list(torch.autograd.grad(loss, tensors))
    wanted = values_and_gradients(op, in_double(tensors), "reference")
    assert {value.dtype for value in values} == {torch.float32}
    assert_close(list(values), wanted[0], atol=1e-5, rtol=1e-4, check_dtype=False)
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    assert_close(gradients, wanted[1], atol=1e-4, rtol=tolerance, check_dtype=False)


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.parametrize("op", OPS)
def test_only_the_reference_builds_the_broadcast_tensor(op):
    B, N, K, D = 2, 64, 6, 16
    largest = {}
    for backend in ("reference", "fused", "auto"):
        with Largest() as watch:
            values_and_gradients(op, arguments(op, (B, N, K, D)), backend)
        largest[backend] = watch.elements
    assert largest == {"reference": B * N * K * D, "fused": B * N * D, "auto": B * N * D}


@pytest.mark.parametrize("op", OPS)
def test_mistakes_are_named(op):
    tensors = arguments(op)
    with pytest.raises(InputError, match="no 'fast' backend"):
        op(*tensors, backend="fast")
    with pytest.raises(InputError, match=r"q \(2, 5, 3\)"):
        op(tensors[0].mT, *tensors[1:])
