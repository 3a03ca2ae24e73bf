"""Messages, progress and tables, as a terminal or a log file should get them."""

import io
import logging
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from unbraid.shared.errors import InputWarning
from unbraid.shared.launch import launched_rank
from unbraid.shared.progress import Update, displayed_by, log


def print_error(message: str) -> None:
    """Say what went wrong, with no traceback."""
    where = f" in process {launched_rank()}" if launched_rank() else ""
    print(f"error{where}: {message}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "") -> None:
    """Print aligned columns, whole at any terminal width."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, *rows):
        print("   ".join(map(str.ljust, row, widths)).rstrip())
    print(f"{textwrap.fill(caption, 100)}\n" if caption else "", flush=True)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each message, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def terminal() -> Iterator[None]:
    """Show the library's messages, warnings and progress during the block.

    Of launched processes, only the main one speaks.
    """
    for stream in (sys.stdout, sys.stderr):  # a pipe on Windows cannot carry δ
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with ExitStack() as stack:
        handler = logging.NullHandler() if launched_rank() else _Stderr()
        if launched_rank():
            stack.enter_context(redirect_stdout(io.StringIO()))
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)

        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always", InputWarning)
        usual = warnings.showwarning
        said = set()

        def show(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if not issubclass(category, InputWarning):
                usual(message, category, *rest)
            elif str(message) not in said:
                said.add(str(message))
                log.warning(message)

        warnings.showwarning = show  # type: ignore[assignment]
        if sys.stderr.isatty() and not launched_rank():
            stack.enter_context(displayed_by(_bar))
        yield


@contextmanager
def _bar(title: str, total: int, start: int) -> Iterator[Update]:
    from rich import progress
    from rich.console import Console

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        "left  {task.fields[note]}",
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=2) as bars:
        bar = bars.add_task(title, total=total, completed=start, note="")
        yield lambda done, note: bars.update(bar, completed=done, note=note)


def print_results(
    tables: Iterable[tuple[Sequence[str], Sequence[Sequence[str]], str]],
    out: Path,
    verdict: str = "",
) -> None:
    """Print tables, any verdict, and where in the folder `out` their report is."""
    for table in tables:
        print_table(*table)
    if verdict:
        print(textwrap.fill(verdict, 100))
    print(f"Report: {out / 'report.html'}")


def print_segmented(folder: Path) -> None:
    """Say what `segment` has left in `folder`."""
    print(f"The objects and their measurements: {folder / 'objects' / 'table.csv'}")
    print(f"Their label TIFFs, ImageJ ROIs, COCO and YOLO files and crops: {folder / 'objects'}")
    if (folder / "slots.npy").exists():
        print(f"Wrote the slots' masks/, objects.csv, slots.npy and instances.json to {folder}")
    print(f"Report: {folder / 'report.html'}")
