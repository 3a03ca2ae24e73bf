"""Fetching pretrained weights, and telling whether they have changed."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from unbraid.shared.errors import InputError

T = TypeVar("T")


def pretrained_name(name: str) -> str:
    """A hub id as it is, or a folder by its whole path, so that it is found from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def fetch(load: Callable[[bool], T], what: str, cure: str) -> T:
    """`load(local_files_only)`, from this machine if it can be, and otherwise from the hub."""
    try:
        return load(True)
    except InputError:
        raise
    except Exception:  # not on this machine yet; the hub's clients raise many types
        try:
            return load(False)
        except InputError:
            raise
        except Exception as error:
            cause = re.split(r"\.?\n|\. ", str(error).strip())[0][:200].rstrip(".")
            raise InputError(f"{what}: {cause}. {cure}") from error


@contextmanager
def quietly(logging: Any) -> Iterator[None]:
    """Silence the `logging` module of transformers or diffusers, and its progress bars."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def fingerprint(module: nn.Module) -> str:
    """A hash of the parameters of a module that is on the CPU."""
    # Sorted and without names, which differ between versions of the libraries.
    arrays = (parameter.detach().contiguous().numpy() for parameter in module.parameters())
    hashes = (hashlib.sha256(array.data).digest() for array in arrays)
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()
