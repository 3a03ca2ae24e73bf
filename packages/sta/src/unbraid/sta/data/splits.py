"""Which frames are trained on, and which are held out."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unbraid.shared.data import (
    Footage,
)
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic
from unbraid.sta.data.clips import Span

_MANY_RECORDINGS = 10
_MOST_BLOCKS, _LEAST_BLOCK = 5, 10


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
