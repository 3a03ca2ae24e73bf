import pytest
import torch

from unbraid import psa
from unbraid.psa import PRESETS, PSAConfig, build_model
from unbraid.psa.recipes.slots._training import training_beta

SMALL = PSAConfig(image_size=16, num_slots=4, slot_width=8, decoder_width=16, decoder_depth=2)


def test_annealing_ends_by_seven_tenths_of_a_short_run():
    config = PRESETS["clevr"].replace(steps=1000)
    betas = [training_beta(config, step) for step in (0, 300, 500, 700, 999)]
    assert betas == pytest.approx([1 / 8, 1 / 8, 8**-0.5, 1, 1])
    assert training_beta(PRESETS["scenes-cpu"], 0) == 1


def test_only_training_is_annealed():
    config = SMALL.replace(start="moments", sample_slots=False)
    model = build_model(config)
    images = torch.rand(2, 3, 16, 16)

    def loss(anneal_steps, training):
        torch.manual_seed(0)
        objective = psa.Objective(model, config.replace(anneal_steps=anneal_steps))
        return objective.train(training)(images, 0).total

    assert loss(100, training=False) == loss(0, training=True) != loss(100, training=True)
