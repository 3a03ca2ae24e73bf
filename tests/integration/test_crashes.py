"""Real kills, full disks and exhausted memory."""

import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
import torch

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.shared import InputError, InputWarning, TrainingError
from unbraid.shared.training import _loop, read_tensors

SMALL = {"preset": "scenes-cpu", "image_size": 8, "num_slots": 2, "batch_size": 4, "device": "cpu"}
SMALL |= {"precision": "fp32", "checkpoint_every": 1, "schedule": "constant"}


def weights(run):
    return read_tensors(run / "model.safetensors")[0]


def newest_step(run):
    return max((int(file.stem[5:]) for file in run.glob("checkpoints/step-*")), default=0)


@pytest.mark.parametrize("kills", [6, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_lose_nothing(kills, photo_folder, tmp_path, monkeypatch):
    """Every step saves, and every other kill waits for a file that is half written."""
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unbraid.psa.training", "unbraid.psa.cli", "torch._dynamo"])

    def start(run, steps):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
        words = ["train", str(photo_folder), "--out", str(run), f"--steps={steps}", *flags]
        process = context.Process(target=main, args=([*words, "--warmup-steps=5"],))
        process.start()
        return process

    def wait_for(condition, process):
        deadline = time.monotonic() + 120
        while not condition():
            assert process.is_alive()
            assert time.monotonic() < deadline
            time.sleep(2e-4)

    run, chance, torn = tmp_path / "run", random.Random(0), 0

    def scratch():
        return [*run.glob(".*.partial*"), *run.glob("checkpoints/.*.partial*")]

    for kill in range(kills):
        before, process = newest_step(run), start(run, 100_000)
        if kill == 0:  # while the cache is being filled
            wait_for(lambda: any(tmp_path.glob("cache/*/features/*/*.npy")), process)
        else:
            wait_for(lambda before=before: newest_step(run) > before, process)
            time.sleep(chance.uniform(0, 0.05))
        if kill % 2:
            wait_for(scratch, process)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        torn += bool(scratch())
        assert process.exitcode == -signal.SIGKILL
        for file in run.glob("checkpoints/step-*"):
            assert read_tensors(file)[1]["step"] == int(file.stem[5:])
        assert newest_step(run) >= before

    steps = newest_step(run) + 3
    for place in (run, tmp_path / "straight"):
        start(place, steps).join()
    wanted = weights(tmp_path / "straight")
    assert torn
    assert not scratch()
    assert (run / "report.html").exists()
    assert all(torch.equal(tensor, wanted[name]) for name, tensor in weights(run).items())


@pytest.fixture
def run(photo_folder, tmp_path, no_report):
    psa.train(photo_folder, tmp_path / "run", steps=3, **SMALL)
    return tmp_path / "run"


@pytest.mark.parametrize("room", [20_000, 10], ids=["for the log", "for nothing"])
def test_a_full_disk_leaves_the_last_checkpoint_and_says_so(run, photo_folder, room):
    before = {file: file.read_bytes() for file in run.rglob("*.safetensors")}
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        with pytest.raises(TrainingError) as raised:
            psa.train(photo_folder, run, steps=5, **SMALL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.match("intact.* free some space")
    assert {file: file.read_bytes() for file in run.rglob("*.safetensors")} == before
    assert psa.train(photo_folder, run, steps=5, **SMALL).run.step == 5


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-100] ^= 1
    file.write_bytes(content)


def test_one_flipped_bit_sends_a_run_back_a_checkpoint(run, photo_folder, tmp_path):
    flip_a_bit(run / "checkpoints/step-000000003.safetensors")
    with pytest.warns(InputWarning, match="checksum.*one before"):
        psa.train(photo_folder, run, steps=5, **SMALL)
    wanted = psa.train(photo_folder, tmp_path / "straight", steps=5, **SMALL).run.weights()
    assert all(torch.equal(tensor, wanted[name]) for name, tensor in weights(run).items())


def test_a_damaged_model_is_refused_and_can_be_rebuilt(run, photo_folder):
    whole = weights(run)
    flip_a_bit(run / "model.safetensors")
    with pytest.raises(InputError, match=r"damaged.*delete it"):
        psa.load(run)
    (run / "model.safetensors").unlink()
    psa.train(photo_folder, run, steps=3, **SMALL)
    assert all(torch.equal(tensor, whole[name]) for name, tensor in weights(run).items())


def test_other_data_is_named_file_by_file(run, photo_folder):
    (photo_folder / "1.png").rename(photo_folder / "moved.png")
    (photo_folder / "2.png").write_bytes((photo_folder / "4.png").read_bytes())
    with pytest.raises(
        InputError, match=r"1 new \(moved.png\), 1 gone \(1.png\), 1 changed \(2.png"
    ):
        psa.train(photo_folder, run, steps=5, **SMALL)


def test_a_report_never_outlives_its_model(photo_folder, tmp_path, monkeypatch):
    psa.train(photo_folder, run := tmp_path / "run", steps=3, **SMALL)
    with monkeypatch.context() as patch:
        patch.setattr("unbraid.psa.training.write_training_report", lambda *_: None)
        psa.train(photo_folder, run, steps=4, **SMALL)
    psa.train(photo_folder, run, steps=4, **SMALL)
    assert "After 4 steps" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("method", "flag"),
    [
        ("psa", "--accumulate"),
        ("coda", "--gradient-checkpointing"),
        ("sepclr", "--view-size"),
        ("sta", "--image-size"),
    ],
)
def test_running_out_of_memory_names_the_flags(
    method, flag, scenarios, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(_loop, "apply", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(TrainingError, match=f"out of memory.*--batch-size.*{flag}"):
        scenarios.train(scenarios.RESUMED[method], folder, tmp_path, steps=1)
