"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import InputError, TrainingError
from unbraid.shared.progress import log, task
from unbraid.shared.training._checkpoints import Checkpoints
from unbraid.shared.training._devices import pick_device, pick_precision
from unbraid.shared.training._random import seeded
from unbraid.shared.training._run import Run
from unbraid.shared.training._schedule import learning_rate

Batches = Callable[[int], Any]
"""Gives batch number i, the same one every time."""


class Losses(NamedTuple):
    """The scalar to minimise, and named scalars to log beside it."""

    total: Tensor
    terms: Mapping[str, Tensor]


def fit(
    objective: nn.Module,
    batches: Batches,
    config: TrainConfig,
    run: Run,
    *,
    model: nn.Module | None = None,
    validate: Callable[[], Mapping[str, float]] | None = None,
    initialise: Callable[[], None] | None = None,
) -> int:
    """Train from the run's newest checkpoint, or from the start, and return the step reached.

    Ctrl-C and SIGTERM save before they take effect.

    Args:
        objective: Maps `(batch, step)` to `Losses`. Its parameters that need gradients train.
        batches: The training data.
        config: The settings.
        run: Where logs, checkpoints and the model go.
        model: The part of `objective` to save as the run's model; by default all of it.
        validate: Scores held-out data. It runs in evaluation mode, always with the same noise.
        initialise: Sets the first weights from the data. It is not called on resuming.
    """
    trainer = _Trainer(objective, objective if model is None else model, config, run)
    try:
        trainer.resume(initialise)
        trainer.train(batches, validate)
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            "The device ran out of memory. Lower --batch-size, and raise --accumulate to match."
        ) from error
    finally:
        trainer.accelerator.end_training()
    return trainer.step


def mean_losses(objective: nn.Module, batches: Iterable[Any]) -> dict[str, float]:
    """An objective's loss and terms, averaged over `batches`: the usual way to `validate`."""
    device, rows = next(objective.parameters()).device, []
    for batch in batches:
        total, terms = objective(send_to_device(batch, device), 0)
        rows.append({"loss": total, **terms})
    return {name: sum(float(row[name]) for row in rows) / len(rows) for name in rows[0]}


class _Trainer:
    def __init__(
        self, objective: nn.Module, model: nn.Module, config: TrainConfig, run: Run
    ) -> None:
        self.model, self.config, self.run = model, config, run
        self.device = pick_device(config.device)
        self.accelerator = _accelerator(config, self.device, run)
        self.parameters = [p for p in objective.to(self.device).parameters() if p.requires_grad]
        optimiser = torch.optim.AdamW(self.parameters, weight_decay=config.weight_decay, fused=True)
        self.checkpoints = Checkpoints(run.path / "checkpoints", objective, optimiser)
        self.objective, self.optimiser = self.accelerator.prepare(objective, optimiser)
        self.step, self.origin = 0, time.monotonic()
        self.sums: dict[str, Tensor] = {}
        self.summed, self.note = 0, ""

    def resume(self, initialise: Callable[[], None] | None) -> None:
        facts = self.checkpoints.restore()
        if facts is not None:
            self.step, self.origin = facts["step"], time.monotonic() - facts["seconds"]
            if self.accelerator.scaler is not None and facts["scaler"]:
                self.accelerator.scaler.load_state_dict(facts["scaler"])
            log.info(f"Resuming from step {self.step}.")
        elif self.run.step:
            raise InputError(
                f"{self.run.path} has a trained model but no whole checkpoint to go on from. "
                "Choose another --out."
            )
        elif initialise is not None:
            with seeded(self.config.seed, device=self.device), torch.no_grad():
                initialise()
        self.run.rewind_log(self.step or -1)

    def train(self, batches: Batches, validate: Callable[[], Mapping[str, float]] | None) -> None:
        config = self.config
        deadline = time.monotonic() + 60 * (config.max_minutes or math.inf)
        loader = DataLoader(
            _Numbered(batches),
            batch_size=None,
            sampler=range(self.step * config.accumulate, config.steps * config.accumulate),
            num_workers=config.workers,
            worker_init_fn=_leave_signals_to_the_trainer,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),
        )
        if self.step == 0 and validate is not None:
            self.record(self.validated(validate))
        self.objective.train()
        with (
            _held_signals() as signals,
            _streaming(loader) as stream,
            task("Training", config.steps, self.step) as update,
        ):
            last = self.step >= config.steps
            if last:  # a crash came between the last checkpoint and the model
                self.save()
            while not last:
                self.advance(stream)
                last = self.step == config.steps or bool(signals) or time.monotonic() > deadline
                saving = last or self.step % config.checkpoint_every == 0
                due = (last and not signals) or self.step % config.validate_every == 0
                if saving or due or self.step % config.log_every == 0:
                    row = self.means()
                    self.record(row | (self.validated(validate) if due and validate else {}))
                if saving:
                    self.save()
                update(self.step, self.note)
            if self.step < config.steps:
                log.info(f"Saved at step {self.step} of {config.steps}; the same command goes on.")
        self.objective.eval()

    def advance(self, stream: Iterator[Any]) -> None:
        config = self.config
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(config, self.step)
        for part in range(config.accumulate):
            batch = send_to_device(
                next(stream), self.device, non_blocking=self.device.type == "cuda"
            )
            with seeded(config.seed, self.step, part, device=self.device):
                with self.accelerator.autocast():
                    losses: Losses = self.objective(batch, self.step)
                self.accelerator.backward(losses.total / config.accumulate)
            for name, value in {**losses.terms, "loss": losses.total}.items():
                self.sums[name] = self.sums.get(name, 0) + value.detach().float()
            self.summed += 1
        if config.clip is not None:
            self.accelerator.clip_grad_norm_(self.parameters, config.clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.step += 1

    def means(self) -> dict[str, float]:
        """The terms since the last call. Only here does the host wait for the device."""
        row = {name: float(total) / self.summed for name, total in self.sums.items()}
        self.sums, self.summed, self.note = {}, 0, f"loss {row['loss']:.4g}"
        for name, value in row.items():
            if not math.isfinite(value):
                raise self.diverged(f"The term `{name}` is {value}")
        return row | {"learning_rate": learning_rate(self.config, self.step - 1)}

    def diverged(self, what: str) -> TrainingError:
        newest = self.checkpoints.newest
        kept = f"The last good checkpoint is {newest}." if newest else "Nothing was saved."
        return TrainingError(
            f"{what} by step {self.step}. {kept} Try --precision fp32, or a new run with a lower "
            "--learning-rate."
        )

    def validated(self, validate: Callable[[], Mapping[str, float]]) -> dict[str, float]:
        self.objective.eval()
        with seeded(self.config.seed, device=self.device), torch.no_grad():
            scores = validate()
        self.objective.train()
        return {f"val_{name}": value for name, value in scores.items()}

    def record(self, row: Mapping[str, float]) -> None:
        self.run.log(
            {"step": self.step, "seconds": round(time.monotonic() - self.origin, 2), **row}
        )
        self.accelerator.log(dict(row), step=self.step)

    def save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.parameters):
            raise self.diverged("The weights are not finite")
        scaler = self.accelerator.scaler
        self.checkpoints.save(
            {
                "step": self.step,
                "seconds": time.monotonic() - self.origin,
                "scaler": None if scaler is None else scaler.state_dict(),
            }
        )
        self.run.save_model(self.model, self.step)


class _Numbered(Dataset[Any]):
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, index: int) -> Any:
        return self.batches(index)


def _accelerator(config: TrainConfig, device: torch.device, run: Run) -> Accelerator:
    precision = pick_precision(config.precision, device)
    # accelerate keeps one state per process, and would refuse a second run in another precision.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        device_placement=False,
        mixed_precision="no" if precision == "fp32" else precision,
        log_with=config.tracker,
        project_dir=run.path,
    )
    if config.tracker is not None:
        accelerator.init_trackers(run.record["method"])
    return accelerator


def _leave_signals_to_the_trainer(_worker: int) -> None:
    """A terminal or a scheduler signals every process, and a dead worker would stop the saving."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def _streaming(loader: DataLoader[Any]) -> Iterator[Iterator[Any]]:
    stream = iter(loader)
    try:
        yield stream
    finally:  # workers that ignore SIGTERM have to be told to end
        getattr(stream, "_shutdown_workers", lambda: None)()


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Put Ctrl-C and SIGTERM off until the block ends. A second one takes effect at once."""
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return

    def release() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def hold(number: int, _frame: object) -> None:
        caught.append(number)
        release()

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, hold) for number in heeded}
    try:
        yield caught
    finally:
        release()
    if caught:
        signal.raise_signal(caught[0])
