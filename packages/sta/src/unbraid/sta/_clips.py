"""Where clips come from, and which are held out."""

import csv
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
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
    Recording,
    evenly_spaced,
    existing,
    read_mnist,
)
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic
from unbraid.sta.config import STAConfig

JITTER = 0.06

_MANY_RECORDINGS = 10
_MOST_BLOCKS, _LEAST_BLOCK = 5, 10


def generator_kind(data: Any) -> str | None:
    """`digits` or `grid`, if `data` is something that clips are generated from."""
    if isinstance(data, KnownMotions):
        return "digits" if isinstance(data, MovingDigits) else "grid"
    if not isinstance(data, str | os.PathLike):
        return None
    path = existing(data)
    if path.is_dir():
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
        ArrayFile(existing(data)).check_pixels(["images"], config.max_pixels)
        return FactorGrid(existing(data), config.image_size, config.moving)
    parts = read_mnist(data)
    return MovingDigits(
        (parts.test if test else parts.train).images, str(data), JITTER * (not test)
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

    recording: Recording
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


def split_footage(footage: Footage, share: float) -> dict[str, list[Span]]:
    """Spans to `train` on and `held_out` ones, which share no frame. The same for every seed.

    Of many recordings, whole ones are held out. Of a few, the ends of up to five equal parts are.
    """
    parts: dict[str, list[Span]] = {"train": [], "held_out": []}
    recordings = footage.recordings
    distinct = list(dict.fromkeys(recording.digest for recording in recordings))
    if len(distinct) >= _MANY_RECORDINGS:
        order = np.random.default_rng(0).permutation(distinct)
        held = set(order[: min(math.ceil(share * len(order)), len(order) - 1)].tolist())
        for recording in recordings:
            parts["held_out" if recording.digest in held else "train"].append(
                Span(recording, 0, recording.length)
            )
        return parts
    for recording in recordings:
        blocks = min(max(int(share * recording.length / _LEAST_BLOCK), 1), _MOST_BLOCKS)
        for block in range(blocks):
            first, end = (recording.length * edge // blocks for edge in (block, block + 1))
            kept = min(math.ceil(share * (end - first)), end - first - 2)
            kept = kept if kept >= 2 else 0
            parts["train"].append(Span(recording, first, end - first - kept))
            parts["held_out"] += [Span(recording, end - kept, kept)] if kept else []
    return parts


@on_main
def write_split(path: Path, parts: Mapping[str, Sequence[Span]]) -> None:
    """Keep which frames were trained on."""
    with (
        atomic(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["video", "hash", "part", "first_frame", "frames"])
        for part, spans in parts.items():
            writer.writerows([r.name, r.digest, part, *place] for r, *place in spans)


def unseen_spans(path: Path, footage: Footage) -> list[Span]:
    """All of `footage`, less the frames that the split at `path` trained on."""
    known: dict[str, list[tuple[int, int]]] = {}
    trained_whole = set()
    ends: dict[str, int] = {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                place = int(row["first_frame"]), int(row["frames"])
                known.setdefault(row["hash"], []).extend([place] * (row["part"] == "held_out"))
                ends[row["video"]] = max(ends.get(row["video"], 0), sum(place))
                if row["part"] == "train":
                    trained_whole.add((row["hash"], *place))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged. Run `sta train` again.") from error
    doubtful = [
        r.name
        for r in footage.recordings
        if Path(r.name).suffix and r.digest not in known and ends.get(r.name) == r.length
    ]
    if doubtful:  # another version of a decoder may round its pixels otherwise
        warn(
            f"{len(doubtful)} video(s), such as {doubtful[0]}, have the name and length of one "
            "that the run was given, but other pixels, and are scored whole. If they are the same "
            "footage, the scores include frames that were trained on."
        )
    return [
        Span(recording, *place)
        for recording in footage.recordings
        if (recording.digest, 0, recording.length) not in trained_whole
        for place in dict.fromkeys(known.get(recording.digest, [(0, recording.length)]))
    ]
