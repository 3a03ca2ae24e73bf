"""Several CPU processes on loopback, started by `accelerate launch`, beside one process."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from unbraid import psa
from unbraid.shared.training import Run, read_tensors

METHODS = ["psa", "coda", "sepclr", "sta"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(words, cache, **more):
    variables = {"UNBRAID_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    variables["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, words)], env=os.environ | variables | more, **pipes
    )


def launch(*words, cache, processes=2, machines=1):
    """Runs a launcher for each machine, and gives all that they printed."""
    command = ["-m", "accelerate.commands.launch", "--multi_gpu", f"--num_processes={processes}"]
    command += [f"--num_machines={machines}", "--main_process_ip=127.0.0.1"]
    command += [f"--main_process_port={free_port()}"]
    launchers = [start([*command, f"--machine_rank={n}", *words], cache) for n in range(machines)]
    text = "".join("".join(launcher.communicate(timeout=900)) for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [0] * machines, text[-6000:]
    return text


@pytest.fixture(scope="module")
def two(scenarios, folder, tmp_path_factory):
    """The folder into which two machines, of a process each, have trained the scenarios."""
    out = tmp_path_factory.mktemp("two")
    launch(scenarios.__file__, folder, out, cache=tmp_path_factory.mktemp("cache"), machines=2)
    return out


@pytest.fixture(scope="module")
def facts(two, folder):
    return [json.loads((folder / f"facts-{rank}.json").read_text()) for rank in range(2)]


def checkpoint(run):
    return read_tensors(max(run.glob("checkpoints/*.safetensors")))[0]


def test_two_processes_give_the_gradients_statistics_and_losses_of_one(
    scenario, two, scenarios, folder, tmp_path
):
    if scenario not in scenarios.IN_TWO:
        pytest.skip("a rarer model: set UNBRAID_SLOW=1")
    scenarios.train(scenarios.SCENARIOS[scenario], folder, tmp_path, steps=2, learning_rate=1e-9)
    assert_same_run(tmp_path, two / scenario, scenario)


@pytest.mark.slow
def test_so_do_three(scenarios, folder, tmp_path):
    names = scenarios.SCENARIOS
    launch(scenarios.__file__, folder, tmp_path, *names, cache=tmp_path / "cache", processes=3)
    for name in names:
        alone = tmp_path / f"alone-{name}"
        scenarios.train(scenarios.SCENARIOS[name], folder, alone, steps=2, learning_rate=1e-9)
        assert_same_run(alone, tmp_path / name, name)


def assert_same_run(one, several, scenario):
    alone, shared = checkpoint(one), checkpoint(several)
    # Adam's first moment is a weighted sum of the two steps' gradients.
    gradients = [key for key in alone if key.endswith("exp_avg")]
    scale = max(float(alone[key].abs().max()) for key in gradients)
    assert scale > 1e-4
    for key in gradients:
        own = float(alone[key].abs().max())
        assert_close(shared[key], alone[key], rtol=0, atol=2e-3 * own + 5e-5 * scale, msg=key)
    for key in (key for key in alone if key.startswith("model/")):
        assert_close(shared[key], alone[key], rtol=1e-4, atol=1e-5, msg=key)

    logs = [Run.open(run, scenario.split("-")[0]).history() for run in (several, one)]
    assert "val_" in "".join(logs[0][-1])
    for ours, theirs in zip(*logs, strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-3, abs=1e-5)


@pytest.mark.filterwarnings("ignore:These are the images")
def test_evaluation_counts_each_of_fifteen_images_once(two, facts, folder):
    alone = psa.evaluate(psa.load(two / "psa", device="cpu"), folder / "photos").scores
    written = json.loads((two / "eval/metrics.json").read_text())
    for scores in (facts[0]["scores"], facts[1]["scores"], written):
        assert scores.keys() == alone.keys()
        assert all(scores[row] == pytest.approx(alone[row]) for row in alone)
    assert facts[0]["verdict"] == facts[1]["verdict"]


def test_the_cache_is_built_once_and_by_both(facts):
    assert facts[0]["computed"] + facts[1]["computed"] == 2 * (8 + 7)  # each, and its mirror image
    assert facts[1]["computed"] > 0


def test_only_the_main_process_writes(facts, two, scenarios):
    assert facts[0]["written"]
    assert facts[1]["written"] == []
    assert all((two / name / "report.html").exists() for name in scenarios.IN_TWO)


@pytest.mark.parametrize("name", ["seed", "steps"])
def test_processes_with_other_settings_are_refused(facts, name):
    assert all("different runs, settings or data" in told[f"other {name}"] for told in facts)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("processes", [1, 2])
def test_a_stopped_run_ends_bit_for_bit_as_one_that_was_not(
    method, processes, two, scenarios, folder, tmp_path
):
    out = two if processes == 2 else tmp_path
    if processes == 1:
        scenarios.stop_and_resume(method, folder, out)
    straight, resumed = (out / f"{kind}-{method}" for kind in ("straight", "resumed"))
    assert [row["step"] for row in Run.open(resumed, method).history()] == [0, 2, 5]
    wanted, actual = checkpoint(straight), checkpoint(resumed)
    assert [key for key in wanted if not torch.equal(wanted[key], actual[key])] == []


@pytest.mark.slow
def test_a_command_on_two_machines_speaks_once(scenarios, tmp_path):
    scenarios.data("table", tmp_path).to_csv(tmp_path / "table.csv", index=False)
    words = [
        "train",
        tmp_path / "table.csv",
        "--out",
        tmp_path / "run",
        "--steps=2",
        "--hold-out=0",
    ]
    text = launch("-m", "unbraid.sepclr", *words, cache=tmp_path / "cache", machines=2)
    assert text.count("Report: ") == 1
    assert text.count("on cpu in 2 processes") == 1
    assert (tmp_path / "run/report.html").exists()


def test_dropout_differs_between_processes_and_between_calls(facts):
    masks = [tuple(mask) for told in facts for mask in told["dropout"][-3:]]
    assert len(set(masks)) == 6


def test_gradients_are_sent_once_a_step_and_images_never(facts):
    assert facts[0]["buckets"] == 2  # two steps of three passes
    assert facts[0]["largest message"] < 3 * 8 * 8  # one image


SILENT_PEER = """
import os, signal, time
from unbraid.shared import processes

with processes.together():
    processes.on_main(time.sleep)(4)  # longer than the timeout, but both are alive
    print("waited", flush=True)
    processes.on_main(lambda: os.kill(os.getpid(), signal.SIGSTOP))()
"""


def test_a_silent_peer_ends_the_job_and_a_busy_one_does_not(tmp_path):
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    common |= {"UNBRAID_PEER_TIMEOUT": "3", "LOCAL_WORLD_SIZE": "2"}
    main, other = (
        start(["-c", SILENT_PEER], tmp_path, RANK=rank, LOCAL_RANK=rank, **common) for rank in "01"
    )
    try:
        said, error = other.communicate(timeout=300)
    finally:
        for process in (main, other):
            process.kill()
            process.communicate()
    assert (said, other.returncode) == ("waited\n", 1)
    assert "Another process has stopped" in error
    assert "GLOO_SOCKET_IFNAME" in error
