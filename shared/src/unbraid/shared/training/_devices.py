"""Choosing where, and in what precision, a model runs."""

import importlib.util
import os

import torch

from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import InputError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, which must exist; `auto` prefers CUDA, then Apple's GPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, colon, number = str(name).partition(":")
    if (colon and not number.isdecimal()) or int(number or 0) >= present.get(kind, 0):
        known = ", ".join(["auto", *(kind for kind, count in present.items() if count)])
        raise InputError(f"--device: this machine has no {str(name)!r}. Choose from {known}.")
    return torch.device(name)


def pick_precision(name: str, device: torch.device) -> str:
    """`fp32`, `bf16` or `fp16`; `auto` takes bfloat16 only where the hardware runs it natively."""
    if name == "fp16" and device.type == "cpu":
        raise InputError("--precision fp16 needs a GPU. Use bf16 or fp32.")
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return "bf16" if device.type == "cpu" and native is not None and native() else "fp32"


def check_setup(config: TrainConfig) -> torch.device:
    """Refuse settings that this machine cannot serve, and return the device to train on."""
    device = pick_device(config.device)
    pick_precision(config.precision, device)
    if config.tracker is not None and importlib.util.find_spec(config.tracker) is None:
        raise InputError(f"--tracker: {config.tracker} is not installed. pip install it first.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Training on several processes is not supported. Launch one.")
    return device
