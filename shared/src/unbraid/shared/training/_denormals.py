"""Taking numbers below 1e-38 for zero while a model trains.

A saturated activation has such gradients. An Intel processor multiplies them so slowly that a step
can take seven times as long.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """For the block, in this thread and in torch's others."""
    before = torch.tensor(1e-40, device="cpu").mul(1).item() == 0
    _flush(True)
    try:
        yield
    finally:
        _flush(before)


def _flush(on: bool) -> None:
    if torch.set_flush_denormal(on) and platform.libc_ver()[0] == "glibc":
        # That reaches this thread alone, so each of OpenMP's copies its floating-point settings.
        with suppress(AttributeError):  # a torch that was built without OpenMP
            linked = ctypes.CDLL(torch._C.__file__)
            settings = ctypes.create_string_buffer(256)
            linked.fegetenv(settings)
            linked.GOMP_parallel(linked.fesetenv, settings, torch.get_num_threads(), 0)
