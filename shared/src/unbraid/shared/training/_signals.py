"""Putting Ctrl-C and SIGTERM off until a checkpoint is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
