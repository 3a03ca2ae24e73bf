"""The hub decides what is current, a run keeps its commits, and no device picks a preset."""

import json
import shutil
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import torch

from unbraid import coda, psa, sepclr, sta
from unbraid.shared import InputError
from unbraid.shared.data import MovingDigits, Scenes

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"


@pytest.fixture
def push(tmp_path, monkeypatch):
    """Makes a folder the newest commit of lab/model, on a mock of the hub's clients."""
    root, commits = tmp_path / "models--lab--model/snapshots", []

    def download(repo, file="", revision=None, local_files_only=False, **_):
        known = commits[0] if local_files_only else commits[-1]
        return str(
            (root / (revision if revision in commits else known) / file).resolve(strict=True)
        )

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)

    def add(folder):
        commits.append(str(len(commits)) * 40)
        return shutil.copytree(folder, root / commits[-1])

    return add


def spoil(backbone):
    weights = bytearray((backbone / "model.safetensors").read_bytes())
    weights[-3] ^= 1
    (backbone / "model.safetensors").write_bytes(weights)


@pytest.mark.parametrize("name", ["lab/model", "lab/model@main"])
def test_a_hub_id_gives_the_newest_push(push, name):
    push(FIXTURES / "psa")
    assert isinstance(psa.load(name), psa.TrainedPSA)
    push(FIXTURES / "psa-blocks")
    assert isinstance(psa.load(name), psa.TrainedBlocks)


@pytest.mark.usefixtures("no_report")
def test_a_run_keeps_the_commit_of_its_backbone(push, tmp_path):
    push(FIXTURES / "vit")
    images, settings = Scenes(4, size=16), {"backbone": "lab/model", "image_size": 16}
    first = psa.train(images, tmp_path / "run", preset="photos-cpu", steps=1, **settings)
    spoil(push(FIXTURES / "vit"))
    assert torch.equal(
        psa.load(first.run.path).segment(images)[0].slots, first.segment(images)[0].slots
    )
    psa.train(images, first.run.path, steps=2, **settings)
    record = json.loads((first.run.path / "config.json").read_text())
    assert record["backbones"]["features"]["commit"] == "0" * 40


def test_a_backbone_with_other_weights_is_refused(tmp_path):
    spoil(backbone := shutil.copytree(FIXTURES / "vit", tmp_path / "vit"))
    with pytest.raises(InputError, match="other weights"):
        psa.load(FIXTURES / "psa-vit", backbone=str(backbone))


@pytest.mark.parametrize(
    ("method", "data", "settings", "preset"),
    [
        (psa, Scenes(4, size=16), {}, "scenes-cpu"),
        (psa, Scenes(4, size=160), {}, "objects"),
        (coda, Scenes(4, size=16), {"pipeline": "own"}, "scenes-cpu"),
        (coda, Scenes(4, size=160), {"pipeline": "own"}, "photos-cpu"),
        (
            sepclr,
            (np.random.default_rng(0).random((24, 16, 16, 3)), np.arange(24) % 2),
            {},
            "photos-cpu",
        ),
        (sta, MovingDigits(np.ones((20, 8, 8), np.uint8)), {}, "digits-cpu"),
    ],
)
def test_a_gpu_gets_the_preset_that_a_cpu_gets(tmp_path, method, data, settings, preset):
    with mock.patch(
        "unbraid.shared.training.runs._plan.check_setup", return_value=torch.device("cuda")
    ):
        summary = method.check(data, tmp_path, **settings).summary
    assert summary[-1].endswith(f"preset {preset}, on cuda.")
