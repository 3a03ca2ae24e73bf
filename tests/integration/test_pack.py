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

        def upload_folder(self, repo_id, folder_path, allow_patterns, delete_patterns, **_):
            for file in [f for f in place(repo_id).rglob("*") if f.is_file()]:
                name = file.relative_to(place(repo_id)).as_posix()
                if any(fnmatch.fnmatch(name, pattern) for pattern in delete_patterns):
                    file.unlink()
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
    optional = {"metrics.json", "pipeline", "preprocessing.safetensors"}
    assert sent - optional == {"README.md", "config.json", "model.safetensors"}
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


def test_a_second_push_leaves_nothing_of_the_first_but_the_owners_files(hub, tmp_path):
    coda.pack(FIXTURES / "format-2/coda", tmp_path / "first", push="lab/model")
    (remote,) = (tmp_path / "hub").glob("*/*/*")
    (remote / "LICENSE").write_text("mine")
    out = psa.pack(FIXTURES / "format-1/psa", tmp_path / "second", push="lab/model")
    sent = {file.name for file in remote.rglob("*") if file.is_file()}
    assert sent == {"LICENSE", *(file.name for file in out.glob("[!.]*"))}


@pytest.mark.parametrize("link", ["pipeline/unet/key", "metrics.json", "pipeline/more"])
def test_no_link_is_followed_into_a_packed_run(tmp_path, link):
    run = shutil.copytree(FIXTURES / "format-2/coda", tmp_path / "run")
    (private := tmp_path / "private").mkdir()
    (private / "key").write_text("{}")
    (run / link).unlink(missing_ok=True)
    (run / link).symlink_to(private if link.endswith("more") else private / "key")
    with pytest.raises(InputError, match=f"{link} leads out"):
        coda.pack(run, tmp_path / "out")
    with pytest.raises(InputError, match=f"{link} leads out"):
        coda.train(Scenes(4, size=8), tmp_path / "tuned", init=run, steps=1)
    assert not list(tmp_path.glob("[ot]*/**/key"))


@pytest.mark.parametrize("hold_out", [0.25, 0])
@pytest.mark.usefixtures("no_report")
def test_a_wide_cohort_is_packed_only_if_its_data_is_public(tmp_path, hold_out):
    values = np.random.default_rng(0).normal(size=(120, 400))
    table = pd.DataFrame(values).add_prefix("f").assign(group=["control", "ill"] * 60)
    sepclr.train(table, tmp_path / "run", steps=1, score=False, hold_out=hold_out)
    with pytest.raises(InputError, match=r"who was in the cohort.*--public-data"):
        sepclr.pack(tmp_path / "run", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert (
        command("sepclr", "pack", tmp_path / "run", "--out", tmp_path / "out", "--public-data") == 0
    )
    assert "declared public" in (tmp_path / "out/README.md").read_text()
    if hold_out:  # the refusal was right: this is the attack, on the packed files alone
        kept = load_file(tmp_path / "out/preprocessing.safetensors")
        scores = (torch.tensor(values) - kept["centre"]) / kept["scale"]
        outside = (scores - scores @ kept["axes"] @ kept["axes"].T).norm(dim=1).numpy()
        trained = pd.read_csv(tmp_path / "run/split.csv")["part"] == "train"
        assert outside[trained].max() < outside[~trained].min()


@pytest.mark.parametrize("preset", ["footage-cpu", "behaviour"])
@pytest.mark.parametrize("room", [0.8, 0])
@pytest.mark.usefixtures("no_report")
def test_a_model_that_holds_the_room_is_not_packed(scenarios, tmp_path, preset, room):
    clips = torch.zeros(12, 6, 3, 32, 32)
    for clip, (x, y) in zip(clips, torch.randint(4, 20, (12, 2)).tolist(), strict=True):
        for time, frame in enumerate(clip):
            frame[:, y : y + 6, x + time : x + time + 6] = 0.05
    clips += room * Scenes(1, size=32)[0]
    settings = {"follow": "none", "latent": 3}
    if preset != "behaviour":
        settings = scenarios.STA | {"image_size": 16, "recipe": "vae"}
    sta.train(clips, tmp_path / "run", preset=preset, steps=1, **settings)
    assert command("sta", "pack", tmp_path / "run", "--out", tmp_path / "out") == 2 * bool(room)
