"""Dividing work among the launcher's processes.

Every process must reach the same calls of `on_main`, `distributed_map` and `all_reduce_sum` in the
same order. Objects travel between them as pickles; nothing from a file is ever unpickled.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from torch import Tensor, distributed

from unbraid.shared.errors import InputError, InputWarning, TrainingError, warn
from unbraid.shared.launch import launched_count
from unbraid.shared.processes._network import communicating, groups, watching_peers

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


_together: ContextVar[bool | None] = ContextVar("together", default=None)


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

    Outside it, and within `on_main` and `distributed_map`, each behaves as if it were the only one.
    """
    if _together.get() is not None or launched_count() == 1:
        yield
        return
    with watching_peers(), _state(True):
        yield


def count() -> int:
    """How many processes are working together."""
    return distributed.get_world_size() if _together.get() else 1


def rank() -> int:
    """This one's number among them. The main process is 0."""
    return distributed.get_rank() if _together.get() else 0


def group_for(tensor: Tensor) -> Any:
    """The process group in which a step's `tensor` travels."""
    return groups().step if tensor.is_cpu else None


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Replace a contiguous tensor by its sum over the processes, without gradients."""
    with communicating():
        distributed.all_reduce(tensor, group=group_for(tensor))
    return tensor


def _exchange(work: Callable[[], R]) -> list[R]:
    """Each process's result of `work`, done alone. One's error or warning becomes everyone's."""
    result = None
    failure = None
    heard = []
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
    with communicating():
        distributed.all_gather_object(outcomes, (result, told, notes), groups().waiting)
    if failure is not None:
        raise failure
    for _, told, notes in outcomes:
        if told is not None:
            raise told
        for note in notes if rank() == 0 else ():
            warn(note)
    return [outcome[0] for outcome in outcomes]


def on_main(function: Callable[P, R]) -> Callable[P, R]:
    """Have the main process alone run `function`, once all have come, and give all its result.

    Args:
        function: Its result must be picklable.

    Returns:
        A function that every process has to call.
    """

    @functools.wraps(function)
    def shared(*arguments: P.args, **named: P.kwargs) -> R:
        if count() == 1:
            return function(*arguments, **named)
        with communicating():
            distributed.barrier(groups().waiting)
        is_main = rank() == 0
        results = list[Any]()
        _exchange(lambda: results.append(function(*arguments, **named) if is_main else None))
        with communicating():  # `_exchange` would hold as many copies as there are processes
            distributed.broadcast_object_list(results, 0, groups().waiting)
        result: R = results[0]
        return result

    return shared


def distributed_map(work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
    """Give each process's `work` a run of `items`, and give all of them all results, in order."""
    if count() == 1:
        return list(work(items))
    start, stop = (len(items) * edge // count() for edge in (rank(), rank() + 1))
    return [result for part in _exchange(lambda: list(work(items[start:stop]))) for result in part]
