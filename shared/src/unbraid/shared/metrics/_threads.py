"""Keeping scikit-learn's small fits on one thread."""

import functools
import importlib
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


@functools.cache
def _pools() -> ThreadpoolController:
    importlib.import_module("sklearn.cluster")  # a pool that is loaded later would not be found
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """A block without BLAS or OpenMP threads, which on few points only get in torch's way."""
    block: AbstractContextManager[object] = _pools().limit(limits=1)
    return block
