import pytest
import torch

from unbraid.coda import CODAConfig, Objective, build_model
from unbraid.coda.experiments import demo
from unbraid.coda.losses import Batch
from unbraid.coda.pretrained.pipeline import Pipeline


def test_slots_learn_to_tell_a_frozen_unet_what_to_draw(make_pipeline):
    config = CODAConfig(slot_width=16, num_slots=2, drop_rate=0, contrastive_warmup=60, swap_rate=1)
    parts = Pipeline(make_pipeline("v_prediction"))
    model = build_model(config, 8, parts.registers()[:4], parts.denoiser())
    objective, optimiser = Objective(model, config), torch.optim.Adam(model.parameters(), 1e-2)
    features, latents = torch.randn(2, 8, 2, 2), torch.tensor([-1.0, 1.0]).view(2, 1, 1, 1)
    moments = torch.cat([latents.expand(2, 4, 4, 4), torch.zeros(2, 4, 4, 4)], 1)
    batch = Batch(features.repeat(4, 1, 1, 1), moments.repeat(4, 1, 1, 1))

    def contrast():
        """How much worse the other image's slots are than an image's own."""
        with torch.no_grad():
            return sum(objective(batch, 60).terms["contrast"] for _ in range(5)) / 5

    assert abs(contrast()) < 0.02
    for step in range(80):
        optimiser.zero_grad()
        objective(batch, step).total.backward()
        optimiser.step()
    assert contrast() > 0.1


@pytest.mark.slow
def test_the_demo_finds_and_removes_objects(tmp_path):
    scores = demo(tmp_path).scores
    assert scores["model"]["fg_ari"] >= 0.85 > scores["untrained"]["fg_ari"]
    assert scores["model"]["removal"] >= 0.7 > scores["unedited"]["removal"]
    assert scores["model"]["mbo"] >= 0.8
    assert min(scores["model"]["retouch_removal"], scores["model"]["retouch_bringing"]) >= 0.92
