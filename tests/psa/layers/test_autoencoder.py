import pytest
import torch
from torch.testing import assert_close

from unbraid.psa import ProbabilisticSlotAttention, PSAConfig, build_model
from unbraid.psa.layers import (
    ConvTokens,
    MlpDecoder,
    SlotAutoencoder,
)
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.tokens import AffinityTokens

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)
PRUNABLE = ["broadcast", "mlp", "transformer"]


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
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    losses = []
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


def test_the_heaviest_slot_survives_any_threshold():
    output = build_model(SMALL)(torch.rand(3, 3, 16, 16), prune=0.999)
    assert torch.equal(output.keep.long().argmax(1), output.encoded.mixture.weight.argmax(1))
    assert output.decoded.reconstruction.isfinite().all()


def test_affinity_tokens_follow_their_equation():
    encoder = AffinityTokens(5, 6)
    features = torch.randn(1, 5, 2, 3)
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


def test_a_whole_model_passes_a_float64_gradcheck():
    encoder = ConvTokens(1, 4, hidden=4, strides=(1,), kernel=3)
    decoder = MlpDecoder(4, (1, 4, 4), hidden=4, depth=2, patch=2)
    layer = ProbabilisticSlotAttention(4, project=True)
    model = SlotAutoencoder(encoder, layer, decoder, num_slots=2).double()
    noise = torch.randn(1, 2, 4).double()
    images = torch.rand(1, 1, 4, 4).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: reconstruction_losses(model(x, noise)).total, images)
