"""Putting Ctrl-C and SIGTERM off until a checkpoint is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed

from unbraid.shared import processes

_STOPS = (signal.SIGINT, signal.SIGTERM)


def ignore_signals(_worker: int) -> None:
    """For a loader's worker: schedulers signal every process, and its death would stop the save."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """The signals that came during the block. The first takes effect when it ends.

    A second Ctrl-C takes effect at once. A second SIGTERM does not, since a scheduler and a
    launcher each send one.
    """
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return

    def hold(number: int, _frame: object) -> None:
        caught.append(number)
        if number == signal.SIGINT:
            signal.signal(number, before[signal.SIGINT])

    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, hold) for number in heeded}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])


class StopVote:
    """Stopping all processes at one step, when any is signalled or is out of time.

    A vote travels during the next step and is counted after it, so that no step waits for one.
    """

    def __init__(self, signals: list[int]) -> None:
        self._signals = signals
        self._pending: tuple[Any, Tensor] | None = None

    def __call__(self, late: bool) -> tuple[bool, bool]:
        """Whether to stop for a signal, and whether to stop for the time."""
        if processes.count() == 1:
            return bool(self._signals), late
        result = self.finish()
        votes = torch.tensor([*(n in self._signals for n in _STOPS), late], dtype=torch.int32)
        self._pending = (
            distributed.all_reduce(votes, group=processes.groups().step, async_op=True),
            votes,
        )
        return result

    def finish(self) -> tuple[bool, bool]:
        """Count the last vote. Every process gets any signal that one of them had."""
        if self._pending is None:
            return False, False
        work, votes = self._pending
        self._pending = None
        work.wait()
        *heard, late = votes.tolist()
        self._signals += [number for number, by_any in zip(_STOPS, heard, strict=True) if by_any]
        return any(heard), late > 0
