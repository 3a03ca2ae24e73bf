"""Choosing where, and in what precision, a model runs."""

import importlib.util
import os
import re
import shutil
import warnings
from contextlib import suppress

import torch

from unbraid.shared import processes
from unbraid.shared.config import TrainConfig, choose
from unbraid.shared.errors import InputError, warn
from unbraid.shared.launch import launched_count, launched_for_cpu


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, which must exist; `auto` prefers CUDA, then Apple's GPU.

    Under a launcher, `cuda` is this process's own GPU.
    """
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available()), "cpu": 1}
    wants_cuda = present["cuda"] > 0 and str(name).startswith(("auto", "cuda"))
    fault = _cuda_fault() if wants_cuda else None
    if fault:
        if name != "auto":
            raise InputError(f"--device {name}: {fault} Or pass --device cpu.")
        warn(f"The CPU is used, because {fault}")
        present["cuda"] = 0
    if name == "auto":
        name = "cpu" if launched_for_cpu() else next(k for k, count in present.items() if count)
    if name == "cuda" and present["cuda"] and launched_count() > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
        if int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > present["cuda"]:
            raise InputError(
                f"More processes were launched on this machine than its {present['cuda']} GPU(s). "
                "Lower --num_processes, or pass --device cpu."
            )
    kind, colon, number = str(name).partition(":")
    if (colon and not number.isdecimal()) or int(number or 0) >= present.get(kind, 0):
        known = ", ".join(["auto", *(kind for kind, count in present.items() if count)])
        raise InputError(f"--device: this machine has no {str(name)!r}. Choose from {known}.")
    return torch.device(name)


def _cuda_fault() -> str | None:
    """Why a GPU that `device_count` has counted cannot be used."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return (
                f"this machine's NVIDIA driver cannot run CUDA {torch.version.cuda}. Update the "
                "driver, or install a torch that was built for it."
            )
        with suppress(RuntimeError, AssertionError, ValueError):
            built = [int(re.sub(r"\D", "", arch)) for arch in torch.cuda.get_arch_list()]
            major, minor = torch.cuda.get_device_capability()
            if not torch.version.hip and 10 * major + minor < min(built):
                return (
                    f"this torch has no kernels for a GPU of compute capability {major}.{minor}. "
                    "Install one that was built for it."
                )
    return None


def pick_precision(name: str, device: torch.device) -> str:
    """`fp32`, `bf16` or `fp16`; `auto` takes bfloat16 only where the hardware runs it natively."""
    if name == "fp16" and device.type == "cpu":
        raise InputError("--precision fp16 needs a GPU. Use bf16 or fp32.")
    if name != "auto":
        return choose("--precision", name, {known: known for known in ("fp32", "bf16", "fp16")})
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16" if native else "fp32"


def check_setup(config: TrainConfig) -> torch.device:
    """Refuse settings that this machine cannot serve, and return the device to train on."""
    device = pick_device(config.device)
    pick_precision(config.precision, device)
    if config.tracker is not None and importlib.util.find_spec(config.tracker) is None:
        raise InputError(f"--tracker: {config.tracker} is not installed. pip install it first.")
    if config.compile and not any(map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "cl"))):
        raise InputError("--compile needs a C++ compiler. Install one, or leave the flag out.")
    if processes.count() > 1 and (":" in config.device or device.type == "mps"):
        raise InputError(
            f"--device {config.device} puts every process on one GPU. Use cuda or cpu."
        )
    return device
