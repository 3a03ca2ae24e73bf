"""How a user's mistake is reported, and how large an input may be."""

import importlib
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal


class InputError(ValueError):
    """A mistake in a file, flag or argument. The message names it, the cause and the cure."""


class OverLimitError(InputError):
    """An input is past one of the `Limits`."""


class CacheError(InputError):
    """The cache cannot be written, which is no fault of the file that was being read."""


class TrainingError(RuntimeError):
    """Training could not go on. The message says why, and what was saved."""


class InputWarning(UserWarning):
    """Something in the input was passed over or repaired, and the work went on."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest inputs that are read. Larger ones are refused before they are loaded."""

    max_pixels: int = 150_000_000
    """Refuse an image or a frame with more pixels than this."""
    max_voxels: int = 1 << 30
    """Refuse a volume with more voxels than this."""
    max_cells: int = 100_000_000
    """Refuse a table with more cells than this."""
    max_annotation_mb: int = 4000
    """Refuse a file of annotations that is larger than this many megabytes."""


USUAL_LIMITS = Limits()

_listeners: list[list[str]] = []
_verbs: list[list[str]] = []  # the warnings of each verb that is running, the outermost first


def check_size(
    what: object, shape: Sequence[int], unit: Literal["pixels", "voxels", "cells"], limits: Limits
) -> None:
    """Refuse a `shape` that has more of `unit` than `limits` allow."""
    most = getattr(limits, f"max_{unit}")
    if math.prod(shape) > most:
        raise OverLimitError(
            f"{what} is {'x'.join(map(str, shape))}, over the limit of {most:,} {unit}. "
            f"Shrink it or raise --max-{unit}."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy or torch could not have the memory it asked for, on any device."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def warn(message: str) -> None:
    """Tell the caller's caller of something in the input that was passed over or repaired."""
    note(message)
    for given in _verbs:
        if message not in given:
            given.append(message)
    warnings.warn(message, InputWarning, stacklevel=3)


def note(message: str) -> None:
    """Keep something that is no cause for a warning, for the summary of what was read."""
    for notes in _listeners:
        if message not in notes:
            notes.append(message)


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Yield a list that gathers what `warn` says during the block, in any thread."""
    notes: list[str] = []
    _listeners.append(notes)
    try:
        yield notes
    finally:
        _listeners[:] = [other for other in _listeners if other is not notes]


@contextmanager
def reporting_warnings() -> Iterator[None]:
    """Decorate a verb with this, and each report that it writes lists the warnings that it gave."""
    given: list[str] = []
    _verbs.append(given)
    try:
        yield
    finally:
        _verbs[:] = [other for other in _verbs if other is not given]


def warnings_so_far() -> list[str]:
    """What `warn` has said since the innermost `reporting_warnings` began."""
    return list(_verbs[-1]) if _verbs else []


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra of `unbraid-shared` brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. "
            f"From a clone of Unbraid: pip install './shared[{extra}]'."
        ) from error
