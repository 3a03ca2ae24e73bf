import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from unbraid.psa import PRESETS, ProbabilisticSlotAttention, PSAConfig, build_model
from unbraid.psa.layers import MlpDecoder
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.tokens import AffinityTokens
from unbraid.shared import InputError

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)
PRUNABLE = ["broadcast", "mlp", "transformer"]


@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
def test_the_layer_is_em_from_the_papers_start():
    tokens, noise = torch.randn(1, 300, 4).double(), torch.randn(1, 3, 4).double()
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
    tokens, noise = torch.randn(2, 9, 4), torch.randn(2, 3, 4)
    attention = (-torch.cdist(layer.key(tokens), layer.query(noise)).square() / 2).softmax(-1)
    share = (attention + 1e-8) / (attention + 1e-8).sum(1, keepdim=True)
    assert_close(layer(tokens, noise).mean, share.mT @ layer.value(tokens), atol=1e-4, rtol=1e-4)


def test_the_start_from_tokens_finds_clusters_of_very_unequal_size():
    labels = torch.arange(4).repeat_interleave(torch.tensor([400, 40, 8, 3]))
    tokens = 4 * torch.eye(6)[labels] + 0.2 * torch.randn(5, len(labels), 6)
    layer = ProbabilisticSlotAttention(6, start="tokens", var_floor=0.1)
    for attention in layer(tokens, torch.randn(5, 4, 6)).attention:
        assert adjusted_rand_score(labels, attention.argmax(1)) == 1


def test_affinity_tokens_follow_their_equation():
    encoder, features = AffinityTokens(5, 6), torch.randn(1, 5, 2, 3)
    places = torch.tensor([(y, x) for y in (-1 / 2, 1 / 2) for x in (-2 / 3, 0, 2 / 3)])
    u = features[0].flatten(1).T @ encoder.project
    for threshold in (0.35, 0.43, 0.51):
        u = u / u.norm(dim=1, keepdim=True)
        near = 0.1 + (-torch.cdist(places, places).square() / (2 * 0.5**2)).exp()
        u = torch.stack(
            [
                sum((a @ b - threshold).relu() ** 2 * near[n, m] * b for m, b in enumerate(u))
                for n, a in enumerate(u)
            ]
        )
    wanted = torch.cat([u / u.norm(dim=1, keepdim=True), 0.2 * places], 1) * 6**0.5
    assert_close(encoder(features).reshape(6, 6), wanted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("decoder", ["noa", *PRUNABLE])
@pytest.mark.parametrize(
    "changes",
    [
        {"variant": "psa"},
        {"variant": "sa"},
        {"variant": "psa-proj", "start": "learned", "refine": True, "sample_slots": True},
        {"backbone": "frozen"},
        {"backbone": "frozen", "feature_encoder": "mlp", "start": "noise"},
    ],
    ids=lambda changes: "-".join(map(str, changes.values())),
)
def test_every_weight_gets_a_gradient_and_the_loss_falls(decoder, changes):
    channels = 5 if "backbone" in changes else 3
    model = build_model(SMALL.replace(decoder=decoder, **changes), (channels, 16, 16))
    inputs = torch.rand(2, channels, 2, 2).repeat_interleave(8, -1).repeat_interleave(8, -2)
    model.adapt(inputs)
    optimiser, losses = torch.optim.Adam(model.parameters(), 1e-2), []
    for _ in range(15):
        optimiser.zero_grad()
        loss = reconstruction_losses(model(inputs)).total
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert [name for name, p in model.named_parameters() if p.grad is None] == []
    assert losses[-1] < 0.9 * losses[0]
    with torch.autocast("cpu", torch.bfloat16):
        reconstruction_losses(model(inputs)).total.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", PRUNABLE)
def test_pruning_equals_decoding_the_survivors_alone_and_costs_less(name):
    decoder = build_model(SMALL.replace(decoder=name)).decoder
    slots, target = torch.randn(2, 4, 8), torch.rand(2, 3, 16, 16)
    keep = torch.tensor([[False, True, False, True], [False, False, True, False]])
    work = []
    for kept in (None, keep):
        with FlopCounterMode(display=False) as counter:
            pruned = decoder(slots, kept, target)
        work.append(counter.get_total_flops())
    for b in range(2):
        alone = decoder(slots[b, keep[b]][None], None, target[b, None])
        assert_close(pruned.reconstruction[b], alone.reconstruction[0])
        assert_close(pruned.masks[b, keep[b]], alone.masks[0])
    assert (pruned.masks[~keep] == 0).all()
    assert work[1] / work[0] < (1 if name == "transformer" else 3 / 8 + 0.01)


def test_the_heaviest_slot_survives_any_threshold():
    output = build_model(SMALL)(torch.rand(3, 3, 16, 16), prune=0.999)
    assert torch.equal(output.keep.long().argmax(1), output.encoded.mixture.weight.argmax(1))
    assert output.decoded.reconstruction.isfinite().all()


def test_blending_before_the_last_layer_changes_nothing():
    decoder, slots = MlpDecoder(4, (9, 2, 3), hidden=8, depth=2, patch=1), torch.randn(2, 3, 4)
    hidden = decoder.layers(decoder.embed(slots)[:, :, None] + decoder.place)
    wanted = (decoder.logit(hidden).softmax(1) * decoder.content(hidden)).sum(1)
    assert_close(decoder(slots).reconstruction, wanted.mT.unflatten(2, (2, 3)))


def test_the_transformer_never_sees_the_patch_it_predicts():
    decoder = build_model(SMALL.replace(decoder="transformer")).decoder
    slots, target = torch.randn(1, 4, 8), torch.rand(1, 3, 16, 16).requires_grad_()
    predicted = decoder(slots, None, target).reconstruction[..., 4:8, 8:12]  # patch 6 of 16
    (gradient,) = torch.autograd.grad(predicted.square().sum(), target)
    seen = gradient.abs().reshape(3, 4, 4, 4, 4).sum((0, 2, 4)).flatten() > 0
    assert seen.tolist() == [True] * 6 + [False] * 10
    own = decoder(slots).reconstruction
    assert_close(decoder(slots, None, own).reconstruction, own, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", [n for n in PRESETS if PRESETS[n].recipe in ("slots", "paste")])
def test_presets_run(name):
    config = PRESETS[name]
    shape = (
        (3, config.image_size, config.image_size)
        if config.backbone is None
        else (48 + (config.recipe == "paste"), 4, 4)
    )
    output = build_model(config, shape)(torch.rand(1, *shape))
    assert output.decoded.reconstruction.shape == output.target.shape
    assert_close(output.decoded.masks.sum(1).mean(), torch.tensor(1.0))


@pytest.mark.parametrize(
    "changes",
    [
        {"decoder": "noa", "prune": 0.1},
        {"decoder": "noa", "masks": "decoder"},
        {"decoder": "noa", "image_size": 24},
        {"decoder": "transformer", "decoder_heads": 3},
        {"patch_size": 5},
    ],
)
def test_settings_that_cannot_go_together(changes):
    with pytest.raises(InputError, match="--"):
        build_model(SMALL.replace(**changes))


@pytest.mark.parametrize("decoder", ["broadcast", "mlp", "transformer"])
def test_masking_pruned_slots_as_a_gpu_does_equals_skipping_them(decoder, monkeypatch):
    network = build_model(PSAConfig(decoder=decoder, image_size=8, decoder_width=8)).decoder
    slots, target = torch.randn(2, 3, 32, requires_grad=True), torch.rand(2, 3, 8, 8)
    keep, results = torch.tensor([[True, False, True], [False, True, False]]), []
    for masking in (False, True):
        monkeypatch.setattr("unbraid.psa.layers._decoders._would_wait", lambda *_, on=masking: on)
        picture, masks, _ = network(slots, keep, target)
        results.append([picture, masks, *torch.autograd.grad(picture.square().sum(), slots)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
