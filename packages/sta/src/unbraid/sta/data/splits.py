"""Which frames are trained on, and which are held out."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unbraid.shared.data import read_rows, write_table
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run
from unbraid.sta.data.clips import Span

_MANY_RECORDINGS = 10
_MOST_BLOCKS, _LEAST_BLOCK = 5, 10


class Take(NamedTuple):
    """What a split needs to know of a recording."""

    name: str
    digest: str
    length: int


def split_recordings(
    recordings: Sequence[Any], share: float, subjects: Mapping[str, str] | None = None
) -> dict[str, list[Span]]:
    """Spans to `train` on and `held_out` ones, which share no frame. The same for every seed.

    Of many recordings, whole ones are held out. Of a few, the ends of up to five equal parts are.
    With the `subjects` of the recordings, whole subjects are.
    """
    parts: dict[str, list[Span]] = {"train": [], "held_out": []}
    unit = {r.name: r.digest if subjects is None else subjects[r.name] for r in recordings}
    distinct = list(dict.fromkeys(unit.values()))
    if subjects is not None and len(distinct) < 2:
        raise InputError("--subjects: all the videos are of one subject, so none can be held out.")
    if len(distinct) >= _MANY_RECORDINGS or subjects is not None:
        order = np.random.default_rng(0).permutation(distinct)
        held = set(order[: min(math.ceil(share * len(order)), len(order) - 1)].tolist())
        for recording in recordings:
            parts["held_out" if unit[recording.name] in held else "train"].append(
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
def write_split(run: Run, parts: Mapping[str, Sequence[Span]]) -> None:
    """Keep which frames are trained on, unless the run has that already."""
    if not (run.progressed and run.has("split.csv")):
        rows = ([r.name, r.digest, part, *place] for part in parts for r, *place in parts[part])
        header = ["video", "hash", "part", "first_frame", "frames"]
        write_table(run.path / "split.csv", header, rows, quiet=True)


def trained_videos(path: Path) -> list[str]:
    """The names of the videos that the split at `path` trained on."""
    return [*{row["video"]: 0 for row in read_rows(path) if row["part"] == "train"}]


def unseen_spans(path: Path, recordings: Sequence[Any]) -> list[Span]:
    """All of `recordings`, less the frames that the split at `path` trained on."""
    known: dict[str, list[tuple[int, int]]] = {}
    trained_whole = set()
    named: dict[tuple[str, int], str] = {}
    try:
        for row in read_rows(path):
            place = int(row["first_frame"]), int(row["frames"])
            known.setdefault(row["hash"], []).extend([place] * (row["part"] == "held_out"))
            named[row["video"], sum(place)] = row["hash"]
            if row["part"] == "train":
                trained_whole.add((row["hash"], *place))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is missing or damaged. Run `sta train` again.") from error
    # Another version of a decoder may round the pixels otherwise.
    twins = {
        r.digest: (r.name, named[r.name, r.length])
        for r in recordings
        if Path(r.name).suffix and r.digest not in known and (r.name, r.length) in named
    }
    if twins:
        warn(
            f"{len(twins)} video(s), such as {min(twins.values())[0]}, have the name and length of "
            "one that the run was given, but other pixels. The frames that may have been trained "
            "on are not scored. If this is other footage, rename it."
        )
    digests = [twins[r.digest][1] if r.digest in twins else r.digest for r in recordings]
    return [
        Span(recording, *place)
        for recording, digest in zip(recordings, digests, strict=True)
        if (digest, 0, recording.length) not in trained_whole
        for place in dict.fromkeys(known.get(digest, [(0, recording.length)]))
    ]
