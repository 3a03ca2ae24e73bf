import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from unbraid.psa import PSAConfig, build_model
from unbraid.psa.layers import (
    BroadcastDecoder,
    MlpDecoder,
    NoADecoder,
    TransformerDecoder,
)

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)
PRUNABLE = ["broadcast", "mlp", "transformer"]
SHAPE = (1, 16, 16)
DECODERS = {
    "broadcast": lambda: BroadcastDecoder(3, SHAPE, hidden=4, depth=1, kernel=3, upsamplings=1),
    "mlp of patches": lambda: MlpDecoder(3, SHAPE, hidden=4, depth=2, patch=4),
    "mlp of features": lambda: MlpDecoder(3, SHAPE, hidden=4, depth=2, patch=1),
    "noa": lambda: NoADecoder(3, 2, SHAPE, hidden=2),
    "transformer": lambda: TransformerDecoder(3, SHAPE, hidden=4, depth=1, heads=2, patch=8),
}


@pytest.mark.parametrize("name", PRUNABLE)
def test_pruning_equals_decoding_the_survivors_alone_and_costs_less(name):
    decoder = build_model(SMALL.replace(decoder=name)).decoder
    slots = torch.randn(2, 4, 8)
    target = torch.rand(2, 3, 16, 16)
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


def test_blending_before_the_last_layer_changes_nothing():
    decoder = MlpDecoder(4, (9, 2, 3), hidden=8, depth=2, patch=1)
    slots = torch.randn(2, 3, 4)
    hidden = decoder.layers(decoder.embed(slots)[:, :, None] + decoder.place)
    wanted = (decoder.logit(hidden).softmax(1) * decoder.content(hidden)).sum(1)
    assert_close(decoder(slots).reconstruction, wanted.mT.unflatten(2, (2, 3)))


def test_the_transformer_never_sees_the_patch_it_predicts():
    decoder = build_model(SMALL.replace(decoder="transformer")).decoder
    slots = torch.randn(1, 4, 8)
    target = torch.rand(1, 3, 16, 16).requires_grad_()
    predicted = decoder(slots, None, target).reconstruction[..., 4:8, 8:12]  # patch 6 of 16
    (gradient,) = torch.autograd.grad(predicted.square().sum(), target)
    seen = gradient.abs().reshape(3, 4, 4, 4, 4).sum((0, 2, 4)).flatten() > 0
    assert seen.tolist() == [True] * 6 + [False] * 10
    own = decoder(slots).reconstruction
    assert_close(decoder(slots, None, own).reconstruction, own, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("decoder", ["broadcast", "mlp", "transformer"])
def test_masking_pruned_slots_as_a_gpu_does_equals_skipping_them(decoder, monkeypatch):
    network = build_model(PSAConfig(decoder=decoder, image_size=8, decoder_width=8)).decoder
    slots = torch.randn(2, 3, 32, requires_grad=True)
    target = torch.rand(2, 3, 8, 8)
    keep = torch.tensor([[True, False, True], [False, True, False]])
    results = []
    for masking in (False, True):
        for module in ("_decoders", "_transformer"):
            name = f"unbraid.psa.layers.{module}.masks_instead_of_skipping"
            monkeypatch.setattr(name, lambda *_, on=masking: on)
        picture, masks, _ = network(slots, keep, target)
        results.append([picture, masks, *torch.autograd.grad(picture.square().sum(), slots)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", DECODERS)
def test_every_output_passes_a_float64_gradcheck(name):
    decoder = DECODERS[name]().double()

    def outputs(slots):
        return tuple(part for part in decoder(slots) if part is not None)

    slots = torch.randn(1, 2, 3).double().requires_grad_()
    assert {part.dtype for part in outputs(slots)} == {torch.float64}
    assert torch.autograd.gradcheck(outputs, slots, fast_mode=True)


def test_the_sprite_decoder_keeps_float64():
    model = build_model(SMALL.replace(decoder="sprite")).double()
    assert {part.dtype for part in model(torch.rand(1, 3, 16, 16).double()).decoded} == {
        torch.float64
    }


def test_slots_that_are_painted_in_parts_give_what_each_gives_alone():
    decoder = BroadcastDecoder(3, (1, 256, 256), hidden=8, depth=3, kernel=3, upsamplings=3)
    calls = []
    decoder.layers.register_forward_hook(lambda *_: calls.append(1))
    slots = torch.randn(2 * torch.get_num_threads() + 1, 1, 3)
    together = decoder(slots).reconstruction
    assert len(calls) == 2
    alone = torch.cat([decoder(one).reconstruction for one in slots.split(1)])
    assert_close(together, alone)
    weights = decoder.embed.weight
    gradients = [torch.autograd.grad(each.mean(), weights) for each in (together, alone)]
    assert_close(*gradients)
