"""Video that is stored as still images: a folder of frames, or a TIFF stack."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data.images._brightness import Brightness, fit_bounds, unit_range, value_bounds
from unbraid.shared.data.images._reading import deep_values, read_pixels, scaled
from unbraid.shared.data.images._scientific import is_tiff, open_tiff
from unbraid.shared.data.images._sets import evenly_spaced
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn

Stills = Path | list[Path]
"""A stack, or the files of frames."""

_FITTED = 32
_FEWEST_FRAMES = 3


class LazyFrame(NamedTuple):
    """A frame as the file has it. Its pixels are only converted if they are wanted."""

    seconds: float
    pixels: Callable[[], Tensor]


def stack_length(path: Path) -> int:
    """The frames of a TIFF file; 1 of any other, or of one that cannot be read."""
    with suppress(InputError):
        if is_tiff(path):
            with open_tiff(path, USUAL_LIMITS) as tiff:
                return int(tiff.frames)
    return 1


def stack_rate(path: Path, any_clock: bool = True) -> float | None:
    """The frames a second that a stack notes; without `any_clock`, only ImageJ's in seconds."""
    with open_tiff(path, USUAL_LIMITS) as tiff:
        if tiff.planes > 1:
            warn(f"{path} has {tiff.planes} planes at each time. A frame is the brightest of them.")
        return tiff.rate if any_clock or tiff.plain_clock else None


def in_order(files: list[Path]) -> list[Path]:
    """Frames that are named by decimal numbers, by value. Others stay in their natural order."""
    parts = [re.fullmatch(r"(.*?)(\d+(?:\.\d+)?)(\D*)", file.stem) for file in files]
    values = [float(part[2]) for part in parts if part]
    alike = len({(part[1], part[3]) for part in parts if part}) == 1
    if not alike or len(set(values)) < len(files):  # 1.1 and 1.10 are counters
        return files
    return [file for _, file in sorted(zip(values, files, strict=True))]


def channels(files: list[Path]) -> dict[str, list[Path]]:
    """The series in one folder, such as `ch1_*` and `ch2_*`. One series has the name ""."""
    pieces = [re.split(r"(\d+)", file.stem) for file in files]
    if len({len(words) for words in pieces}) > 1 or len(pieces[0]) < 3:
        return {"": in_order(files)}
    kinds = [len(set(column)) for column in zip(*pieces, strict=True)]
    time = max(range(1, len(kinds), 2), key=lambda place: (kinds[place], place))
    # A number tells series apart only if a word names it, or else it is part of a date or time.
    tags = [
        place
        for place, count in enumerate(kinds)
        if place != time
        and count > 1
        and (
            place % 2 == 0
            or re.search(r"(^|[\W_]|[a-z])[a-z][_-]?$|^[a-z]$", pieces[0][place - 1], re.I)
        )
    ]
    series: dict[str, list[Path]] = {}
    moments: dict[str, set[str]] = {}
    for file, words in zip(files, pieces, strict=True):
        name = "".join(words[p] if p % 2 == 0 else words[p - 1] + words[p] for p in tags).strip(
            "_-. "
        )
        series.setdefault(name, []).append(file)
        moments.setdefault(name, set()).add(words[time])
    parallel = len(set.intersection(*moments.values())) >= _FEWEST_FRAMES
    return {n: in_order(part) for n, part in series.items()} if parallel else {"": in_order(files)}


def deep_stills(source: Stills, limits: Limits, most: int = _FITTED) -> Iterator[NDArray[Any]]:
    """The stored values of some frames, if they are deeper than 8 bits."""
    if isinstance(source, Path):
        with open_tiff(source, limits) as tiff:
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
    if isinstance(source, Path):
        with open_tiff(source, limits) as tiff:
            for index in range(tiff.frames):  # a frame may be wanted once the file is closed
                yield LazyFrame(
                    index / rate, functools.partial(scaled, tiff.picture(index), brightness)
                )
        return
    extremes, shapes = None, set()
    if brightness == "each" and source and _is_deep_grey(deep_values(source[0], limits)):
        extremes = value_bounds(deep_stills(source, limits, len(source)))

    def pixels(file: Path) -> Tensor:
        if extremes and (values := deep_values(file, limits)) is not None:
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


def _is_deep_grey(values: NDArray[Any] | None) -> bool:
    return values is not None and values.shape[-1] == 1
