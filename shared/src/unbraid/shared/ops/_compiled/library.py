"""Compiling the kernels into the cache, and calling them."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import struct
import subprocess
from importlib import resources
from typing import Any

import torch
from torch import Tensor

_SOURCES = ("vectors.h", "tiles.h", "gaussians.h", "slots.h", "density.h")
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
# Not -march=native: the nodes of a cluster may share a cache, and differ in their processors.
_INSTRUCTIONS = {"AVX512": ("-mavx512f", "-mavx512dq", "-mfma"), "AVX2": ("-mavx2", "-mfma")}
_LITTLE_WORK = 400_000  # multiplications; below this, waking another thread does not pay


@functools.cache
def library() -> ctypes.CDLL | str:
    """The kernels, or why there are none."""
    return attempt(_INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), ()), _SOURCES)


def attempt(instructions: tuple[str, ...], sources: tuple[str, ...]) -> ctypes.CDLL | str:
    """What `build` gives, or why it cannot."""
    if os.environ.get("UNBRAID_NO_COMPILE"):
        return "UNBRAID_NO_COMPILE is set"
    if platform.system() != "Linux":  # elsewhere they would bring a second OpenMP beside torch's
        return "they are for Linux"
    try:
        return build(instructions, sources)
    except subprocess.CalledProcessError as error:
        return f"they do not compile: {error.stderr.strip()[:300]}"
    except (OSError, ValueError, ImportError) as error:
        return f"they need g++ and a cache to write to: {error}"


def build(instructions: tuple[str, ...], sources: tuple[str, ...] = _SOURCES) -> ctypes.CDLL:
    """Compile for a set of instructions, unless the cache has that already."""
    from unbraid.shared.cache import cache_folder
    from unbraid.shared.storage import atomic

    source = "".join(resources.files(__package__).joinpath(n).read_text("utf-8") for n in sources)
    command = [*shlex.split(os.environ.get("CXX", "g++")), *_FLAGS, *instructions, "-x", "c++", "-"]
    recipe = f"{source}{command}{platform.machine()}{platform.libc_ver()}"
    path = cache_folder("kernels") / f"{hashlib.sha256(recipe.encode()).hexdigest()[:32]}.so"
    # Loading a damaged library ends the process, so each carries its hash after its last byte.
    stored = path.read_bytes() if path.exists() else b""
    if hashlib.sha256(stored[:-32]).digest() != stored[-32:]:
        with atomic(path) as scratch:
            subprocess.run(
                [*command, "-o", scratch],
                input=source,
                encoding="utf-8",
                errors="replace",
                capture_output=True,
                check=True,
            )
            built = scratch.read_bytes()
            scratch.write_bytes(built + hashlib.sha256(built).digest())
    return ctypes.CDLL(str(path))


def record(*fields: Tensor | int | None) -> bytes:
    """A struct of pointers and 64-bit sizes. The caller keeps the tensors alive."""
    values = [f.data_ptr() if isinstance(f, Tensor) else f or 0 for f in fields]
    return struct.pack(f"{len(values)}q", *values)


def call(name: str, work: int, *arguments: Any) -> None:
    """Run a kernel of about `work` multiplications on torch's threads."""
    threads = torch.get_num_threads() if work > _LITTLE_WORK else 1
    given = (ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments)
    getattr(library(), name)(*given, threads)
