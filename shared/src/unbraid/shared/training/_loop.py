"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import InputError, TrainingError
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log, task
from unbraid.shared.training._accelerate import data_parallel, new_accelerator, own_accelerate_state
from unbraid.shared.training._allocator import keeping_memory
from unbraid.shared.training._batches import Batches, LossMeter, apply, streaming
from unbraid.shared.training._denormals import flushing_denormals
from unbraid.shared.training._devices import pick_device
from unbraid.shared.training._optimiser import ParameterGroup, learning_rate, new_optimiser
from unbraid.shared.training._random import reseed, seeded
from unbraid.shared.training._signals import StopVote, held_signals
from unbraid.shared.training.runs._checkpoints import Checkpoints
from unbraid.shared.training.runs._run import Run

_Validate = Callable[[], Mapping[str, float]]

_LEAST_LOSS_SCALE = 2.0**-24  # each overflow halves the scale, and skips its step in silence


@processes.together()
@own_accelerate_state()
def fit(
    objective: nn.Module,
    batches: Batches,
    config: TrainConfig,
    run: Run,
    *,
    model: nn.Module | None = None,
    validate: _Validate | None = None,
    initialise: Callable[[], None] | None = None,
    parameter_groups: Sequence[ParameterGroup] = (),
    rehearse: int | None = None,
    schedule: Callable[[int], float] | None = None,
) -> int:
    """Train from the run's newest checkpoint, or from the start.

    Ctrl-C and SIGTERM save before they take effect. Under a launcher, every process calls this.

    Args:
        objective: Maps `(batch, step)` to `Losses`. Its parameters that need gradients train.
        batches: The training data.
        config: The settings.
        run: Where logs, checkpoints and the model go.
        model: The part of `objective` to save as the run's model; by default all of it.
        validate: Scores held-out data. It runs in evaluation mode, always with the same noise.
        initialise: Sets the first weights from the data. It is not called on resuming.
        parameter_groups: Parameters with a learning rate or a weight decay of their own.
        rehearse: A later step that needs more memory. It is tried after the first, to no effect.
        schedule: From a step to its learning rate, in place of the config's own schedule.

    Returns:
        The step that was reached.
    """
    model = objective if model is None else model
    trainer = _Trainer(objective, model, config, run, parameter_groups)
    if schedule is not None:
        trainer.schedule = schedule
    try:
        trainer.resume(initialise)
        with (
            data_parallel(trainer.accelerator, objective, trainer.device) as trainer.parallel,
            _compiled(trainer.model) if config.compile else nullcontext(),
            seeded(config.seed, device=trainer.device),
        ):
            trainer.train(batches, validate, rehearse)
    finally:
        for tracker in trainer.accelerator.trackers:  # `end_training` would disband the processes
            tracker.finish()
    return trainer.step


class _Trainer:
    def __init__(
        self,
        objective: nn.Module,
        model: nn.Module,
        config: TrainConfig,
        run: Run,
        groups: Sequence[ParameterGroup],
    ) -> None:
        self.objective = objective
        self.model = model
        self.config = config
        self.run = run
        self.parallel = objective
        self.schedule: Callable[[int], float] = lambda step: learning_rate(config, step)
        self.device = pick_device(config.device)
        self.accelerator = new_accelerator(config, self.device, run)
        self.parameters = [p for p in objective.to(self.device).parameters() if p.requires_grad]
        optimiser = new_optimiser(self.parameters, groups, config)
        self.checkpoints = Checkpoints(run.path / "checkpoints", objective, optimiser)
        scaled = self.accelerator.scaler is not None  # all that the wrapper is needed for
        self.optimiser = self.accelerator.prepare_optimizer(optimiser) if scaled else optimiser
        self.step = 0
        self.origin = time.monotonic()
        self.meter = LossMeter()
        self.note = ""

    def resume(self, initialise: Callable[[], None] | None) -> None:
        metadata = self.checkpoints.restore()
        if metadata is not None:
            self.step = metadata["step"]
            self.origin = time.monotonic() - metadata["seconds"]
            if self.accelerator.scaler is not None and metadata["scaler"]:
                self.accelerator.scaler.load_state_dict(metadata["scaler"])
            log.info(f"Resuming from step {self.step}.")
        elif self.run.step:
            raise InputError(
                f"{self.run.path} has a trained model but no whole checkpoint to go on from. "
                "Choose another --out."
            )
        else:
            self.begin(initialise)
        self.run.rewind_log(self.step or -1)

    def begin(self, initialise: Callable[[], None] | None) -> None:
        """Set the first weights, and hand the main process's to the others."""
        several = processes.count() > 1

        def first_state() -> dict[str, Tensor]:
            with seeded(self.config.seed, device=self.device), torch.no_grad():
                if initialise is not None:
                    initialise()
            state = self.objective.state_dict() if several else {}
            return {name: tensor.cpu() for name, tensor in state.items()}

        if state := on_main(first_state)():
            self.objective.load_state_dict(state)
        self.run.save_initial(self.model)

    def train(self, batches: Batches, validate: _Validate | None, later_step: int | None) -> None:
        """Take steps until the last, the time limit or a signal, and save on stopping."""
        config = self.config
        batch_numbers = range(self.step * config.accumulate, config.steps * config.accumulate)
        if self.step == 0 and validate is not None:
            self.record(self.validated(validate))
        self.objective.train()
        deadline = time.monotonic() + 60 * (config.max_minutes or math.inf)
        with (
            keeping_memory(),
            flushing_denormals(),
            held_signals() as signals,
            streaming(batches, batch_numbers, config.workers, self.device) as stream,
            task("Training", config.steps, self.step) as update,
        ):
            done = self.step >= config.steps
            vote = StopVote(signals)  # so that all processes stop at one step
            if done:  # it was stopped between its last checkpoint and its end
                self.save()
            while not done:
                self.advance(stream)
                if later_step is not None and self.step <= later_step < config.steps:
                    self.rehearse(batches(0), later_step)  # to run out of memory now, if ever
                later_step = None
                signalled, out_of_time = vote(time.monotonic() > deadline)
                done = self.step == config.steps or signalled or out_of_time
                saving = done or self.step % config.checkpoint_every == 0
                validating = not signalled and (done or self.step % config.validate_every == 0)
                if saving or validating or self.step % config.log_every == 0:
                    row = self.means()
                    if validating and validate is not None:
                        row |= self.validated(validate)
                    self.record(row)
                if saving:
                    self.save()
                update(self.step, self.note)
            vote.finish()
            if self.step < config.steps:
                log.info(f"Saved at step {self.step} of {config.steps}; the same command goes on.")
        self.objective.eval()

    def advance(self, stream: Iterator[Any]) -> None:
        config = self.config
        rate = self.schedule(self.step)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["rate_factor"]
        for part in range(config.accumulate):
            item = next(stream)
            reseed(config.seed, self.step, part, device=self.device)
            waits = self.parallel is not self.objective and part + 1 < config.accumulate
            with self.accelerator.no_sync(self.parallel) if waits else nullcontext():
                with self.accelerator.autocast():
                    losses, share = apply(self.parallel, item, self.step, self.device)
                weight = share * processes.count() / config.accumulate  # DDP takes the mean
                self.accelerator.backward(losses.total * weight)
            self.meter.add(losses, share)
        if config.max_grad_norm is not None:
            self.accelerator.unscale_gradients()
            nn.utils.clip_grad_norm_(self.parameters, config.max_grad_norm)
        self.optimiser.step()
        for parameter in self.parameters:  # `zero_grad` takes a fiftieth of a small model's step
            parameter.grad = None
        self.step += 1

    def rehearse(self, item: Any, step: int) -> None:
        """Take both passes of `step`, now that the optimiser has its state too, and forget them."""
        alone = self.parallel is self.objective
        with nullcontext() if alone else self.accelerator.no_sync(self.parallel):
            with self.accelerator.autocast():
                losses, _ = apply(self.parallel, item, step, self.device)
            losses.total.backward()
        for parameter in self.parameters:
            parameter.grad = None

    def means(self) -> dict[str, float]:
        """The terms since the last call. Only here does the host wait for the device."""
        meter = self.meter
        self.meter = LossMeter()
        row = meter.means()
        scaler = self.accelerator.scaler
        self.note = f"loss {row['loss']:.4g}"
        if meter.broken:
            raise self.diverged(f"The term `{meter.broken}` is {row[meter.broken]}")
        if scaler is not None and scaler.get_scale() < _LEAST_LOSS_SCALE:
            raise self.diverged("Gradients overflow float16 at every step")
        return row | {"learning_rate": learning_rate(self.config, self.step - 1)}

    def diverged(self, what: str) -> TrainingError:
        newest = self.checkpoints.newest
        kept = f"The last good checkpoint is {newest}." if newest else "Nothing was saved."
        return TrainingError(
            f"{what} by step {self.step}. {kept} Try --precision fp32, or a new run with a lower "
            "--learning-rate."
        )

    def validated(self, validate: _Validate) -> dict[str, float]:
        self.objective.eval()
        reseed(self.config.seed, device=self.device)
        # Compiling again, for another mode and other sizes, would not pay.
        eager = torch.compiler.set_stance("force_eager") if self.config.compile else nullcontext()
        with torch.no_grad(), self.accelerator.autocast(), eager:
            scores = validate()
        self.objective.train()
        return {f"val_{name}": value for name, value in scores.items()}

    def record(self, row: Mapping[str, float]) -> None:
        seconds = round(time.monotonic() - self.origin, 2)
        self.run.log({"step": self.step, "seconds": seconds, **row})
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


@contextmanager
def _compiled(model: nn.Module) -> Iterator[None]:
    """Compile a model's parts for the block. Its objective would be compiled anew for each step."""
    parts = list(model.children()) or [model]
    for part in parts:
        part.forward = torch.compile(part.forward)
    try:
        yield
    finally:
        for part in parts:
            del part.forward
