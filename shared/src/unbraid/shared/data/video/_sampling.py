"""Sampling stored frames on an even clock, and telling where there were none."""

import functools
import itertools
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.errors import InputError

NO_FRAMES = "no frames"
"""Why a moment was not seen: it lies in a jump of the recording's clock."""

_LONGEST_BRIDGE = 0.5  # seconds between two frames; in a longer gap a whole bout could pass unseen
_RECENT_GAPS = 15  # that give the usual gap between frames
_SLACK = 1e-6  # seconds; a sample midway between two frames takes the earlier one
_ROUNDING = 2e-3  # seconds; containers round their timestamps to milliseconds

Note = Callable[[str], None]
"""Is told of anything that is amiss in a file."""


def ignore(_: str) -> None:
    """A `Note` for when nobody listens."""


class LazyFrame(NamedTuple):
    """A frame and its true time. Its pixels, `(3, H, W)`, are only converted if they are wanted."""

    seconds: float
    pixels: Callable[[], Tensor]
    interpolated: bool = False


def sample(
    stored: Iterable[LazyFrame], fps: float | None, what: str, *, interpolate: bool = False
) -> Iterator[tuple[float, LazyFrame]]:
    """Take the frame that is on screen at each multiple of 1 / fps, to within half a frame.

    Args:
        stored: The frames, in order.
        fps: The rate of the samples. None takes every stored frame at its own time.
        what: The source's name, for an error.
        interpolate: Across a brief gap, blend the frames on either side rather than repeat one.

    Yields:
        The time of each sample, and its frame.
    """
    taken = 0
    after = None
    gaps: deque[float] = deque(maxlen=_RECENT_GAPS)
    for before, after in itertools.pairwise(stored):
        if fps is None:
            yield before.seconds, before
            continue
        gaps.append(after.seconds - before.seconds)
        half_frame = min(gaps[-1], 1.5 * statistics.median_low(gaps), 1 / fps) / 2
        blends = interpolate and gaps[-1] <= _LONGEST_BRIDGE
        first = taken
        while taken / fps <= after.seconds - half_frame + _SLACK:
            seconds = taken / fps
            is_repeat = taken > first
            yield seconds, _blended(before, after, seconds) if blends and is_repeat else before
            taken += 1
    if after is None:
        raise InputError(f"{what} has fewer than two frames: it is too short to show motion.")
    if fps is None:
        yield after.seconds, after
        return
    while taken / fps <= after.seconds + min(_ROUNDING, 0.5 / fps):
        yield taken / fps, after
        taken += 1


def _blended(before: LazyFrame, after: LazyFrame, seconds: float) -> LazyFrame:
    weight = (seconds - before.seconds) / (after.seconds - before.seconds)
    return LazyFrame(seconds, functools.partial(_mix, before, after, weight), interpolated=True)


def _mix(before: LazyFrame, after: LazyFrame, weight: float) -> Tensor:
    first = before.pixels()
    second = after.pixels()
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return first
    mixed = torch.lerp(first.float(), second.float(), weight)
    return mixed if first.is_floating_point() else mixed.round().to(first.dtype)


def held_frames(times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which samples only repeat the last frame through a jump of the clock.

    Args:
        times: The true time of each sample's frame, `(T,)`.

    Returns:
        `(T,)`, true where nothing was recorded.
    """
    stored, which = np.unique(times, return_inverse=True)
    before_jump = np.diff(stored, append=stored[-1]) > _LONGEST_BRIDGE
    is_repeat = np.diff(times, prepend=-np.inf) == 0
    return np.asarray(is_repeat & before_jump[which])
