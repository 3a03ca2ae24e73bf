"""Joining the launcher's other processes, and noticing when one of them is gone."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import distributed

from unbraid.shared.errors import InputError, TrainingError
from unbraid.shared.launch import launched_for_cpu

_STEP_TIMEOUT = timedelta(minutes=10)
_NO_TIMEOUT = timedelta(days=365)
_PEER_SECONDS = 180.0
_BEATS = 60
_ADVICE = (
    "Gloo uses the address of the host's name, which is often loopback: on several machines, set "
    "GLOO_SOCKET_IFNAME to the interface that joins them, such as eth0."
)


class Groups(NamedTuple):
    """Gloo groups of all processes. Waiting in one never makes a host wait for its GPU."""

    step: Any
    """For the CPU tensors of a step, in which no process is far ahead of another."""
    gradients: Any
    """For DDP on CPUs, whose messages overlap those of the backward pass."""
    waiting: Any
    """For waiting while another process works, perhaps for hours. `heartbeat` watches over it."""
    heartbeat: Any


def _peer_seconds() -> float:
    try:
        return max(float(os.environ.get("UNBRAID_PEER_TIMEOUT", _PEER_SECONDS)), 1)
    except ValueError:
        raise InputError("UNBRAID_PEER_TIMEOUT must be a number of seconds.") from None


@functools.cache
def groups() -> Groups:
    """Join the other processes, once."""
    from accelerate import PartialState

    timeouts = (_STEP_TIMEOUT, _STEP_TIMEOUT, _NO_TIMEOUT, timedelta(seconds=_peer_seconds()))
    try:
        if not distributed.is_initialized():
            gpus = not launched_for_cpu() and torch.cuda.is_available()
            if gpus and "LOCAL_RANK" not in os.environ:
                raise InputError("Start processes for GPUs with `accelerate launch --multi_gpu`.")
            PartialState(cpu=not gpus, timeout=_STEP_TIMEOUT)
            atexit.register(_leave)
        return Groups(*(distributed.new_group(backend="gloo", timeout=t) for t in timeouts))
    except RuntimeError as error:
        raise TrainingError(
            f"The processes cannot reach each other. {_ADVICE} The cause: {error}"
        ) from error


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _lost_peer(error: Exception) -> str:
    return (
        "Another process has stopped, or cannot be reached. The same command again resumes from "
        f"the last checkpoint. {_ADVICE} The cause, as seen from here: {error}"
    )


@contextmanager
def communicating() -> Iterator[None]:
    """Within the block, a failure of the network is reported as the loss of a process."""
    try:
        yield
    except RuntimeError as error:
        text = str(error).lower()
        lost = isinstance(error, distributed.DistError) or "gloo" in text or "timed out" in text
        if isinstance(error, TrainingError) or not lost:
            raise
        raise TrainingError(_lost_peer(error)) from error


@contextmanager
def watching_peers() -> Iterator[None]:
    """End this process if another falls silent during the block, as when its machine dies.

    A thread of each answers the others, however long its main thread works or waits.
    """
    group = groups().heartbeat
    seconds = _peer_seconds()
    leaving = threading.Event()

    with communicating():  # outside these blocks, each may have worked alone for any time
        distributed.barrier(groups().waiting)

    def beat() -> None:
        try:
            left = torch.zeros(1)
            while not left:
                left.fill_(leaving.wait(seconds / _BEATS))
                distributed.all_reduce(left, group=group)
        except RuntimeError as error:
            if not leaving.wait(seconds / 10):  # the main thread is stuck, and cannot be raised in
                print(f"error: {_lost_peer(error)}", file=sys.stderr, flush=True)
                os._exit(1)

    thread = threading.Thread(target=beat, name="unbraid-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    except BaseException:
        if torch.cuda.is_initialized():  # NCCL would wait for exchanges that will never be joined
            atexit.unregister(_leave)
        raise
    finally:
        leaving.set()
        thread.join()
