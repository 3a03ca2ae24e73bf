"""Joining the launcher's other processes, and dividing work among them.

Every process must reach the same calls of `on_main`, `spread` and `add_up` in the same order.
Objects travel between them as pickles; nothing from a file is ever unpickled.
"""

import atexit
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, distributed

from unbraid.shared.errors import InputError, InputWarning, TrainingError, warn
from unbraid.shared.launch import launched_count, launched_for_cpu

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_PATIENCE = timedelta(days=7)  # one process may fill a cache for hours while the others wait

_together: ContextVar[bool | None] = ContextVar("together", default=None)


@functools.cache
def _hosts() -> Any:
    """The group for whatever is on the CPU. Waiting in it never makes a host wait for its GPU."""
    from accelerate import PartialState

    if not distributed.is_initialized():
        gpus = 0 if launched_for_cpu() else torch.cuda.device_count()
        if gpus and "LOCAL_RANK" not in os.environ:
            raise InputError("Start processes for GPUs with `accelerate launch --multi_gpu`.")
        PartialState(cpu=not gpus)
        atexit.register(_leave)
    return distributed.new_group(backend="gloo", timeout=_PATIENCE)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _state(together: bool) -> Iterator[None]:
    token = _together.set(together)
    try:
        yield
    finally:
        _together.reset(token)


@contextmanager
def together() -> Iterator[None]:
    """In this block, or this decorated function, launched processes work as one.

    Outside it, and within `on_main` and `spread`, each behaves as if it were the only one.
    """
    if _together.get() is not None or launched_count() == 1:
        yield
        return
    _hosts()
    try:
        with _state(True):
            yield
    except BaseException:
        if torch.cuda.is_initialized():  # NCCL would wait for exchanges that will never be joined
            atexit.unregister(_leave)
        raise


def count() -> int:
    """How many processes are working together."""
    return distributed.get_world_size() if _together.get() else 1


def rank() -> int:
    """This one's number among them. The main process is 0."""
    return distributed.get_rank() if _together.get() else 0


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise TrainingError(
            "Another process has stopped, or cannot be reached. The same command again resumes "
            f"from the last checkpoint. The cause, as seen from here: {error}"
        ) from error


def add_up(tensor: Tensor) -> Tensor:
    """Replace a contiguous tensor by its sum over the processes, without gradients."""
    with _talking():
        distributed.all_reduce(tensor, group=_hosts() if tensor.is_cpu else None)
    return tensor


def _exchange(work: Callable[[], R]) -> list[R]:
    """Each process's result of `work`, done alone. One's error or warning becomes everyone's."""
    result, failure, heard = None, None, []
    try:
        with _state(False):
            if distributed.get_rank() == 0:
                result = work()
            else:
                with warnings.catch_warnings(record=True) as heard:
                    warnings.simplefilter("always", InputWarning)
                    result = work()
    except Exception as error:
        failure = error
    notes = [str(note.message) for note in heard if note.category is InputWarning]
    kind = InputError if isinstance(failure, InputError) else TrainingError
    told = None if failure is None else kind(str(failure) or type(failure).__name__)
    outcomes: list[Any] = [None] * count()
    with _talking():
        distributed.all_gather_object(outcomes, (result, told, notes), _hosts())
    if failure is not None:
        raise failure
    for _, told, notes in outcomes:
        if told is not None:
            raise told
        for note in notes if rank() == 0 else ():
            warn(note)
    return [outcome[0] for outcome in outcomes]


def on_main(function: Callable[P, R]) -> Callable[P, R]:
    """Have the main process alone run `function`, once all have come, and give all its result."""

    @functools.wraps(function)
    def shared(*arguments: P.args, **named: P.kwargs) -> R:
        if count() == 1:
            return function(*arguments, **named)
        add_up(torch.zeros(1))
        is_main, results = rank() == 0, list[Any]()
        _exchange(lambda: results.append(function(*arguments, **named) if is_main else None))
        with _talking():  # `_exchange` would hold as many copies as there are processes
            distributed.broadcast_object_list(results, 0, _hosts())
        result: R = results[0]
        return result

    return shared


def spread(work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
    """Give each process's `work` a run of `items`, and give all of them all results, in order."""
    if count() == 1:
        return list(work(items))
    start, stop = (len(items) * edge // count() for edge in (rank(), rank() + 1))
    return [result for part in _exchange(lambda: list(work(items[start:stop]))) for result in part]
