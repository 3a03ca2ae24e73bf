"""Keeping freed memory for the next step.

glibc hands it back to the system after each backward pass, and the next step then pays a page
fault for every 4 KB of its activations. That can be a third of a step on a CPU.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of two of `mallopt`'s settings.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3

_LARGEST_ON_HEAP = 32 << 20  # bytes, which is the most that glibc allows
_KEPT_FREE = 1 << 30  # bytes


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Keep up to 1 GB during the block, unless the user has tuned the allocator."""
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
    libc.mallopt(_TRIM_THRESHOLD, _KEPT_FREE)
    try:
        yield
    finally:  # where glibc's own adjustment ends up in a process that uses large tensors
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)
        libc.malloc_trim(0)
