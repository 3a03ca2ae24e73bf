"""Encoders that give one vector per sample."""

import pytest
import torch

from unbraid.shared.encoders import ConvNet


@pytest.mark.parametrize("shape", [(4, 16, 16), (16, 2, 16), (2, 2)])
def test_thin_inputs_have_their_true_gradients_under_bfloat16(shape):
    net = ConvNet(1, (32, 32, 32), (2, 1, 2), dimensions=len(shape))
    inputs, pull = torch.rand(7, 1, *shape), torch.randn(7, 32)
    wanted = torch.autograd.grad(net(inputs), list(net.parameters()), pull)
    with torch.autocast("cpu", torch.bfloat16):
        vectors = net(inputs)
    torch.testing.assert_close(torch.autograd.grad(vectors, list(net.parameters()), pull), wanted)
