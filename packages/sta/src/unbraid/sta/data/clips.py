"""Where clips come from."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    ArrayFile,
    Clips,
    FactorGrid,
    Footage,
    KnownMotions,
    MovingDigits,
    evenly_spaced,
    existing,
    grid_folder,
    read_mnist,
)
from unbraid.sta.config import STAConfig


def generator_kind(data: Any) -> str | None:
    """`digits` or `grid`, if `data` is something that clips are generated from."""
    if isinstance(data, KnownMotions):
        return "digits" if isinstance(data, MovingDigits) else "grid"
    if not isinstance(data, str | os.PathLike):
        return None
    path = existing(data)
    if path.is_dir():
        if grid_folder(path):
            return "grid"
        places = (path, path / "raw", path / "MNIST/raw")
        return "digits" if any(any(p.glob("*-images?idx3-ubyte*")) for p in places) else None
    if path.suffix.lower() in ARRAY_SUFFIXES and {"images", "labels"} <= {*ArrayFile(path).names}:
        return "grid"
    return None


def open_generator(data: Any, config: STAConfig, *, test: bool) -> KnownMotions | None:
    """The generator that `data` is or names, if any. Of MNIST, the training or the test part."""
    kind = generator_kind(data)
    if kind is None or isinstance(data, KnownMotions):
        return data if kind else None
    if kind == "grid":
        if (path := existing(data)).is_file():
            ArrayFile(path).check_pixels(["images"], config.limits())
        return FactorGrid(path, config.image_size, config.moving, limits=config.limits())
    parts = read_mnist(data)
    return MovingDigits(
        (parts.test if test else parts.train).images, str(data), config.digit_jitter * (not test)
    )


@dataclass(frozen=True)
class Generated:
    """Clips of a generator."""

    source: KnownMotions
    steps: int
    size: int

    @property
    def motions(self) -> tuple[str, ...]:
        """The names of the true motions."""
        return self.source.motions

    def draw(self, count: int, seed: Sequence[int], rows: slice = slice(None)) -> Clips:
        """Some `rows` of `count` random clips."""
        return self.source.draw(count, self.steps, self.size, seed).select(rows)

    def survey(self, most: int) -> tuple[Clips, list[str]]:
        """The same clips every time, and what to call each."""
        return self.draw(most, [0]), [f"clip {index}" for index in range(most)]


class Span(NamedTuple):
    """Consecutive frames of a recording."""

    recording: Any
    """A `Recording`, or a `Take` of one that is followed."""
    first: int
    length: int


class Windows:
    """Clips that each lie within one of `spans`. They are as long as most of the footage allows."""

    def __init__(self, footage: Footage, spans: Sequence[Span], steps: int) -> None:
        lengths = np.array([span.length for span in spans])
        usual = np.quantile(lengths, 0.25, weights=lengths, method="inverted_cdf")
        self.footage, self.spans, self.steps = footage, spans, min(steps, int(usual) - 1)
        self.motions = footage.motions
        self._ends = (lengths - self.steps).clip(min=0).cumsum()

    def draw(self, count: int, seed: Sequence[int], rows: slice = slice(None)) -> Clips:
        """Some `rows` of `count` random clips."""
        chosen = np.random.default_rng(seed).integers(self._ends[-1], size=count)[rows]
        return _stacked([self._window(number) for number in chosen.tolist()])

    def survey(self, most: int) -> tuple[Clips, list[str]]:
        """Evenly spaced clips, and where each is."""
        windows = [self._window(number) for number in evenly_spaced(self._ends[-1], most)]
        places = [f"{w.recording.name}, {w.first / self.footage.fps:.1f} s" for w in windows]
        return _stacked(windows), places

    def _window(self, number: int) -> Span:
        index = int(np.searchsorted(self._ends, number, side="right"))
        recording, first, _ = self.spans[index]
        offset = number - (int(self._ends[index - 1]) if index else 0)
        return Span(recording, first + offset, self.steps + 1)


ClipSource = Generated | Windows


def _by_file(windows: Sequence[Span]) -> Iterator[tuple[Any, list[Span]]]:
    """Neighbours that one opening of a file serves."""
    for _, group in itertools.groupby(windows, lambda span: span.recording.cached.path):
        spans = list(group)
        yield spans[0].recording.cached, spans


def _stacked(windows: Sequence[Span]) -> Clips:
    def truth(name: str) -> torch.Tensor | None:
        if getattr(windows[0].recording, name) is None:
            return None
        rows = [getattr(r, name)[first : first + length - 1] for r, first, length in windows]
        return torch.from_numpy(np.stack(rows))

    runs = [
        cached.gather([span.recording.start + span.first for span in spans], windows[0].length)
        for cached, spans in _by_file(windows)
    ]
    return Clips(torch.cat(runs).float().div_(255), truth("spikes"), truth("speeds"))
