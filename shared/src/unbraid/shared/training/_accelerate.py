"""What accelerate does for the loop: precision, trackers and DistributedDataParallel."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig
from unbraid.shared.training._devices import pick_precision
from unbraid.shared.training.runs._run import Run

if TYPE_CHECKING:
    from accelerate import Accelerator


def _ddp_options(on_cpu: bool) -> Any:
    from accelerate import DistributedDataParallelKwargs

    class Options(DistributedDataParallelKwargs):  # type: ignore[misc]
        def to_kwargs(self) -> dict[str, Any]:
            return {
                "broadcast_buffers": False,  # every process computes the same ones
                "find_unused_parameters": True,  # a term may start late
                "gradient_as_bucket_view": True,
                # The default group is NCCL's wherever there is a GPU, even one that is not used.
                "process_group": processes.groups().gradients if on_cpu else None,
            }

    return Options()


@contextmanager
def own_accelerate_state() -> Iterator[None]:
    """Within the block accelerate starts afresh, and afterwards it is as the caller had it.

    All `Accelerator`s of a process share one state, with no public way to set it aside. It would
    refuse a second run in another precision, and ours would change a caller's own.

    Yields:
        Nothing.
    """
    from accelerate.state import AcceleratorState, GradientState, PartialState

    states = [kind._shared_state for kind in (AcceleratorState, GradientState, PartialState)]
    kept = [dict(state) for state in states]
    for state in states:
        state.clear()
    try:
        yield
    finally:
        for state, values in zip(states, kept, strict=True):
            state.clear()
            state.update(values)


def new_accelerator(config: TrainConfig, device: torch.device, run: Run) -> "Accelerator":
    """One for this run's precision and tracker. Make it within `own_accelerate_state`."""
    from accelerate import Accelerator

    precision = pick_precision(config.precision, device)
    on_cpu = device.type == "cpu"
    accelerator = Accelerator(
        cpu=on_cpu,
        device_placement=False,
        mixed_precision="no" if precision == "fp32" else precision,
        log_with=config.tracker,
        project_dir=run.path,
    )
    accelerator.ddp_handler = _ddp_options(on_cpu)  # `kwargs_handlers` refuses a subclass
    if config.tracker is not None:
        accelerator.init_trackers(run.record["method"])
    return accelerator


@contextmanager
def data_parallel(
    accelerator: "Accelerator", objective: nn.Module, device: torch.device
) -> Iterator[nn.Module]:
    """The objective under DistributedDataParallel, or as it is if this process is alone."""
    if processes.count() == 1:
        yield objective
        return
    with processes.distributed_layers(objective, device), processes.communicating():
        with warnings.catch_warnings():  # accelerate passes an argument that torch has renamed
            warnings.filterwarnings("ignore", "`broadcast_buffers`", FutureWarning)
            wrapped = accelerator.prepare(objective)
        try:
            yield wrapped
        finally:
            accelerator.unwrap_model(wrapped, keep_fp32_wrapper=False)
            vars(objective).pop("forward", None)
