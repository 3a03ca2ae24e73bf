"""Keeping scikit-learn's small fits on one thread."""

import functools
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

_pools = functools.cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    """A block without BLAS or OpenMP threads, which on few points only get in torch's way."""
    block: AbstractContextManager[object] = _pools().limit(limits=1)
    return block
