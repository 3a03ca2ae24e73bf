"""Telling the user how long work is going. It shows as log lines unless a display is set."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
Update = Callable[[int, str], None]
"""Takes the number of items done and a short note."""
Display = Callable[[str, int, int], AbstractContextManager[Update]]
"""Takes a title, the total, and how many items were done before."""

log = logging.getLogger("unbraid")

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def _lines(title: str, total: int, start: int) -> Iterator[Update]:
    began = said = time.monotonic()

    def update(done: int, note: str) -> None:
        nonlocal said
        now = time.monotonic()
        if now - said >= _SECONDS_BETWEEN_LINES and done > start:
            said = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - start)))
            log.info(f"{title}: {done}/{total}, {left} left  {note}".rstrip())

    yield update


_display: ContextVar[Display] = ContextVar("display", default=_lines)


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    """Send the progress of the work inside the block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def task(title: str, total: int, start: int = 0) -> AbstractContextManager[Update]:
    """Show one piece of work for the length of a `with` block."""
    return _display.get()(title, total, start)


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Show the progress of a loop."""
    with task(title, total) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(min(done, total), "")
