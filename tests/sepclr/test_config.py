"""Presets, and the recipe that goes with a setting."""

import pytest
import torch

from unbraid import sepclr
from unbraid.sepclr import Objective
from unbraid.sepclr.data.batches import Batch
from unbraid.shared import InputError


@pytest.mark.parametrize("name", sepclr.PRESETS)
def test_presets_suit_their_kind_of_data(name):
    config = sepclr.PRESETS[name]
    kind = "table" if name in ("table", "cohort") else "volumes" if "volumes" in name else "images"
    config.check(kind)
    shape = {"table": (9,), "volumes": (1, 32, 32, 32), "images": (3, 32, 32)}[kind]
    shape = (9,) if name == "patches" else shape  # its inputs are pooled patches
    objective = Objective(sepclr.build_model(config.replace(view_size=None), shape), config, kind)
    objective(Batch(torch.rand(4, *shape), 2, torch.zeros(4, 0))).total.backward()
    assert all(p.grad.isfinite().all() for p in objective.parameters())
    if name.startswith(("medical", "volumes", "chexpert", "odir")):
        assert not config.flip
        assert config.crop_area >= 0.8


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"recipe": "cohort"}, ("cohort", "residual", "sepclr")),
        ({"encoder": "patches"}, ("patches", "patches", "sepclr")),
        ({"method": "pca"}, ("linear", "conv", "pca")),
        ({"recipe": "linear"}, ("linear", "conv", "linear")),
    ],
)
def test_a_recipe_and_its_encoder_or_method_go_together(changes, expected):
    config = sepclr.SepCLRConfig().replace(**changes)
    assert (config.recipe, config.encoder, config.method) == expected
    assert config.replace(recipe="contrastive") == sepclr.SepCLRConfig()


def test_settings_of_another_recipe_are_refused(cohort_table, tmp_path):
    with pytest.raises(InputError, match="--crop-area would have no effect"):
        sepclr.train(cohort_table(40), tmp_path, crop_area=0.5)
    with pytest.raises(InputError, match="--learning-rate would have no effect"):
        sepclr.train(cohort_table(40), tmp_path, method="pca", learning_rate=0.1)
    with pytest.raises(InputError, match="--recipe patches does not go with --encoder mlp"):
        sepclr.SepCLRConfig().replace(recipe="patches", encoder="mlp")


@pytest.mark.parametrize("changes", [{}, {"objective": "sepvae"}, {"independence": "tc"}])
def test_a_subclass_of_the_objective_stays_that_subclass(changes):
    class Doubled(Objective):
        def forward(self, batch, step=0):
            return 2 * super().forward(batch, step).total

    config = sepclr.PRESETS["table"].replace(**changes)
    objective = Doubled(sepclr.build_model(config, (9,)), config, "table")
    assert objective(Batch(torch.rand(4, 9), 2, torch.zeros(4, 0))).ndim == 0
