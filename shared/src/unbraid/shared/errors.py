"""How a user's mistake is reported, and how large an input may be."""

import importlib
import warnings
from dataclasses import dataclass
from typing import Any

__all__ = ["InputError", "InputWarning", "Limits", "TrainingError", "require", "warn"]


class InputError(ValueError):
    """A mistake in a file, flag or argument. The message names it, the cause and the cure."""


class TrainingError(RuntimeError):
    """Training could not go on. The message says why, and what was saved."""


class InputWarning(UserWarning):
    """Something in the input was passed over or repaired, and the work went on."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The largest inputs that are read. Larger ones are refused from their headers."""

    max_pixels: int = 150_000_000
    """Refuse an image with more pixels than this."""


def warn(message: str) -> None:
    """Tell the caller's caller of something in the input that was passed over or repaired."""
    warnings.warn(message, InputWarning, stacklevel=3)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra of `unbraid-shared` brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. "
            f"From a clone of Unbraid: pip install './shared[{extra}]'."
        ) from error
