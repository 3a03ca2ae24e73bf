"""A packed run gives the same answers and holds nothing of its rows. The hub is a mock."""

import fnmatch
import importlib
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from unbraid import coda, psa, sepclr, sta
from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.errors import InputError, InputWarning

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Keeps uploads as the hub's client caches downloads."""
    private = {}

    def place(repo):
        return tmp_path / "hub" / f"models--{repo.replace('/', '--')}" / "snapshots" / ("a" * 40)

    class Api:
        def create_repo(self, repo, **options):
            private[repo] = options["private"]

        def upload_folder(self, repo_id, folder_path, allow_patterns, **_):
            for file in (f for f in folder_path.rglob("*") if f.is_file()):
                name = file.relative_to(folder_path).as_posix()
                if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                    (place(repo_id) / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, place(repo_id) / name)

    def download(repo, file="", **_):
        return str((place(repo) / file).resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "HfApi", Api)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return private


def command(method, *words):
    return importlib.import_module(f"unbraid.{method}.cli").main([str(word) for word in words])


def answer(model):
    if isinstance(model, sta.TrainedSTA):
        return torch.as_tensor(
            model.annotate(MovingDigits.bundled().draw(1, 3, 8, 0).frames)[0].speed
        )
    if isinstance(model, sepclr.TrainedSepCLR):
        rows = pd.DataFrame(np.eye(3), columns=["f0", "f1", "f2"])
        return torch.tensor(model.embed(rows).iloc[:, 1:].to_numpy())
    return model.segment(Scenes(1, size=8))[0].slots


@pytest.mark.parametrize("name", ["psa", "psa-blocks", "coda", "sepclr", "sta"])
def test_a_released_run_is_packed_pushed_and_loaded_by_its_hub_id(hub, tmp_path, name):
    method = {"psa": psa, "coda": coda, "sepclr": sepclr, "sta": sta}[short := name.split("-")[0]]
    run, out = FIXTURES / "format-1" / name, tmp_path / "packed"
    assert command(short, "pack", run, "--out", out) == 0
    (out / "notes.txt").write_text("mine")
    assert command(short, "pack", run, "--out", out, "--push", "lab/model") == 0
    assert hub == {"lab/model": True}
    sent = {file.name for file in next((tmp_path / "hub").glob("*/*/*")).iterdir()}
    assert sent - {"metrics.json", "pipeline"} == {"README.md", "config.json", "model.safetensors"}
    assert f"\n{short} " in (out / "README.md").read_text()
    assert torch.equal(answer(method.load("lab/model")), answer(method.load(run)))
    kept, before = (load_file(folder / "model.safetensors") for folder in (out, run))
    for rows in {"example", "examples"} & kept.keys():
        assert not torch.allclose(kept[rows], before[rows])


def test_a_packed_cohort_keeps_its_subtypes_and_none_of_its_people(hub, tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=(240, 6))
    values[120:180, 0] += 6
    values[180:, 1] += 6
    table = pd.DataFrame(values).add_prefix("f")
    table["id"] = [f"secret-{n}" for n in range(240)]
    table["group"] = np.repeat(["control", "ill|<b>"], 120)
    table.to_csv(data := tmp_path / "secret-cohort.csv", index=False)
    sepclr.train(data, tmp_path / "secret-run", steps=3)
    out = sepclr.pack(tmp_path / "secret-run", tmp_path / "packed", push="lab/cohort", public=True)
    assert hub == {"lab/cohort": False}
    for file in (f for f in out.iterdir() if f.is_file()):
        assert b"secret" not in file.read_bytes()
        if file.suffix == ".safetensors":
            assert not any(120 in tensor.shape for tensor in load_file(file).values())
    assert "| group_auc " in (out / "README.md").read_text()
    ours, theirs = (sepclr.subtypes(run, data) for run in (tmp_path / "secret-run", "lab/cohort"))
    assert ours.k == theirs.k == 2
    pd.testing.assert_frame_equal(ours.patients, theirs.patients)
    with pytest.warns(InputWarning, match="does not know its training rows"):
        sepclr.evaluate("lab/cohort", data)
    assert command("sepclr", "counterfactual", "lab/cohort", data, "--out", "without") == 0
    assert [folder.name for folder in Path("runs").glob("lab--cohort*/*")] == ["decoder-3"]
    with pytest.raises(InputError, match="packed run"):
        sepclr.train(data, out, steps=3)


def test_mistakes_are_named(hub, tmp_path):
    run = FIXTURES / "format-1/psa"
    with pytest.raises(InputError, match="holds other files"):
        psa.pack(run, run)
    with pytest.raises(InputError, match="owner/model"):
        psa.pack(run, tmp_path / "out", push="model")
    with pytest.raises(InputError, match="nobody/nothing is no folder"):
        psa.load("nobody/nothing")
    with pytest.raises(InputError, match="is packed"):
        psa.load(psa.pack(run, tmp_path / "out")).sample()
