"""Video that is stored as still images: a folder of frames, or a TIFF stack."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from unbraid.shared.data.images._brightness import Brightness, fit_bounds
from unbraid.shared.data.images._frames import deep_values, read_pixels, scaled
from unbraid.shared.data.images._raw import Values
from unbraid.shared.data.images._sets import evenly_spaced
from unbraid.shared.data.images._stored_runs import unit_range, value_bounds
from unbraid.shared.data.images.formats._tiff import is_tiff, open_tiff
from unbraid.shared.data.video._sampling import LazyFrame
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn

_FITTED = 32  # frames that the brightness is taken from
_FEWEST_FRAMES = 3  # moments that series must share, if they are channels of one recording
# A number tells series apart only if a word names it. Otherwise it is part of a date or a time.
_ENDS_IN_WORD = re.compile(r"(^|[\W_]|[a-z])[a-z][_-]?$|^[a-z]$", re.I)


@dataclass(frozen=True)
class Stack:
    """The frames of one stage position in a TIFF file."""

    path: Path
    position: int = 0

    @functools.cached_property
    def length(self) -> int:
        """How many frames it has; or 1 if it cannot be read."""
        with suppress(InputError), open_tiff(self.path, USUAL_LIMITS, self.position) as tiff:
            return tiff.frames
        return 1

    @functools.cached_property
    def rate(self) -> float | None:
        """The frames a second that it notes, if it does."""
        with open_tiff(self.path, USUAL_LIMITS, self.position) as tiff:
            if tiff.planes > 1:
                warn(
                    f"{self.path} has {tiff.planes} planes at each time. A frame is the brightest "
                    "of them."
                )
            return tiff.rate


Stills = Stack | list[Path]
"""A stack, or the files of frames."""


def stacks_in(path: Path) -> list[Stack]:
    """A stack for each stage position that begins in a TIFF file. Any other file has none."""
    if not is_tiff(path):
        return []
    positions = 1
    with suppress(InputError), open_tiff(path, USUAL_LIMITS) as tiff:  # decoding reports it
        positions = max(tiff.positions, 1)
    return [Stack(path, position) for position in range(positions)]


def in_order(files: list[Path]) -> list[Path]:
    """Frames that are named by decimal numbers, by value. Others stay in their natural order."""
    parts = [re.fullmatch(r"(.*?)(\d+(?:\.\d+)?)(\D*)", file.stem) for file in files]
    values = [float(part[2]) for part in parts if part]
    alike = len({(part[1], part[3]) for part in parts if part}) == 1
    if not alike or len(set(values)) < len(files):  # 1.1 and 1.10 are counters
        return files
    return [file for _, file in sorted(zip(values, files, strict=True))]


def channels(files: list[Path]) -> dict[str, list[Path]]:
    """The series in one folder, such as `ch1_*` and `ch2_*`. A lone series has the name ""."""
    # Each name becomes text and numbers in turn, so the numbers are at the odd places.
    pieces = [re.split(r"(\d+)", file.stem) for file in files]
    if len({len(words) for words in pieces}) > 1 or len(pieces[0]) < 3:
        return {"": in_order(files)}
    variety = [len(set(column)) for column in zip(*pieces, strict=True)]
    time = max(range(1, len(variety), 2), key=lambda place: (variety[place], place))
    varying = [place for place, count in enumerate(variety) if count > 1 and place != time]
    tags = [p for p in varying if p % 2 == 0 or _ENDS_IN_WORD.search(pieces[0][p - 1])]
    series: dict[str, list[Path]] = {}
    moments: dict[str, set[str]] = {}
    for file, words in zip(files, pieces, strict=True):
        parts = [words[p] if p % 2 == 0 else words[p - 1] + words[p] for p in tags]
        name = "".join(parts).strip("_-. ")
        series.setdefault(name, []).append(file)
        moments.setdefault(name, set()).add(words[time])
    if len(set.intersection(*moments.values())) < _FEWEST_FRAMES:
        return {"": in_order(files)}
    return {name: in_order(frames) for name, frames in series.items()}


def deep_stills(source: Stills, limits: Limits, most: int = _FITTED) -> Iterator[Values]:
    """The stored values of some frames, if they are deeper than 8 bits."""
    if isinstance(source, Stack):
        with open_tiff(source.path, limits, source.position) as tiff:
            if tiff.scientific and tiff.series.dtype != np.uint8:
                yield from map(tiff.picture, evenly_spaced(tiff.frames, most))
    elif source and deep_values(source[0], limits) is not None:
        stored = (deep_values(source[i], limits) for i in evenly_spaced(len(source), most))
        yield from (values for values in stored if values is not None)


def still_frames(
    source: Stills, rate: float, limits: Limits, brightness: Brightness | None
) -> Iterator[LazyFrame]:
    """Frames of one size, taken `rate` times a second. Deep ones share a scale."""
    if brightness == "fit":
        brightness = fit_bounds(deep_stills(source, limits))
    if isinstance(source, Stack):
        with open_tiff(source.path, limits, source.position) as tiff:
            for index in range(tiff.frames):  # a frame may be wanted once the file is closed
                yield LazyFrame(
                    index / rate, functools.partial(scaled, tiff.picture(index), brightness)
                )
        return
    extremes = None  # of all the frames, for a run of format 1
    shapes = set()
    if brightness == "each" and source and _is_deep_grey(deep_values(source[0], limits)):
        extremes = value_bounds(deep_stills(source, limits, len(source)))

    def pixels(file: Path) -> Tensor:
        values = deep_values(file, limits) if extremes else None
        if values is not None:
            read = scaled(unit_range(values, extremes), (0, 1))
        else:
            read = read_pixels(file, limits, lambda: brightness)
        shapes.add(read.shape)
        if len(shapes) > 1:
            raise InputError(
                f"{file} is not the size of the images before it, so its folder is no video. "
                "Move what is not a frame elsewhere."
            )
        return read

    for index, file in enumerate(source):
        yield LazyFrame(index / rate, functools.partial(pixels, file))


def _is_deep_grey(values: Values | None) -> bool:
    return values is not None and values.shape[-1] == 1
