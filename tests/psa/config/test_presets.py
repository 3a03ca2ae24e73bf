import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from unbraid.psa import PRESETS, PSAConfig, build_model
from unbraid.psa.losses import reconstruction_losses
from unbraid.shared import InputError

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)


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


def test_clevr_has_the_authors_tokens_and_costs_no_more_than_their_networks():
    model = build_model(PRESETS["clevr"])
    model.layer.backend = "reference"  # the counter does not see inside the fused op
    with FlopCounterMode(display=False) as counter:
        output = model(torch.rand(1, 3, 64, 64))
        reconstruction_losses(output).total.backward()
    assert output.encoded.masks.shape == (1, 7, 32, 32)
    assert 2e9 < counter.get_total_flops() <= 3.5e9


@pytest.mark.parametrize(
    "changes", [{"decoder": "additive"}, {"recipe": "additive"}, {"recipe": "paste"}]
)
def test_a_recipe_refuses_the_parts_of_another(changes):
    with pytest.raises(InputError, match=r"--preset additive|needs a --backbone"):
        SMALL.replace(**changes).check()
