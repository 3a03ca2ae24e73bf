"""Restarts of the additive decoder, its conv networks, and composed scenes."""

import pytest
import torch
from safetensors.torch import load_file

from unbraid import psa
from unbraid.psa.layers._decoders import Decoded
from unbraid.psa.recipes.additive._restarts import Restarts
from unbraid.psa.recipes.slots._scenes import compose
from unbraid.shared.data import Discs

SMALL = {"decoder": "additive", "fade_steps": 8, "batch_size": 8, "image_size": 8}


def test_the_restart_with_the_least_held_out_error_is_left():
    config = psa.PRESETS["additive"].replace(**SMALL)
    images, models = torch.rand(8, 3, 8, 8), [psa.build_model(config) for _ in range(6)]
    for model, fault in zip(models, (5, 3, 0, 4, 1, 2), strict=True):
        model.adapt(images)
        model.mean += fault
    restarts, left = Restarts([psa.Objective(m, config) for m in models], config, images), []
    for step in range(11):
        restarts.zero_grad()
        restarts(images, step).total.backward()
        left.append([n for n, m in enumerate(models) if m.encoder[0].weight.grad is not None])
    assert (left[4], left[5], left[7], left[10]) == ([*range(6)], [2, 4, 5], [2, 4], [2])


def test_a_run_keeps_the_survivor_as_a_plain_model(tmp_path):
    model = psa.train(Discs(64, "independent", size=8), tmp_path, steps=12, restarts=3, **SMALL)
    state = load_file(next((tmp_path / "checkpoints").glob("*12.safetensors")))
    (alive,) = (value for name, value in state.items() if name.endswith("alive"))
    (survivor,) = alive.nonzero()[:, 0].tolist()
    ending = f"members.{survivor}.model.encoder.0.weight"
    weight = next(v for n, v in state.items() if n.endswith(ending) and "optim" not in n)
    for found in (model, psa.load(tmp_path)):
        assert torch.equal(found.model.encoder[0].weight, weight)


@pytest.mark.parametrize("size", [35, 64])
def test_conv_networks_stay_additive(size):
    decoder = psa.build_model(psa.PRESETS["additive-conv"].replace(image_size=size)).decoder
    a, b = torch.randn(2, 3, 4)
    crossed = (torch.cat([u[:, :2], v[:, 2:]], 1) for u, v in ((a, b), (b, a)))
    assert decoder(a).shape == (3, 3, size, size)
    torch.testing.assert_close(decoder(a) + decoder(b), sum(map(decoder, crossed)))


def test_composed_scenes_keep_their_number_of_objects_and_mix_them():
    def decode(slots):
        """A slot is one white pixel of 16, or the ground if its place is negative."""
        logits = 50.0 * (slots[..., :1] == torch.arange(16)) + 10 * (slots[..., :1] < 0)
        masks = (logits + torch.arange(slots.shape[1])[:, None]).softmax(1).unflatten(2, (4, 4))
        return Decoded((masks * (slots[..., :1, None] >= 0)).sum(1, keepdim=True), masks, None)

    torch.manual_seed(0)
    places = torch.rand(100, 16).argsort(1)[:, :5].float()
    places[:, 3:] = -1
    slots = torch.stack([places, torch.arange(100.0)[:, None].expand(-1, 5)], -1)
    scenes = compose(slots, decode, 40)
    assert (decode(scenes).reconstruction.round().sum((1, 2, 3)) == 3).all()
    assert sum(len(set(scene[:3, 1].tolist())) == 3 for scene in scenes) > 30
