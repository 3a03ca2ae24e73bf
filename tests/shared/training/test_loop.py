import json
import math
import multiprocessing
import signal
import sys
from functools import partial

import numpy as np
import pytest
import torch
from safetensors import SafetensorError
from torch import nn
from torch.testing import assert_close

from unbraid.shared import InputError, InputWarning, TrainingError
from unbraid.shared.config import TrainConfig
from unbraid.shared.training import (
    Epochs,
    Losses,
    ParameterGroup,
    Run,
    _loop,
    fit,
    learning_rate,
    output_folder,
    seeded,
)
from unbraid.shared.training._denormals import flushing_denormals
from unbraid.shared.training.runs import _checkpoints

BASE = TrainConfig(steps=20, batch_size=8, learning_rate=0.1, precision="fp32", device="cpu")
FACTS = {"data": {"fingerprint": "a", "origin": "here"}}
with seeded(0):
    X = torch.randn(50, 3)
TRUE = torch.tensor([1.0, -2.0, 0.5])


class Regression(nn.Module):
    def __init__(self, noise=0.1, hook=lambda step: 0):
        super().__init__()
        self.weight, self.noise, self.hook = nn.Parameter(torch.zeros(3, 1)), noise, hook

    def forward(self, x, step):
        guess = (x + self.noise * torch.randn_like(x)) @ self.weight
        self.dtype = guess.dtype
        error = (guess[:, 0].float() - (x * TRUE).sum(1)).square().mean()
        extra = torch.tensor(float(self.hook(step) or 0))
        return Losses(error + extra, {"error": error, "extra": extra})


def batches_of(config):
    order = Epochs(len(X), config.batch_size, config.seed)
    return lambda number: X[order(number)]


def train(path, model=None, facts=FACTS, validate=None, **changes):
    config, model = BASE.replace(**changes), model or Regression()
    with Run.start(path, "toy", config, facts) as run:
        fit(model, batches_of(config), config, run, validate=validate)
    return model.weight.detach()[:, 0], run


def stop_at(when):
    return Regression(hook=lambda step: step == when and signal.raise_signal(signal.SIGINT))


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp32", torch.float32)]
)
def test_it_learns_in_each_precision(tmp_path, precision, dtype):
    model = Regression(noise=0)
    weight, run = train(tmp_path, model, steps=200, precision=precision)
    assert_close(weight, TRUE, atol=0.03, rtol=0)
    assert model.dtype == dtype
    run.load_model(loaded := Regression())
    assert torch.equal(loaded.weight, model.weight)


def test_it_equals_a_plain_loop_with_clipping_and_a_schedule(tmp_path):
    config = BASE.replace(max_grad_norm=0.5, warmup_steps=5, weight_decay=0.1)
    model, batches = Regression(noise=0), batches_of(config)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    for step in range(20):
        rate = 0.1 * min(1, (step + 1) / 5) * math.cos(math.pi * step / 40) ** 2
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        model(batches(step), step).total.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.step()
    weight, _ = train(
        tmp_path, Regression(noise=0), max_grad_norm=0.5, warmup_steps=5, weight_decay=0.1
    )
    assert_close(weight, model.weight.detach()[:, 0])


def test_accumulating_equals_a_larger_batch(tmp_path):
    whole, _ = train(tmp_path / "a", Regression(noise=0), batch_size=12, max_grad_norm=3)
    parts, _ = train(
        tmp_path / "b", Regression(noise=0), batch_size=4, accumulate=3, max_grad_norm=3
    )
    assert_close(whole, parts)


def test_a_compiled_run_is_the_same_run(tmp_path):
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled, _ = train(tmp_path / "a", Regression(noise=0), compile=True)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
    assert_close(compiled, train(tmp_path / "b", Regression(noise=0))[0])


def test_the_exponential_schedule_halves():
    config = BASE.replace(schedule="exponential", half_life=7)
    assert learning_rate(config, 14) == pytest.approx(0.025)


def test_every_epoch_has_each_sample_once():
    order = Epochs(10, 4, seed=0)
    first, second = np.concatenate([order(i) for i in range(5)]).reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10))
    assert list(first) != list(second)


@pytest.mark.parametrize("workers", [0, 1])
def test_ctrl_c_saves_and_resuming_is_exact(tmp_path, workers, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    straight, _ = train(tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "b", stop_at(6), workers=workers)
    assert Run.open(tmp_path / "b", "toy").step == 7
    resumed, run = train(tmp_path / "b", workers=workers)
    assert torch.equal(resumed, straight)
    assert [row["step"] for row in run.history()] == [7, 20]


def test_sigterm_saves_although_it_reaches_the_workers_too(tmp_path):
    def terminate(step):
        if step == 6:
            for worker in multiprocessing.active_children():
                worker.terminate()
            signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit):
            train(tmp_path, Regression(hook=terminate), workers=1)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert Run.open(tmp_path, "toy").step == 7
    assert not multiprocessing.active_children()


def test_a_run_that_saved_nothing_can_start_over(tmp_path):
    with pytest.raises(TrainingError, match="Nothing was saved"):
        train(tmp_path, Regression(hook=lambda step: math.nan))
    assert train(tmp_path, learning_rate=0.01)[1].step == 20


def test_the_time_budget_stops_and_saves(tmp_path):
    _, run = train(tmp_path / "a", max_minutes=1e-9)
    assert run.step == 1
    assert torch.equal(train(tmp_path / "a")[0], train(tmp_path / "b")[0])


def test_validation_is_periodic_and_disturbs_nothing(tmp_path):
    model, state = Regression(), torch.get_rng_state()

    def validate():
        assert not model.training
        return {"error": float(model(X, 0).total)}

    weight, run = train(tmp_path / "a", model, validate=validate, validate_every=8)
    scores = {row["step"]: row["val_error"] for row in run.history() if "val_error" in row}
    assert list(scores) == [0, 8, 16, 20]
    assert scores[20] < scores[0] / 2
    assert torch.equal(weight, train(tmp_path / "b")[0])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    straight, run = train(tmp_path, checkpoint_every=5, log_every=5)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-9])
    with pytest.warns(InputWarning, match="damaged"):
        resumed, _ = train(tmp_path, checkpoint_every=5, log_every=5)
    assert older.name == "step-000000015.safetensors"
    assert torch.equal(resumed, straight)
    assert [row["step"] for row in run.history()] == [5, 10, 15, 20]


def test_a_failed_write_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    train(tmp_path, steps=5)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.safetensors")}

    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(_checkpoints, "save_file", fill_the_disk)
    with pytest.raises(TrainingError, match=r"No space left.*intact"):
        train(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.safetensors")} == before


def test_a_non_finite_term_is_named(tmp_path):
    model = Regression(hook=lambda step: math.nan if step == 12 else 0)
    with pytest.raises(TrainingError, match=r"`extra` is nan.*step-000000010"):
        train(tmp_path, model, checkpoint_every=5)


def test_the_term_that_broke_first_is_named_and_not_those_that_it_spoiled(tmp_path):
    class Spoiled(Regression):
        def forward(self, x, step):
            error = super().forward(x, step).total
            size = self.weight.sum() * (math.nan if step == 12 else 0)
            return Losses(error + size, {"error": error, "size": size})

    with pytest.raises(TrainingError, match="`size` is nan"):
        train(tmp_path, Spoiled(), log_every=20)


@pytest.fixture
def loss_scaling(monkeypatch):
    """What float16 brings on a GPU."""
    make = _loop.new_accelerator

    def with_scaler(*arguments):
        accelerator = make(*arguments)
        accelerator.scaler = torch.amp.GradScaler("cpu", growth_interval=4)
        return accelerator

    monkeypatch.setattr(_loop, "new_accelerator", with_scaler)


def test_a_scaled_loss_learns_and_its_scale_is_resumed(tmp_path, loss_scaling):
    whole, _ = train(tmp_path / "a", Regression(noise=0), steps=60, max_grad_norm=None)
    assert_close(whole, TRUE, atol=0.3, rtol=0)
    train(tmp_path / "b", steps=6, max_grad_norm=None)
    train(tmp_path / "b", steps=12, max_grad_norm=None)
    _, facts = _checkpoints.read_tensors(max(tmp_path.glob("b/checkpoints/step-*")))
    assert facts["scaler"]["scale"] == 2 ** (16 + 3)


def test_gradients_that_always_overflow_stop_the_run(tmp_path, loss_scaling):
    model = Regression()
    model.weight.register_hook(lambda gradient: gradient * math.inf)
    with pytest.raises(TrainingError, match="overflow float16"):
        train(tmp_path, model, steps=100, max_grad_norm=None)


def test_a_run_is_resumed_only_as_itself(tmp_path):
    train(tmp_path)
    with pytest.raises(InputError, match=r"--seed 0 \(now 1\)"):
        train(tmp_path, seed=1)
    with pytest.raises(InputError, match="other data"):
        train(tmp_path, facts={"data": {"fingerprint": "b"}})
    with pytest.raises(InputError, match="backbone with other weights"):
        train(tmp_path, facts=FACTS | {"backbones": {"features": {"fingerprint": "b"}}})
    with pytest.raises(InputError, match="20 steps done"):
        train(tmp_path, steps=10)
    with pytest.raises(InputError, match="a run of toy, not of psa"):
        Run.open(tmp_path, "psa")
    with Run.start(tmp_path, "toy", BASE, FACTS), pytest.raises(InputError, match="in use"):
        train(tmp_path)
    assert train(tmp_path, steps=30)[1].step == 30


def test_damaged_and_newer_runs_are_refused(tmp_path):
    _, run = train(tmp_path)
    with pytest.raises(InputError, match="does not fit"):
        run.load_model(nn.Linear(3, 1))
    (tmp_path / "config.json").write_text(json.dumps(run.record | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Run.open(tmp_path, "toy")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="damaged"):
        Run.open(tmp_path, "toy")


def test_other_peoples_folders_are_left_alone(tmp_path):
    train(tmp_path / "run")
    (output_folder(tmp_path / "out", "masks").folder / "file").touch()
    assert output_folder(tmp_path / "out", "masks").folder == tmp_path / "out"
    for claim in (
        lambda: train(tmp_path),
        lambda: train(tmp_path / "out"),
        lambda: train(tmp_path / "out/file"),
        lambda: output_folder(tmp_path / "run", "masks"),
        lambda: output_folder(tmp_path / "out", "scores"),
    ):
        with pytest.raises(InputError, match="--out"):
            claim()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 0}, "--steps cannot be 0"),
        ({"learning_rate": math.nan}, "--learning-rate cannot be nan"),
        ({"schedule": "step"}, "'constant', 'cosine' or 'exponential'"),
        ({"step": 3}, "Did you mean steps"),
    ],
)
def test_impossible_settings(changes, message):
    with pytest.raises(InputError, match=message):
        BASE.replace(**changes)


def test_parameter_groups_have_their_own_rate_and_decay_and_resume(tmp_path):
    def trained(path, steps):
        config = BASE.replace(steps=steps, schedule="constant", max_grad_norm=None)
        model = Regression(noise=0)
        model.first, model.idle = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(5))
        model.register_forward_hook(
            lambda m, _, losses: Losses(losses.total + m.first.sum() + 0 * m.idle.sum(), {})
        )
        groups = [ParameterGroup([model.idle], weight_decay=1), ParameterGroup([model.first], 0.1)]
        with Run.start(path, "toy", config, FACTS) as run:
            fit(model, batches_of(config), config, run, parameter_groups=groups)
        return model

    trained(tmp_path, 2)
    model = trained(tmp_path, 5)
    assert_close(model.first.data, torch.full((2,), 1 - 5 * 0.01))  # Adam moves by its rate
    assert_close(model.idle.data, torch.full((5,), 0.9**5))


def test_the_state_before_the_first_step_is_kept(tmp_path):
    for steps in (3, 6):
        config, model = BASE.replace(steps=steps), Regression()
        with Run.start(tmp_path, "toy", config, metadata=FACTS) as run:
            fit(model, batches_of(config), config, run, initialise=partial(model.weight.fill_, 7))
        assert run.initial_weights()["weight"].tolist() == [[7.0]] * 3
        assert model.weight.max() < 7


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the calling thread is reached")
def test_every_thread_flushes_denormals_while_training_and_none_afterwards():
    tiny, threads = torch.full((1 << 18,), 1e-40), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = tiny * 2
        with flushing_denormals():
            during = tiny * 2
        assert [int(x.count_nonzero()) for x in (before, during, tiny * 2)] == [1 << 18, 0, 1 << 18]
    finally:
        torch.set_num_threads(threads)
