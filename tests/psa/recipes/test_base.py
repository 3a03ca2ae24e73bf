import pytest
import torch
from torch.testing import assert_close

from unbraid import psa
from unbraid.psa import PRESETS, PSAConfig, build_model

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)


@pytest.mark.parametrize("config", [SMALL, PRESETS["additive"]], ids=["slots", "additive"])
def test_a_subclass_of_objective_is_itself_and_has_the_recipes_loss(config):
    class Doubled(psa.Objective):
        def forward(self, batch, step=0):
            losses = super().forward(batch, step)
            return losses._replace(total=2 * losses.total)

    model = build_model(config)
    images = torch.rand(4, 3, 16, 16)
    totals = []
    for objective in (psa.Objective(model, config), Doubled(model, config)):
        assert objective.model is model
        torch.manual_seed(0)
        totals.append(objective.eval()(images).total)
    assert_close(totals[1], 2 * totals[0])
