import json
import os
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from unbraid.shared import InputError
from unbraid.shared.ops import _backends, kernel_log_density, mixture_step, slot_attention_step
from unbraid.shared.ops._compiled import attention, library

SLOT_OPS = [slot_attention_step, mixture_step]
OPS = [*SLOT_OPS, kernel_log_density]
TOLERANCE = {torch.float32: 2e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}


def arguments(op, device, shape=(2, 150, 5, 20), dtype=torch.float32, *, tied=False):
    """Inputs at a scale where every token is shared, so that no gradient vanishes."""
    B, N, K, D = shape
    if op is kernel_log_density:
        tensors = [torch.randn(n, D) * D**-0.25 for n in (N, N + K)]
    else:
        q, var = torch.randn(B, K, D) * D**-0.5, (torch.randn(B, K, D) * D**-0.5 / 2).exp()
        middle = [var, torch.randn(B, K)] if op is mixture_step else []
        tensors = [q, *middle, torch.randn(B, N, D), torch.randn(B, N, D)]
    tensors = [tensor.to(device, dtype) for tensor in tensors]
    return [*tensors[:-1], tensors[-2]] if tied else tensors


def call(op, *tensors, **options):
    if op is kernel_log_density:
        return [op(*tensors, **{"tau": 0.7, **options})]
    return list(op(*tensors, **options))


def results(function, tensors, dtype=None, only=None):
    """The outputs, then the gradients of a random sum of them (or of one)."""
    leaves = {id(t): t.detach().to(dtype or t.dtype).requires_grad_() for t in tensors}
    outputs = function(*(leaves[id(t)] for t in tensors))
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(out.shape, generator=generator).bfloat16().to(out) for out in outputs]
    chosen = slice(None) if only is None else slice(only, only + 1)
    gradients = torch.autograd.grad(
        outputs[chosen], list(leaves.values()), weights[chosen], materialize_grads=True
    )
    return [*outputs, *gradients]


def assert_matches_reference(op, tensors, backend="triton", only=None, **options):
    actual = results(partial(call, op, backend=backend, **options), tensors, only=only)
    exact = partial(call, op, backend="reference", **options)
    for found, wanted in zip(actual, results(exact, tensors, torch.float64, only), strict=True):
        assert found.dtype == tensors[0].dtype
        scale = max(float(wanted.detach().abs().max()), 1e-2)
        assert_close(found.double(), wanted, rtol=0, atol=TOLERANCE[found.dtype] * scale)


def heavy(*values):
    """A case that takes the interpreter seconds, and a GPU no time."""
    return pytest.param(*values, marks=() if torch.cuda.is_available() else pytest.mark.slow)


@pytest.mark.parametrize("op", SLOT_OPS)
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1),
        (3, 300, 7, 50),
        (1, 129, 17, 33),
        heavy((2, 70, 64, 19)),
        heavy((1, 20, 3, 1024)),
        (1, 2200, 2, 4),
    ],
    ids=str,
)
def test_slot_kernels_match_the_reference(op, tied, shape, device):
    assert_matches_reference(op, arguments(op, device, shape, tied=tied), eps=1e-3)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize(
    ("count", "width"), [(2, 1), (33, 5), (140, 40), heavy(300, 70), heavy(9, 1024)]
)
def test_density_kernels_match_the_reference(count, width, tied, exclude_self, device):
    shape = (1, count, 0 if exclude_self else 41, width)
    tensors = arguments(kernel_log_density, device, shape, tied=tied)
    assert_matches_reference(kernel_log_density, tensors, exclude_self=exclude_self)


def test_a_density_program_walks_several_tiles(device, monkeypatch):
    monkeypatch.setattr("unbraid.shared.ops._triton.density._ENOUGH_PROGRAMS", 4)
    tensors = arguments(kernel_log_density, device, (1, 200, 0, 6), tied=True)
    assert_matches_reference(kernel_log_density, tensors, exclude_self=True)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("backend", ["fused", "triton"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision(op, backend, dtype, device):
    assert_matches_reference(op, arguments(op, device, dtype=dtype), backend)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("backend", ["fused", "triton"])
def test_non_contiguous_inputs(op, backend, device):
    *slots, k, v = arguments(op, device)
    slots = [tensor[:1].expand_as(tensor) for tensor in slots]
    v = v.repeat_interleave(2, -2)[..., ::2, :] if op is kernel_log_density else v[..., 1::3]
    assert_matches_reference(op, [*slots, k.mT.contiguous().mT, v], backend)


@pytest.mark.parametrize("backend", ["fused", "triton"])
@pytest.mark.parametrize(
    ("op", "output"),
    [(slot_attention_step, 0), (slot_attention_step, 1), *((mixture_step, i) for i in range(4))],
)
def test_gradients_flow_through_each_output_alone(op, output, backend, device):
    assert_matches_reference(op, arguments(op, device, (1, 40, 3, 6)), backend, only=output)


def test_far_from_the_origin_and_with_an_empty_slot(device):
    q, var, log_weight, k, _ = arguments(mixture_step, device)
    log_weight[:, 1] = -torch.inf
    k = k + 300
    assert_matches_reference(mixture_step, [q + 300, var, log_weight, k, k])


@pytest.mark.parametrize("exclude_self", [False, True])
def test_points_too_far_apart_for_exp(exclude_self, device):
    x = 12 * torch.randn(40, 8, device=device)
    assert_matches_reference(kernel_log_density, [x, x], exclude_self=exclude_self)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("backend", ["fused", "triton"])
@pytest.mark.parametrize(("tied", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_opcheck(op, backend, tied, dtype, device):
    tensors = [t.requires_grad_() for t in arguments(op, device, (2, 9, 3, 4), dtype)]
    options = {slot_attention_step: [1e-8], mixture_step: [1e-8, 1e-6]}.get(op, [0.7, False])
    given = (*tensors[:-1], None if tied else tensors[-1], *options, backend)
    verdicts = torch.library.opcheck(getattr(torch.ops.unbraid, op.__name__).default, given)
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["auto", pytest.param("triton", marks=pytest.mark.slow)])
def test_the_ops_compile_as_one_graph(backend, device):
    def rounds(q, var, log_weight, k, v):
        step = mixture_step(q, var, log_weight, k, k, backend=backend)
        updates, attention = slot_attention_step(step.mean, k, v, backend=backend)
        return [*step, attention, kernel_log_density(updates[0], tau=0.5, backend=backend)]

    tensors = arguments(mixture_step, device, (2, 12, 3, 4))
    compiled = torch.compile(rounds, fullgraph=True)
    assert_close(results(compiled, tensors), results(rounds, tensors), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("backend", ["fused", "triton"])
def test_under_autocast_half_inputs_give_float32_results(op, backend, device):
    tensors = arguments(op, device, (1, 40, 3, 6), torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16):
        actual = call(op, *tensors, backend=backend)
    wanted = call(op, *(tensor.float() for tensor in tensors), backend="reference")
    assert_close(actual, wanted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("op", OPS)
def test_second_derivatives_are_refused_and_not_wrong(op, device):
    tensors = [t.requires_grad_() for t in arguments(op, device, (1, 5, 2, 2))]
    out = call(op, *tensors, backend="fused")[0].square().sum()
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(out, tensors[0], create_graph=True)[0].sum().backward()


@pytest.fixture(params=["AVX512", "AVX2", "DEFAULT"])
def instructions(request, monkeypatch):
    """The C++ kernels, for each set of instructions that this processor has."""
    if isinstance(library.library(), str):
        pytest.skip(f"no C++ kernels: {library.library()}")
    own = torch.backends.cpu.get_cpu_capability()
    if request.param not in {own, "DEFAULT", "AVX2" if own == "AVX512" else own}:
        pytest.skip(f"this processor lacks {request.param}")
    built = library.build(library._INSTRUCTIONS.get(request.param, ()))
    monkeypatch.setattr(library, "library", lambda: built)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tied", [False, True])
def test_cpp_kernels_match_the_reference(op, tied, instructions):
    shapes = [(1, 1, 1, 1), (3, 300, 7, 50), (1, 129, 17, 33), (2, 64, 70, 32), (1, 20, 3, 1100)]
    for shape in (*shapes, (2, 1100, 2, 4)):  # the last has several spans, and groups of tiles
        options = {} if op is kernel_log_density else {"eps": 1e-3}
        assert_matches_reference(op, arguments(op, "cpu", shape, tied=tied), "compiled", **options)
    for dtype in (torch.bfloat16, torch.float16):
        assert_matches_reference(op, arguments(op, "cpu", dtype=dtype, tied=tied), "compiled")
    for only in range({slot_attention_step: 2, mixture_step: 4}.get(op, 1)):
        assert_matches_reference(op, arguments(op, "cpu", tied=tied), "compiled", only)
    *slots, k, v = arguments(op, "cpu")
    slots = [tensor[:1].expand_as(tensor) for tensor in slots]
    wide = torch.cat([v, v], -1)[..., 3:23]
    for tokens in ([k.mT.contiguous().mT, wide], [wide, wide if tied else k]):
        assert_matches_reference(op, [*slots, *tokens], "compiled")


def test_cpp_kernels_on_awkward_values(instructions):
    q, var, log_weight, k, v = arguments(mixture_step, "cpu")
    log_weight[:, 1], far = -torch.inf, k + 300
    assert_matches_reference(mixture_step, [q + 300, var, log_weight, far, v[..., :7]], "compiled")
    k[0, 5, 2] = torch.nan
    mean = mixture_step(q, var, log_weight, k, v, backend="compiled").mean
    assert mean[0].isnan().all()
    assert mean[1].isfinite().all()
    x = 12 * torch.randn(100, 8)
    for y in (x, x + 0.1):
        assert_matches_reference(kernel_log_density, [x, y], "compiled", exclude_self=True)
    x[3, 0] = torch.nan
    assert kernel_log_density(x + 0, x[4:], tau=1, backend="compiled")[3].isnan()


@pytest.mark.parametrize("op", OPS)
def test_cpp_kernels_give_the_same_bits_on_any_number_of_threads(op, instructions):
    tensors, before, found = arguments(op, "cpu", (3, 1500, 5, 20)), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(partial(call, op, backend="compiled"), tensors))
    finally:
        torch.set_num_threads(before)
    assert_close(*found, rtol=0, atol=0)


@pytest.fixture
def launches(monkeypatch, device):
    """Makes `auto` see a GPU afresh, and lists the shape of each Triton forward's last input."""
    seen, real = [], _backends._triton

    def counted(op):
        def forward(*given):
            seen.append(given[len(op.inputs) - 2].shape)
            return real(op).forward(*given)

        return real(op)._replace(forward=forward)

    monkeypatch.setattr(_backends, "_wants_triton", lambda _: True)
    monkeypatch.setattr(_backends, "_verdicts", {})
    if device.type == "cpu":  # the interpreter would take minutes
        monkeypatch.setattr(_backends, "_TRIAL_TOKENS", 144)
    monkeypatch.setattr(_backends, "_triton", counted)
    return seen


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_auto_proves_a_kernel_once_and_draws_none_of_the_users_noise(op, dtype, launches, device):
    tensors, state = arguments(op, device, (1, 30, 3, 6), dtype), torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The Triton kernel")
        assert_matches_reference(op, tensors, "auto")
        call(op, *tensors)
    assert [shape == tensors[-2].shape for shape in launches] == [False, True, True]
    assert torch.equal(state, torch.get_rng_state())


def test_each_layout_is_proven_on_its_like(launches, device):
    q, k, _ = arguments(slot_attention_step, device, (1, 30, 3, 6))
    shifted = torch.cat([k, k], -1)[..., 1:7]
    for keys in (k, shifted, shifted, k.mT.contiguous().mT):
        assert_matches_reference(slot_attention_step, [q, keys, keys], "auto")
    assert list(_backends._verdicts.values()) == [True] * 3


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("fault", ["forward", "backward", "crash"])
def test_auto_gives_up_a_faulty_kernel_with_one_warning(op, fault, launches, monkeypatch, device):
    def faulty(described):
        def wrong(*given):
            if fault == "crash":
                raise RuntimeError("no compiler")
            *others, last = getattr(described.fused, fault)(*given)
            return [*others, 1.02 * last]

        return described.fused._replace(**{fault.replace("crash", "forward"): wrong})

    monkeypatch.setattr(_backends, "_triton", faulty)
    tensors = arguments(op, device, (1, 30, 3, 6))
    with pytest.warns(RuntimeWarning, match=f"{op.__name__} failed its check") as caught:
        assert_matches_reference(op, tensors, "auto")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((1, 4, 65, 3), torch.float32, "65 slots"),
        ((1, 4, 2, 1025), torch.float32, "width of 1025"),
        ((1, 4, 2, 3), torch.float64, "not torch.float64"),
        ((0, 4, 2, 3), torch.float32, "empty"),
    ],
)
@pytest.mark.parametrize("op", SLOT_OPS)
def test_unsupported_inputs(op, shape, dtype, cause, launches, device):
    tensors = arguments(op, device, shape, dtype)
    assert_close(call(op, *tensors), call(op, *tensors, backend="reference"), atol=1e-3, rtol=1e-3)
    assert not launches
    with pytest.raises(InputError, match=f"cannot use Triton: .*{cause}"):
        op(*tensors, backend="triton")


def run_python(*words, **variables):
    """In a new process, whose Triton compiles and does not interpret."""
    source = str(Path(_backends.__file__).parents[3])
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": source, **variables}
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("bare", "causes"),
    [(True, ["not installed", "cannot use the C++ kernels"]), (False, ["needs CUDA"])],
)
def test_without_triton_a_compiler_or_cuda(bare, causes, device):
    script = f"""
import sys, torch
if {bare}: sys.modules["triton"] = None
from unbraid.shared.ops import kernel_log_density
print(kernel_log_density(torch.ones(3, 2), tau=1).tolist())
for backend in ["triton", "compiled"][:{len(causes)}]:
    try: kernel_log_density(torch.ones(3, 2), tau=1, backend=backend)
    except ValueError as error: print(error)
"""
    compiler = {"CXX": "no-such-compiler"} if bare else {}
    value, *messages = run_python("-c", script, **compiler).splitlines()
    assert json.loads(value) == pytest.approx([0, 0, 0], abs=1e-6)
    assert all(cause in message for cause, message in zip(causes, messages, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SHARED_MEMORY)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_every_configuration_compiles_and_fits(architecture, dtype, device):
    script = Path(__file__).with_name("compile_kernels.py")
    kernels = [*map(json.loads, run_python(script, str(architecture), dtype).splitlines())]
    assert len({kernel["hash"] for kernel in kernels}) == (18 if dtype == "float32" else 16)
    assert all(kernel["bytes"] for kernel in kernels)
    assert max(kernel["shared"] for kernel in kernels) <= SHARED_MEMORY[architecture]


@pytest.mark.slow
def test_the_smallest_configuration_compiles(device):
    script = Path(__file__).with_name("compile_kernels.py")
    kernels = [*map(json.loads, run_python(script, "80", "float32", "smallest").splitlines())]
    assert len({kernel["hash"] for kernel in kernels}) == 10
    assert all(kernel["bytes"] and kernel["shared"] <= SHARED_MEMORY[80] for kernel in kernels)


@pytest.mark.parametrize("shape", [(1, 1, 1, 64), (2, 67, 3, 64), (1, 128, 2, 64), (1, 9, 2, 16)])
def test_cpp_attention_matches_float64(shape):
    if "do not compile" in str(kernel := attention._kernel()):
        pytest.fail(kernel)
    q, k, v = (3 * torch.randn(3, *shape)).bfloat16()
    weights = (torch.einsum("bnhd,bmhd->bhnm", q.double(), k.double()) / 8).softmax(-1)
    expected = torch.einsum("bhnm,bmhd->bnhd", weights, v.double())
    found = attention.frozen_attention(q, k, v, 1 / 8).double()
    torch.testing.assert_close(found, expected, rtol=0.01, atol=0.05)
