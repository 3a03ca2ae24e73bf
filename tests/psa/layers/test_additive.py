import pytest
import torch

from unbraid import psa


@pytest.mark.parametrize(
    ("kind", "additive"), [(psa.AdditiveDecoder, True), (psa.JointDecoder, False)]
)
def test_only_the_additive_decoder_has_no_mixed_derivatives(kind, additive):
    decoder = kind((1, 3, 2), (1, 2, 2), hidden=8, depth=2).double()
    hessian = torch.autograd.functional.hessian(lambda z: decoder(z).sum(), torch.randn(6).double())
    within = torch.block_diag(*(torch.ones(n, n) for n in (1, 3, 2))).bool()
    assert (hessian[within] != 0).all()
    assert bool((hessian[~within] == 0).all()) == additive


@pytest.mark.parametrize("size", [35, 64])
def test_conv_networks_stay_additive(size):
    decoder = psa.build_model(psa.PRESETS["additive-conv"].replace(image_size=size)).decoder
    a, b = torch.randn(2, 3, 4)
    crossed = (torch.cat([u[:, :2], v[:, 2:]], 1) for u, v in ((a, b), (b, a)))
    assert decoder(a).shape == (3, 3, size, size)
    torch.testing.assert_close(decoder(a) + decoder(b), sum(map(decoder, crossed)))


@pytest.mark.parametrize("kind", [psa.AdditiveDecoder, psa.JointDecoder])
@pytest.mark.parametrize("conv", [False, True])
def test_the_autoencoder_passes_a_float64_gradcheck(kind, conv):
    decoder = kind((1, 2), (1, 4, 4), hidden=4, depth=2, conv=conv)
    model = psa.BlockAutoencoder(decoder, hidden=4, conv=conv).double().eval()
    images = torch.rand(2, 1, 4, 4).double().requires_grad_()
    assert torch.autograd.gradcheck(model, images, fast_mode=True)
