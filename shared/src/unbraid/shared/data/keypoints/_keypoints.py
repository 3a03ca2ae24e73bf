"""The poses of one recording, and placing a file's rows on its clock."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.video._reading import standard_rate
from unbraid.shared.errors import InputError, Limits, check_size

# Outside these rates, a column of times is more likely in frames or milliseconds than in seconds.
_SLOWEST_RATE = 1.5
_FASTEST_RATE = 2000.0


@dataclass(frozen=True)
class Keypoints:
    """The poses of one recording. What is missing is NaN.

    Attributes:
        names: Those of the points.
        points: `(animals, frames, names, 2 or 3)`, in the file's own axes and unit.
        likelihood: `(animals, frames, names)`, where the tracker gives a probability.
        animals: Their names in the file, if it has any. One that is never found keeps its place.
        by_row: Whether the animals are in the order of their first rows, which means nothing.
        fixed_animals: Whether the tracker keeps one track for an animal that it loses and finds.
        video: Which of the file's videos this is, if it has several.
        frame_rate: The frames a second, if the file says.
    """

    names: tuple[str, ...]
    points: NDArray[np.float64]
    likelihood: NDArray[np.float64] | None = None
    animals: tuple[str, ...] = ()
    by_row: bool = False
    fixed_animals: bool = False
    video: str = ""
    frame_rate: float | None = None


class RowTimes(NamedTuple):
    """The frame of each row, `(rows,)`, and the frames a second if they are known."""

    frames: NDArray[np.int64]
    frame_rate: float | None = None


def frames_of_index(index: NDArray[np.float64], path: Path) -> RowTimes:
    """Read a column of frame numbers. One with fractions is taken for seconds."""
    if not np.isfinite(index).all():
        row = int(np.argmin(np.isfinite(index))) + 1
        raise InputError(f"{path}: row {row} has no frame number. Mend it or remove it.")
    if (index != index.round()).any():
        return frames_of_times(index, path)
    if index.min() < 0:
        raise InputError(f"{path} has the frame {index.min():g}. Count its frames from 0.")
    return RowTimes(index.astype(np.int64))


def frames_of_times(seconds: NDArray[np.float64], path: Path) -> RowTimes:
    """Number the frames by their times, so that a frame without a row leaves a gap."""
    if not np.isfinite(seconds).all():
        row = int(np.argmin(np.isfinite(seconds))) + 1
        raise InputError(f"{path}: row {row} has no time. Mend it or remove it.")
    moments, which = np.unique(seconds, return_inverse=True)
    if len(moments) < 2:
        return RowTimes(np.zeros(len(seconds), np.int64))
    gaps = np.diff(moments)
    usual = np.median(gaps)
    # The mean of the ordinary gaps undoes the rounding of times, which the median does not.
    interval = gaps[np.abs(gaps - usual) <= usual / 2 + gaps.min() / 2].mean()
    frames = np.r_[0, np.round(gaps / interval).clip(1).cumsum()].astype(np.int64)
    # A clock that starts far from 0 is the time of day, and says nothing of earlier frames.
    if 0 <= moments[0] < moments[-1] - moments[0]:
        frames += round(moments[0] / interval)
    return RowTimes(frames[which], rate_of(frames, moments))


def rate_of(frames: NDArray[np.int64], seconds: NDArray[np.float64]) -> float | None:
    """The frames a second, from the times of some frames; or None if those cannot be seconds."""
    duration = float(np.ptp(seconds))
    rate = float(np.ptp(frames)) / duration if duration > 0 else 0.0
    return standard_rate(rate) if _SLOWEST_RATE <= rate <= _FASTEST_RATE else None


def on_clock(
    values: NDArray[np.float64],
    animals: NDArray[np.int64],
    frames: NDArray[np.int64],
    path: Path,
    limits: Limits,
) -> NDArray[np.float64]:
    """Put each row at its animal and its frame.

    Args:
        values: `(rows, names, C)`.
        animals: The number of each row's animal, `(rows,)`.
        frames: The number of its frame, `(rows,)`.
        path: The file, for messages.
        limits: Bound the size of the result.

    Returns:
        `(animals, frames, names, C)`, with NaN where there is no row.
    """
    shape = (int(animals.max()) + 1, int(frames.max()) + 1, *values.shape[1:])
    check_size(path, (*shape[:3], min(shape[3], 3)), "cells", limits)
    if np.bincount(animals * shape[1] + frames).max() > 1:
        raise untracked_error(path)
    placed = np.full(shape, np.nan)
    placed[animals, frames] = values
    return placed


def untracked_error(path: Path) -> InputError:
    """The refusal of animals that cannot be told apart."""
    return InputError(
        f"{path} has several poses in one frame, with no track to tell them apart. Run the "
        "tracker on it, and export it again. If it joins several recordings, save each by itself."
    )


def video_names(paths: list[str]) -> list[str]:
    """The shortest ends of these paths that tell them apart, to name the recordings of one file."""
    parts = [path.replace("\\", "/").strip("/").split("/") for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(own[-depth:]) for own in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{number}/{own[-1]}" for number, own in enumerate(parts)]
