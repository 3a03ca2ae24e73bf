import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.psa.layers._decoders import Decoded
from unbraid.psa.recipes.slots._scenes import compose
from unbraid.shared import InputError
from unbraid.shared.data import Scenes

QUICK = {"steps": 2, "batch_size": 4, "decoder_width": 16, "slot_width": 4, "image_size": 16}


def run(*words):
    return main([str(word) for word in words])


def test_the_posterior_is_saved_and_new_scenes_follow_the_seed(seeds, tmp_path):
    model = psa.load(seeds / "seed-0")
    images = Scenes(24)
    mixtures = [model.encode(model.cache.get(images, i, model.view)).mixture for i in range(24)]
    expected = torch.cat([m.weight[:, None] @ m.mean for m in mixtures]).mean((0, 1))
    torch.testing.assert_close(model.posterior.mean, expected, atol=0.05, rtol=0)
    stale = psa.load(shutil.copytree(seeds / "seed-0", tmp_path / "stale"))
    stale.run.save_model(stale.model, 3)
    with pytest.raises(InputError, match="for its weights"):
        stale.sample()
    assert torch.equal(model.sample(3), psa.load(seeds / "seed-0").sample(3))
    assert not torch.equal(model.sample(3), model.variant(seed=1).sample(3))
    assert run("sample", seeds / "seed-0", "--out", tmp_path / "new.png", "--count", 4) == 0
    assert Image.open(tmp_path / "new.png").size == (8 * 35, 8 * 35)


@pytest.mark.parametrize("decoder", ["mlp", "noa"])
@pytest.mark.usefixtures("no_report")
def test_exchanging_every_slot_draws_the_other_image(tmp_path, decoder):
    model = psa.train(Scenes(8), tmp_path, decoder=decoder, **QUICK)
    first, second = Scenes(2, seed=4)
    ours, theirs = (
        range(7) if decoder == "noa" else s.labels.unique().tolist()
        for s in model.segment([first, second])
    )
    edited = model.edit(first, remove=ours, other=second, bring=theirs).edited
    assert np.abs(np.array(edited, int) - np.array(model.edit(second).reconstruction)).max() <= 1
    with pytest.raises(InputError, match=r"No slot is left|exactly 7"):
        model.edit(first, remove=ours if decoder == "mlp" else [0])


def test_pruning_reports_the_count_and_the_work_saved(seeds):
    scenes = Scenes(10, seed=2)
    counts = np.array([len(scenes.scene(i).factors) for i in range(10)])
    scores = psa.evaluate(psa.load(seeds / "seed-0", prune=0.99), scenes).scores  # one slot is left
    assert scores["model"]["count_error"] == pytest.approx(counts.mean())
    assert scores["unpruned"]["count_error"] == pytest.approx(6 - counts.mean())
    assert scores["model"]["work_saved"] == pytest.approx(6 / 7)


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
