import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from torch.testing import assert_close

from unbraid.psa import ProbabilisticSlotAttention
from unbraid.psa.layers import (
    PlainSlotAttention,
    annealed_beta,
)
from unbraid.shared import InputError

LAYERS = {
    "psa": lambda: ProbabilisticSlotAttention(6, 3),
    "psa-proj": lambda: ProbabilisticSlotAttention(6, 3, project=True, refine=True),
    "untied": lambda: ProbabilisticSlotAttention(6, 3, project=True, tie=False, start="learned"),
    "from tokens": lambda: ProbabilisticSlotAttention(6, 3, start="tokens"),
    "plain": lambda: PlainSlotAttention(6, 3),
}


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
def test_the_layer_is_em_from_the_papers_start():
    tokens = torch.randn(1, 300, 4).double()
    noise = torch.randn(1, 3, 4).double()
    mixture = ProbabilisticSlotAttention(4, iterations=5, var_floor=0.01, start="noise")(
        tokens, noise
    )
    start = {"means_init": noise[0].numpy(), "precisions_init": np.ones((3, 4))}
    fitted = GaussianMixture(
        3,
        covariance_type="diag",
        max_iter=5,
        tol=0,
        reg_covar=0.01,
        weights_init=[1 / 3] * 3,
        **start,
    ).fit(tokens[0].numpy())
    wanted = (fitted.means_, fitted.covariances_, fitted.weights_)
    assert_close(tuple(part[0].numpy() for part in mixture[:3]), wanted, atol=1e-5, rtol=1e-5)


def test_projections_score_keys_and_average_values():
    layer = ProbabilisticSlotAttention(4, iterations=1, project=True, tie=False, start="noise")
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    tokens = torch.randn(2, 9, 4)
    noise = torch.randn(2, 3, 4)
    attention = (-torch.cdist(layer.key(tokens), layer.query(noise)).square() / 2).softmax(-1)
    share = (attention + 1e-8) / (attention + 1e-8).sum(1, keepdim=True)
    assert_close(layer(tokens, noise).mean, share.mT @ layer.value(tokens), atol=1e-4, rtol=1e-4)


def test_the_start_from_tokens_finds_clusters_of_very_unequal_size():
    labels = torch.arange(4).repeat_interleave(torch.tensor([400, 40, 8, 3]))
    tokens = 4 * torch.eye(6)[labels] + 0.2 * torch.randn(5, len(labels), 6)
    layer = ProbabilisticSlotAttention(6, start="tokens", var_floor=0.1)
    for attention in layer(tokens, torch.randn(5, 4, 6)).attention:
        assert adjusted_rand_score(labels, attention.argmax(1)) == 1


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
def test_by_default_the_layer_is_em_from_the_moments_of_its_tokens():
    tokens = 5 + torch.randn(1, 300, 4).double() * torch.tensor([1, 2, 3, 4])
    noise = torch.randn(1, 3, 4).double()
    points = tokens[0].numpy()
    fitted = GaussianMixture(
        3,
        covariance_type="diag",
        max_iter=3,
        tol=0,
        reg_covar=0.1,
        weights_init=[1 / 3] * 3,
        means_init=points.mean(0) + points.std(0) * noise[0].numpy(),
        precisions_init=np.tile(1 / (points.var(0) + 0.1), (3, 1)),
    ).fit(points)
    mixture = ProbabilisticSlotAttention(4)(tokens, noise)
    wanted = (fitted.means_, fitted.covariances_, fitted.weights_)
    assert_close(tuple(part[0].numpy() for part in mixture[:3]), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "fused", "reference"])
def test_by_default_an_offset_of_all_tokens_leaves_the_attention(backend):
    layer = ProbabilisticSlotAttention(4, backend=backend)
    tokens = torch.randn(2, 200, 4)
    tokens[..., 0] = 0.3  # a constant dimension, whose variance must not turn negative
    noise = torch.randn(2, 3, 4)
    moved = layer(tokens + 100, noise).attention
    assert_close(moved, layer(tokens, noise).attention, atol=2e-3, rtol=0)


def test_the_tied_layer_is_the_papers_with_keys_of_wq_wv():
    tied = ProbabilisticSlotAttention(4, project=True, projection_rate=1).double()
    untied = ProbabilisticSlotAttention(4, project=True, projection_rate=1, tie=False).double()
    query, value = torch.eye(4) + 0.3 * torch.randn(2, 4, 4).double()
    changes = {"query.change": query - torch.eye(4), "value.change": value - torch.eye(4)}
    tied.load_state_dict(changes)
    untied.load_state_dict(changes | {"key.change": query @ value - torch.eye(4)})
    tokens = torch.randn(2, 30, 4).double()
    noise = torch.randn(2, 3, 4).double()
    assert_close(tied(tokens, noise), untied(tokens, noise))


def test_annealing_raises_the_likelihood_to_beta_and_leaves_the_prior():
    tokens = torch.randn(1, 50, 4).double()
    noise = torch.randn(1, 3, 4).double()
    first = ProbabilisticSlotAttention(4, iterations=1)(tokens, noise, beta=0.3)
    second = ProbabilisticSlotAttention(4, iterations=2)(tokens, noise, beta=0.3)
    likelihood = norm(first.mean[0], first.var[0].sqrt()).pdf(tokens[0, :, None]).prod(-1)
    joint = first.weight[0].numpy() * likelihood**0.3
    wanted = joint / joint.sum(1, keepdims=True)
    assert second.attention[0].numpy() == pytest.approx(wanted, abs=1e-6)


def test_beta_is_flat_and_then_rises_geometrically_to_one():
    betas = [annealed_beta(progress, 16) for progress in (0, 3 / 7, 5 / 7, 1, 9)]
    assert betas == pytest.approx([0.25, 0.25, 0.5, 1, 1])


@pytest.mark.parametrize("name", LAYERS)
def test_padding_changes_nothing_wherever_it_lies_and_whatever_it_holds(name):
    layer = LAYERS[name]().double()
    mask = torch.rand(3, 40) < torch.tensor([[0.4], [0.7], [1.0]])
    tokens = torch.randn(3, 40, 6).double().masked_fill(~mask[..., None], torch.nan)
    tokens.requires_grad_()
    noise = torch.randn(3, 3, 6).double()
    padded = layer(tokens, noise, mask=mask)
    (gradient,) = torch.autograd.grad(padded.mean.square().sum(), tokens)
    for i in range(3):
        alone = layer(tokens[i, mask[i]][None], noise[i, None])
        assert_close([part[i] for part in padded[:3]], [part[0] for part in alone[:3]])
        assert_close(padded.attention[i, mask[i]], alone.attention[0])
        assert_close(gradient[i], torch.autograd.grad(alone.mean.square().sum(), tokens)[0][i])
    assert (padded.attention[~mask] == 0).all()


@pytest.mark.parametrize("name", LAYERS)
def test_equal_tokens_and_an_item_of_padding_alone_stay_finite(name):
    tokens = torch.ones(2, 9, 6, requires_grad=True)
    mixture = LAYERS[name]()(tokens, mask=torch.tensor([[True], [False]]).expand(2, 9))
    mixture.mean.sum().backward()
    assert all(part.isfinite().all() for part in (*mixture, tokens.grad))
    assert mixture.weight.sum(1).tolist() == pytest.approx([1, 0])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mask", [None, torch.ones(2, 30, dtype=torch.bool)], ids=["all", "masked"])
def test_half_precision_works_under_autocast_and_as_the_layers_own(name, dtype, mask):
    layer = LAYERS[name]()
    tokens = torch.randn(2, 30, 6).to(dtype).requires_grad_()
    noise = torch.randn(2, 3, 6).to(dtype)
    exact = layer(tokens.float(), noise.float())
    with torch.autocast("cpu", dtype):
        under_autocast = layer(tokens, noise, mask=mask)
        assert layer(tokens).mean.shape == (2, 3, 6)
    under_autocast.mean.sum().backward()
    assert tokens.grad.isfinite().all()
    assert_close(under_autocast.mean.float(), exact.mean, atol=0.1, rtol=0)
    assert layer.to(dtype)(tokens, mask=mask).mean.dtype == dtype


@pytest.mark.parametrize("kind", [ProbabilisticSlotAttention, PlainSlotAttention])
def test_the_reference_backend_exports_to_torchs_own_operators(kind):
    options = {"project": True} if kind is ProbabilisticSlotAttention else {}
    layer = kind(6, iterations=1, backend="reference", **options)
    example = (torch.randn(2, 9, 6), torch.randn(2, 3, 6))
    batch, count = torch.export.dims("batch", "count")
    program = torch.export.export(layer, example, dynamic_shapes=({0: batch, 1: count}, {0: batch}))
    assert "unbraid" not in program.graph_module.code.replace("unbraid_psa", "")
    inputs = (torch.randn(5, 200, 6), torch.randn(5, 3, 6))
    assert_close(program.module()(*inputs), layer(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["psa", "plain"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": torch.zeros(2, 6, 9)}, "tokens should be"),
        ({"noise": torch.zeros(3, 6)}, "noise should be"),
        ({"mask": torch.ones(2, 9)}, "mask should be booleans"),
        ({"mask": torch.ones(9, dtype=torch.bool)}, "mask should be booleans"),
    ],
)
def test_misshapen_inputs_are_named(name, arguments, message):
    with pytest.raises(InputError, match=message):
        LAYERS[name]()(**{"tokens": torch.zeros(2, 9, 6)} | arguments)
