"""Runs of every released format open, give the outputs that they gave then, and train on."""

import dataclasses
import json
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from unbraid import psa
from unbraid.shared import InputError
from unbraid.shared.data import Scenes
from unbraid.shared.errors import Limits
from unbraid.shared.training import FORMAT_VERSION, Plan, Run, feature_precision

released = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("released_runs.py"))))
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


STORED = sorted((file.parent.name, file.stem) for file in released.FIXTURES.glob("*/*.json"))


@pytest.fixture(params=STORED, ids="/".join)
def old(request, tmp_path, monkeypatch):
    """A run that has been moved, under another name."""
    version, name = request.param
    folder = released.FIXTURES / version
    run = shutil.copytree(folder / name, tmp_path / "moved here")
    if (archive := run / "checkpoints.zip").exists():
        shutil.unpack_archive(archive, run / "checkpoints")
    monkeypatch.chdir(folder)
    return SimpleNamespace(
        name=name,
        method=released.method_of(name),
        run=run,
        data=released.inputs(name, folder),
        expected=json.loads((folder / f"{name}.json").read_text()),
    )


@pytest.mark.filterwarnings("ignore:.*unlike the training footage")  # they had but a few steps
@pytest.mark.parametrize("device", DEVICES)
def test_it_gives_the_same_outputs_and_unpickles_nothing(old, device, monkeypatch):
    for loader in ("pickle.load", "torch.load"):
        monkeypatch.setattr(loader, lambda *_, **__: pytest.fail("a file was unpickled"))
    found = released.outputs(old.name, old.method.load(old.run, device=device), old.data)
    assert found.keys() == old.expected.keys()
    for key, values in old.expected.items():
        tolerance = 2e-4 if device == "cpu" else 5e-2
        actual = found[key].tolist()
        np.testing.assert_allclose(actual, values, atol=tolerance, rtol=tolerance, err_msg=key)


@pytest.mark.usefixtures("second_device")
def test_it_trains_on_from_its_checkpoint(old):
    model = old.method.load(old.run)
    config = model.run.settings(type(model.config)).replace(steps=6, device="auto")
    if old.name in released.PACKED:
        with pytest.raises(InputError, match="packed run"):
            old.method.train(old.data, old.run, preset=config)
        return
    before = model.run.history()
    if old.name == "sta-taught":  # it is fitted anew, so only its times may differ
        before = [
            line | {"seconds": mock.ANY, "loss": pytest.approx(line["loss"], 1e-3)}
            for line in before
        ]
    further = old.method.train(old.data, old.run, preset=config)
    assert further.run.history()[: len(before)] == before
    assert further.run.step == 6
    assert (old.run / "report.html").exists()


def test_no_default_decides_what_it_means(old):
    config = old.method.load(old.run).config
    stored = Run.open(old.run, old.name.partition("-")[0]).record["settings"]
    left_open = {field.name for field in dataclasses.fields(config)} - stored.keys()
    assert left_open <= {"overwrite", *(field.name for field in dataclasses.fields(Limits))}


def test_a_newer_format_is_refused(old):
    record = json.loads((old.run / "config.json").read_text())
    (old.run / "config.json").write_text(
        json.dumps(record | {"format_version": FORMAT_VERSION + 1})
    )
    with pytest.raises(InputError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        old.method.load(old.run)


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
@pytest.mark.usefixtures("second_device")
def test_it_is_scored_beside_its_start(old):
    data = Scenes(4, size=8) if "psa" in old.name or old.name == "coda" else old.data
    options = {"samples": 0} if old.name == "coda" else {}
    scores = old.method.evaluate(old.run, data, **options).scores
    unknown = not (old.run / "initial.safetensors").exists() and old.name in {"psa-blocks", "sta"}
    assert scores["forest" if old.name == "sta-taught" else "untrained"]
    assert ("initialised" in scores) != unknown


@pytest.mark.usefixtures("no_report")
def test_a_preset_that_has_changed_since_does_not_stop_it(tmp_path, monkeypatch):
    folder = released.FIXTURES / "format-1"
    run, data = shutil.copytree(folder / "psa", tmp_path / "run"), released.inputs("psa", folder)
    changed = {"scenes-cpu": psa.PRESETS["scenes-cpu"].replace(iterations=9)}
    monkeypatch.setattr("unbraid.psa.training._plan", partial(Plan, "psa", changed))
    new = psa.train(data, tmp_path / "new", preset="scenes-cpu", steps=1, image_size=8)
    assert new.config.iterations == 9
    for steps in (5, 6):
        model = psa.train(data, run, steps=steps)
        assert (model.run.step, model.config.iterations) == (steps, 3)


def test_a_run_of_format_1_keeps_its_features_in_float32(tmp_path):
    runs = []
    for version in (1, 2):
        run = shutil.copytree(released.FIXTURES / f"format-{version}/psa", tmp_path / str(version))
        (run / "config.json").write_text((run / "config.json").read_text().replace("fp32", "auto"))
        runs.append(Run.open(run, "psa"))
    cpu = torch.device("cpu")
    with mock.patch.object(torch.cpu, "get_capabilities", return_value={"avx512_bf16": True}):
        assert [feature_precision(cpu, None, run) for run in runs] == ["fp32", "bf16"]
    assert feature_precision(cpu, "bf16", runs[0]) == "bf16"
    assert feature_precision(cpu, "fp32", runs[1]) == "fp32"


def test_applying_a_run_imports_no_library_of_training_or_plotting():
    code = f"""
import runpy, sys, pathlib
released, folder = runpy.run_path({released.__file__!r}), pathlib.Path({str(released.FIXTURES)!r})
for name in ("sepclr", "sta"):
    model = released["METHODS"][name].load(folder / "format-2" / name)
    released["outputs"](name, model, released["inputs"](name, folder / "format-2"))
print(*{{"accelerate", "matplotlib"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
