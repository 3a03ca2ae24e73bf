"""The papers' presets hold the published settings, and every preset can take a step."""

import dataclasses

import numpy as np
import pytest
import torch

from unbraid import coda, psa, sepclr, sta
from unbraid.coda.losses import Batch as CodaBatch
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.psa.finding.net import scene_example, stack
from unbraid.sepclr.data.batches import Batch
from unbraid.shared.data import Clips

PSA = {"variant": "psa-proj", "refine": False}
PSA |= {"tie": True, "projection_rate": 0.1, "start": "moments"}  # our departures
PSA |= {"prune": None, "merge": None, "sample_slots": False, "learning_rate": 2e-4}
PSA |= {"batch_size": 32, "weight_decay": 0.01, "warmup_steps": 5000, "max_grad_norm": 100}
SCENES = PSA | {"num_slots": 7, "decoder": "broadcast", "backbone": None}
PLAIN = dict.fromkeys(["blur", "encoder_blur", "latent_noise", "recombine_weight"], 0)

CODA = {"pipeline": "stable-diffusion-v1-5/stable-diffusion-v1-5", "output_size": 512}
CODA |= {"backbone": "facebook/dinov2-base", "image_size": 448, "slot_width": 768, "init": None}
CODA |= {"learning_rate": 2e-5, "weight_decay": 0.01, "warmup_steps": 2500, "batch_size": 32}
CODA |= {"max_grad_norm": 1, "registers": "frozen", "tune_attention": True, "iterations": 3}
CODA |= {"contrastive_warmup": 20_000, "swap_rate": 0.5, "drop_rate": 0.1, "guidance": 2}
CODA |= {"sampling_steps": 100, "clustering_start": False, "timestep_power": 1, "restarts": 1}
CODA |= {"merge_cosine": None, "steps": 250_000, "contrastive_weight": 0.05}

SEPCLR = {"learning_rate": 3e-4, "weight_decay": 0, "common_weight": 1, "independence_weight": 10}
SEPCLR |= {"common_dim": 32, "salient_dim": 32, "encoder": "resnet18", "projector_width": 128}
SEPCLR |= {"tau": 0.5, "independence": "kjem", "borrow": 0, "anchor_weight": 0, "batch_size": 256}
PHOTOS = SEPCLR | {"salient_weight": 1000, "infoless_weight": 1000, "epochs": 250}
MEDICAL = SEPCLR | {"salient_weight": 1, "pretrained": "timm/resnet18.a1_in1k", "epochs": 200}

STA = {"latent": 324, "steps": 90_000, "stage_one_steps": 75_000, "batch_size": 128}
STA |= {"slab_scale": 0.1, "switch_rate": 0.1, "spike_weight": 1, "slab_weight": 1}
STA |= {"recipe": "vae", "schedule": "constant", "jitter": 0, "digit_jitter": 0, "held_speeds": 0}
STA |= {"replay_weight": 0, "decoder": "conv", "coefficients": "sparse"}


def first_rate(fields):
    """A spike's chance, of 0.1, given that not all are off."""
    return pytest.approx(0.1 / (1 - 0.9**fields), abs=0.005)


PUBLISHED = {
    (psa, "clevr"): SCENES | {"image_size": 64, "max_objects": 6, "crop": 192 / 240},
    (psa, "objectsroom"): SCENES | {"image_size": 32},
    (psa, "voc"): PSA | {"decoder": "mlp", "feature_encoder": "mlp", "features": ("tokens",)},
    (psa, "discs"): PLAIN | {"decoder": "additive", "image_size": 64},
    (coda, "voc"): CODA | {"num_slots": 6},
    (coda, "coco"): CODA | {"num_slots": 7, "steps": 500_000, "contrastive_weight": 0.03},
    (coda, "movi-c"): CODA | {"num_slots": 11},
    (coda, "movi-e"): CODA | {"num_slots": 24},
    (sepclr, "digits-on-cifar"): PHOTOS | {"batch_size": 512, "small_stem": True, "view_size": 24},
    (sepclr, "celeba"): PHOTOS | {"common_dim": 16, "salient_dim": 16},
    (sepclr, "chexpert"): MEDICAL | {"infoless_weight": 10},
    (sepclr, "odir"): MEDICAL | {"infoless_weight": 100},
    (sta, "mnist"): STA | {"fields": 3, "clip_steps": 8, "first_rate": first_rate(3)},
    (sta, "shapes3d"): STA | {"fields": 4, "first_rate": first_rate(4)},
}


def label(value):
    return getattr(value, "__name__", value).removeprefix("unbraid.")


@pytest.mark.parametrize(("method", "name"), PUBLISHED, ids=label)
def test_a_paper_preset_has_the_published_settings(method, name):
    wanted = PUBLISHED[method, name]
    assert {key: getattr(method.PRESETS[name], key) for key in wanted} == wanted


@pytest.mark.usefixtures("no_report")
def test_steps_take_the_place_of_epochs(scenarios, tmp_path):
    tiny = {"encoder": "mlp", "pretrained": None, "workers": 0, "batch_size": 6, "device": "cpu"}
    preset, table = sepclr.PRESETS["chexpert"].replace(**tiny), scenarios.data("table", tmp_path)
    for name, changes, steps in [("a", {"steps": 2}, 2), ("b", {"epochs": 1}, 18 // 6)]:
        run = sepclr.train(
            table, tmp_path / name, preset=preset.replace(**changes), score=False
        ).run
        assert run.step == steps


def objective_and_batch(method, config, pipeline):
    """The preset's own networks, on inputs that are small where their size is free."""
    if method is psa and config.recipe == "objects":
        crops = stack([scene_example(np.random.default_rng(seed)) for seed in (0, 1)])
        return psa.Objective(psa.build_model(config), config), crops
    if method is psa:
        pastes, side = config.recipe == "paste", config.image_size
        shape = (48 + pastes, 4, 4) if config.backbone else (3, side, side)
        objective, batch = (
            psa.Objective(psa.build_model(config, shape), config),
            torch.rand(2, *shape),
        )
        return objective, (batch, torch.rand(2, 16, 3)) if pastes else batch
    if method is coda:
        parts, frozen = Pipeline(pipeline), config.backbone is not None
        model = coda.build_model(
            config, 8 if frozen else None, torch.randn(2, 24), parts.denoiser()
        )
        inputs = torch.rand(2, 8 if frozen else 3, 4, 4)
        return coda.Objective(model, config), CodaBatch(inputs, torch.rand(2, 8, 4, 4))
    if method is sepclr:
        kind = "table" if config.encoder in ("mlp", "residual", "patches") else "images"
        shape = (9,) if kind == "table" else (3, 16, 16)
        model = sepclr.build_model(dataclasses.replace(config, view_size=None), shape)
        return sepclr.Objective(model, config, kind), Batch(
            torch.rand(4, *shape), 2, torch.zeros(4, 0)
        )
    frames = torch.rand(2, 3, 3, config.image_size, config.image_size)
    model = sta.build_model(config)
    model.adapt(frames)
    return sta.Objective(model, config), Clips(frames)


WITH_GRADIENTS = [
    (method, name)
    for method in (psa, coda, sepclr, sta)
    for name, config in method.PRESETS.items()
    if config.recipe != "behaviour"
]


@pytest.mark.parametrize(("method", "name"), WITH_GRADIENTS, ids=label)
def test_presets_take_a_step(method, name, pipeline):
    config = method.PRESETS[name]
    objective, batch = objective_and_batch(method, config, pipeline)
    optimiser = torch.optim.AdamW(
        objective.parameters(), config.learning_rate, weight_decay=0, fused=True
    )
    before = [parameter.detach().clone() for parameter in objective.parameters()]
    objective(batch, 0).total.backward()
    optimiser.step()
    pairs = list(zip(before, objective.parameters(), strict=True))
    assert all(new.isfinite().all() for _, new in pairs)
    assert any(not torch.equal(old, new) for old, new in pairs)
