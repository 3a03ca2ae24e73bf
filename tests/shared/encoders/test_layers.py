"""The layers that several methods share."""

import torch
from torch.testing import assert_close

from unbraid.shared.encoders.layers import ConvEncoder, SlotAttention


def test_slot_attention_equals_projecting_the_tokens():
    layer = SlotAttention(6, 4, iterations=3).double()
    tokens, noise = torch.randn(2, 11, 6).double().requires_grad_(), torch.randn(2, 3, 4).double()
    k, v = (project(layer.norm_tokens(tokens)) for project in (layer.key, layer.value))
    slots = layer.start_mean + layer.start_log_scale.exp() * noise
    for _ in range(3):
        attention = (k @ layer.query(layer.norm_slots(slots)).mT / 2).softmax(-1)
        share = (attention + 1e-8) / (attention + 1e-8).sum(1, keepdim=True)
        slots = layer.update(share.mT @ v, slots)

    actual = layer(tokens, noise)
    assert_close(tuple(actual), (slots, attention))
    leaves = [tokens, *layer.parameters()]
    assert_close(*(torch.autograd.grad(s.square().sum(), leaves) for s in (actual.slots, slots)))


def test_conv_encoder_moves_with_its_image():
    encoder, images = ConvEncoder(3, 8, strides=(2, 1), kernel=3), torch.rand(1, 3, 24, 32)
    features = encoder(images)
    assert features.shape == (1, 8, 12, 16)
    assert_close(encoder(images.roll(2, -1))[..., 4:-2], features[..., 3:-3])
