"""The public model and objective are those that `train` uses, and the papers' parts stand alone."""

import doctest
import importlib
import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_map_only

from unbraid import coda, psa, sepclr, sta
from unbraid.shared import InputError
from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.training import _loop, seeded

under_cuda_autocast = runpy.run_path(str(Path(__file__).parents[1] / "stand_in.py"))[
    "under_cuda_autocast"
]
PARTS = [f"unbraid.{m}.{p}" for m in ("psa", "coda", "sepclr", "sta") for p in ("layers", "losses")]
ONE_STEP = {"steps": 1, "batch_size": 4, "accumulate": 1, "workers": 0}
ONE_STEP |= {"precision": "fp32"}
CASES = [
    (method, name, {})
    for method in (psa, coda, sepclr, sta)
    for name, config in method.PRESETS.items()
    if config.recipe != "behaviour"
]
CASES += [(sepclr, "table", {"objective": name}) for name in ("sepvae", "simclr")]
CASES += [(sepclr, "cohort", {"independence": "club"})]
RIVAL = {"recipe": "rival", "rival": "slow-vae"}
CASES += [(sta, "digits-cpu", RIVAL)]


AUTOCAST = set()


class FirstStep(Exception):
    pass


def small(method, config, backbone, pipeline):
    """Data for a preset, and settings that shrink it without changing its kind."""
    if method is psa:
        frozen = {"backbone": backbone, "image_size": 56} if config.backbone else {"image_size": 16}
        few = {"decoder_width": 8, "encoder_width": 8, "max_objects": None, "restarts": 1}
        few |= {"num_slots": 3, "iterations": 2}
        read = {name: value for name, value in few.items() if name not in config.unread_fields()}
        return Scenes(6, size=32), frozen | read
    if method is coda:
        frozen = {"backbone": backbone, "image_size": 56} if config.backbone else {}
        few = {"slot_width": 8, "slot_hidden": 8, "contrastive_warmup": 0, "output_size": None}
        return Scenes(6), frozen | few | {"pipeline": pipeline, "init": None}
    if method is sta:
        sizes = {"latent": 8, "width": 8, "field_width": 4, "motion_width": 4, "image_size": 12}
        return MovingDigits.bundled().draw(8, 3, 12, 0).frames, sizes | {"clip_steps": 3}
    random, labels = np.random.default_rng(0), np.arange(24) % 2
    if config.encoder == "patches":
        images = random.random((24, 8, 8, 3), np.float32)
        return (images, labels), {"backbone": backbone, "backbone_size": 28}
    if config.encoder in {"mlp", "residual"}:
        return (random.normal(size=(24, 5)), labels), {}
    sizes = {"image_size": 28 if config.encoder == "frozen" else 8, "view_size": None}
    return (random.random((24, 8, 8, 3), np.float32), labels), sizes | {"pretrained": None}


def corrected_photo(folder):
    """A folder with one photo of two squares, and its label image."""
    labels = np.zeros((48, 48), np.uint8)
    labels[4:16, 4:16] = 1
    labels[28:40, 28:40] = 2
    Image.fromarray(np.uint8(200) * (labels > 0)).save(folder / "a.png")
    Image.fromarray(labels).save(folder / "a_masks.png")
    return folder


def public(method, config, trained):
    """The model and objective that a user would make."""
    if method is coda:
        channels = trained.encoder.mean.numel() + 1 if config.grouping == "fixed" else None
        channels = channels or (trained.encoder.place.out_features if config.backbone else None)
        model = coda.build_model(config, channels, trained.registers.detach(), trained.denoiser)
        return model, coda.Objective(model, config)
    if method is sepclr:
        model = sepclr.build_model(config, trained.shape)
        return model, sepclr.Objective(
            model, config, "table" if len(model.shape) == 1 else "images"
        )
    model = method.build_model(config)
    return model, method.Objective(model, config)


def loss_and_gradients(objective, model, batch):
    objective.train().zero_grad()
    with seeded(0):
        loss = objective(batch, 0).total
    loss.backward()
    return loss.item(), {
        n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None
    }


@pytest.mark.usefixtures("second_device")
@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
@pytest.mark.parametrize(
    ("method", "name", "changes"), CASES, ids=lambda v: getattr(v, "__name__", None)
)
@pytest.mark.usefixtures("rough_start")
def test_the_public_objective_takes_the_first_step_of_train(
    method, name, changes, tiny_dinov2, pipeline, tmp_path, tmp_path_factory, monkeypatch
):
    def stop(trainer, stream):
        raise FirstStep(trainer, next(stream).batch)

    monkeypatch.setattr(_loop._Trainer, "advance", stop)
    monkeypatch.setattr(_loop._Trainer, "validated", lambda *_: {})
    data, sizes = small(method, method.PRESETS[name], tiny_dinov2, str(pipeline))
    if method.PRESETS[name].recipe == "objects":  # without labels it takes no step
        data = corrected_photo(tmp_path_factory.mktemp("corrected"))
        sizes |= {"labelled": str(data)}
        monkeypatch.setattr("unbraid.psa.recipes.objects._crops._SCENES", 2)
    with pytest.raises(FirstStep) as stopped:
        method.train(data, tmp_path, preset=name, **ONE_STEP | sizes | changes)
    trainer, batch = stopped.value.args
    model, objective = public(method, trainer.config, trainer.model)
    batch = tree_map_only(torch.Tensor, lambda x: x.to(trainer.device), batch)
    assert next(objective.to(trainer.device).parameters()).device.type != "cpu"
    model.load_state_dict(trainer.model.state_dict())
    wanted = loss_and_gradients(trainer.objective, trainer.model, batch)
    torch.testing.assert_close(loss_and_gradients(objective, model, batch), wanted)
    learners = {name.partition(".")[0] for name in wanted[1]}
    assert learners & {"encoder", "common", "fields", "net"}
    layers = (method, *map(type, trainer.objective.modules()), *changes.values())
    if method in {psa, sta}:
        settings = vars(trainer.config).values()
        layers += tuple(bool(v) if isinstance(v, int | float) else v for v in settings)
    if layers in AUTOCAST:  # this preset differs from another only in its sizes
        return
    AUTOCAST.add(layers)
    fakes = torch._C._dispatch_has_kernel_for_dispatch_key("aten::_thnn_fused_gru_cell", "Meta")
    if torch.nn.GRUCell in layers and not fakes:
        pytest.skip("the first step is right, but this torch cannot fake CUDA's GRU cell")
    learning = {n for n, p in trainer.objective.named_parameters() if p.grad is not None}
    loss, gradients = under_cuda_autocast(trainer.objective, batch)
    assert set(gradients) == learning
    assert {(t.device.type, t.dtype) for t in (loss, *gradients.values())} == {
        ("cuda", torch.float32)
    }


def test_a_model_without_gradients_says_so():
    with pytest.raises(InputError, match="fitted by EM"):
        sta.build_model(sta.PRESETS["behaviour"])
    config = sepclr.PRESETS["cohort"].replace(method="cpca")
    with pytest.raises(InputError, match="closed form"):
        sepclr.Objective(sepclr.build_model(config, (4,)), config, "table")


def test_check_takes_the_sizes_of_init(scenarios, folder, tmp_path):
    scenarios.train(scenarios.SCENARIOS["coda"], folder, tmp_path / "first", steps=1)
    with pytest.raises(InputError, match="--init keeps that"):
        coda.check(Scenes(4), tmp_path / "page", init=str(tmp_path / "first"), slot_width=5)


def test_the_papers_parts_import_no_config_reader_or_trainer():
    code = f"import sys, {', '.join(PARTS)}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"cv2", "pydantic", "PIL", "sklearn", "scipy", "accelerate", "pandas"}
    assert not [name for name in loaded if name.startswith("unbraid") and "config" in name]


@pytest.mark.parametrize("part", PARTS)
def test_each_public_part_has_its_paper_and_an_example_that_runs(part):
    module = importlib.import_module(part)
    assert module.__all__
    for name in module.__all__:
        thing = getattr(module, name)
        assert "https://arxiv.org/abs/" in thing.__doc__, name
        tests = doctest.DocTestFinder(recurse=False).find(
            thing, globs=vars(inspect.getmodule(thing))
        )
        failed, tried = doctest.DocTestRunner().run(tests[0])
        assert tried, name
        assert not failed, name
