"""Timing work and weighing its memory, on the CPU or on CUDA."""

import argparse
import gc
import itertools
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler announces each start and stop

Work = Callable[[], object]

_WARM = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
_LEAST_ROUNDS, _SECONDS, _BURST = 3, 3.0, 0.15


def choose(
    description: str, parts: Sequence[str], usual: Sequence[str] = ()
) -> tuple[list[str], torch.device]:
    """The parts and the device that the command line asks for. It also prints the hardware."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    given = parser.parse_args()
    warm_allocator()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    device, cpus = torch.device(given.device), Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    name = f"{torch.get_num_threads()} threads of {model[1] if model else platform.machine()}"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else name
    print(f"{name}, torch {torch.__version__}", flush=True)
    return given.parts or list(usual or parts), device


def warm_allocator() -> None:
    """Start this script again with glibc keeping what is freed, so that none pays page faults."""
    if not _WARM.keys() <= os.environ.keys():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], _WARM | os.environ)


def now() -> float:
    """The time at which all work so far has ended."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def in_turn(works: Mapping[str, Work]) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a busy moment slows them all."""
    for work in works.values():
        work()
    times: dict[str, list[float]] = {name: [] for name in works}
    began = now()
    for done in itertools.count():
        if done >= _LEAST_ROUNDS and now() - began > _SECONDS:
            break
        for name, work in works.items():
            start, calls = now(), 0
            while not calls or time.perf_counter() - start < _BURST:
                work()
                calls += 1
            times[name].append((now() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def peak_bytes(work: Work, device: torch.device) -> int:
    """The most that torch has allocated during `work`, beyond what it held before."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    events = (event for event in profile.kineto_results.events() if event.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0))


@contextmanager
def saving() -> Iterator[dict[int, int]]:
    """The bytes of each storage that autograd keeps for the backward pass, inputs included."""
    sizes: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes


def compare(
    title: str, works: Mapping[str, Work], device: torch.device, *, saved: bool = True
) -> None:
    """Print each one's time and memory, and how many times those the first one takes."""
    seconds, rows = in_turn(works), {}
    for name, work in works.items():
        with saving() if saved else nullcontext({}) as kept:
            peak = peak_bytes(work, device)
        rows[name] = (1e3 * seconds[name], peak / 1e6, sum(kept.values()) / 1e6)
    print(f"\n{title:<44}{'ms':>9}{'':8}{'peak MB':>9}{'':8}{'saved MB':>9}")
    for name, row in rows.items():
        pairs = zip(next(iter(rows.values())), row, strict=True)
        cells = (f"{own:9.1f} {base / own:6.1f}x" if own else f"{'':17}" for base, own in pairs)
        print(f"  {name:<42}{''.join(cells)}", flush=True)
