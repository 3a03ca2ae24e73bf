"""Which frames are trained on, and which are held out."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unbraid.shared.data import read_rows, write_table
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run
from unbraid.sta.data.clips import Clip, Source

_MANY_RECORDINGS = 10  # from this many on, whole recordings are held out
_MOST_BLOCKS = 5  # that a recording is divided into, each of which has its end held out
_LEAST_HELD = 10  # frames of a block, if it is to be one of several


class SplitRow(NamedTuple):
    """A row of a run's `split.csv`: some frames of a recording, and the part that they are in."""

    video: str
    hash: str
    part: str
    first_frame: int
    frames: int


def split_recordings(
    sources: Sequence[Source], share: float, subjects: Mapping[str, str] | None = None
) -> dict[str, list[Clip[Source]]]:
    """Divide videos or tracks into two parts that share no frame, alike for every seed.

    Of many recordings, whole ones are held out. Of a few, the ends of up to five equal blocks are.
    The tracks of one recording are divided alike.

    Args:
        sources: The videos or the tracks.
        share: How much to hold out.
        subjects: The subject of each recording, by its name. Whole subjects are then held out.

    Returns:
        The clips to `train` on, and those that are `held_out`.
    """
    parts: dict[str, list[Clip[Source]]] = {"train": [], "held_out": []}
    wholes = [Clip.whole(source) for source in sources]
    units = [clip.source.digest if subjects is None else subjects[clip.video] for clip in wholes]
    distinct = list(dict.fromkeys(units))
    if subjects is not None and len(distinct) < 2:
        raise InputError("--subjects: all the videos are of one subject, so none can be held out.")
    if subjects is not None or len(distinct) >= _MANY_RECORDINGS:
        order = np.random.default_rng(0).permutation(distinct)
        held = set(order[: min(math.ceil(share * len(order)), len(order) - 1)].tolist())
        for clip, unit in zip(wholes, units, strict=True):
            parts["held_out" if unit in held else "train"].append(clip)
        return parts
    by_video: dict[str, list[Source]] = {}
    for clip in wholes:
        by_video.setdefault(clip.video, []).append(clip.source)
    for own in by_video.values():
        for part, first, length in _blocks(len(own[0]), share):
            parts[part] += [Clip(source, first, length) for source in own]
    return parts


def _blocks(length: int, share: float) -> list[tuple[str, int, int]]:
    """The part, the first frame and the length of each piece of one recording."""
    count = min(max(int(share * length / _LEAST_HELD), 1), _MOST_BLOCKS)
    pieces = []
    for block in range(count):
        first = length * block // count
        end = length * (block + 1) // count
        held = min(math.ceil(share * (end - first)), end - first - 2)
        if held >= 2:  # one frame makes no pair
            pieces += [("train", first, end - first - held), ("held_out", end - held, held)]
        else:
            pieces.append(("train", first, end - first))
    return pieces


def split_rows(parts: Mapping[str, Sequence[Clip[Source]]]) -> list[SplitRow]:
    """The frames of each part, once for all the tracks of a recording."""
    rows = (
        SplitRow(clip.video, clip.source.digest, part, clip.first, clip.length)
        for part, clips in parts.items()
        for clip in clips
    )
    return list(dict.fromkeys(rows))


@on_main
def write_split(run: Run, parts: Mapping[str, Sequence[Clip[Source]]]) -> None:
    """Keep which frames are trained on, unless the run has that already."""
    if not (run.progressed and run.has("split.csv")):
        write_table(run.path / "split.csv", SplitRow._fields, split_rows(parts), quiet=True)


def _read_split(path: Path) -> list[SplitRow]:
    try:
        return [
            SplitRow(r["video"], r["hash"], r["part"], int(r["first_frame"]), int(r["frames"]))
            for r in read_rows(path)
        ]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is missing or damaged. Run `sta train` again.") from error


def trained_videos(path: Path) -> list[str]:
    """The names of the videos that the split at `path` trained on."""
    return list(dict.fromkeys(row.video for row in _read_split(path) if row.part == "train"))


def unseen_clips(path: Path, sources: Sequence[Source]) -> list[Clip[Source]]:
    """All of some videos or tracks, less the frames that the split at `path` trained on."""
    rows = _read_split(path)
    by_hash: dict[str, list[SplitRow]] = {}
    for row in rows:
        by_hash.setdefault(row.hash, []).append(row)
    hash_by_name_and_end = {(row.video, row.first_frame + row.frames): row.hash for row in rows}
    clips = []
    look_alikes = set()
    for whole in map(Clip.whole, sources):
        digest = whole.source.digest
        # Another version of a decoder may round the pixels of a file otherwise.
        twin = hash_by_name_and_end.get((whole.video, whole.length))
        if digest not in by_hash and twin is not None and Path(whole.video).suffix:
            digest = twin
            look_alikes.add(whole.video)
        known = by_hash.get(digest)
        if known is None:
            clips.append(whole)
        elif not any(row.part == "train" and row.frames == whole.length for row in known):
            held = ((row.first_frame, row.frames) for row in known if row.part == "held_out")
            clips += [Clip(whole.source, first, length) for first, length in dict.fromkeys(held)]
    if look_alikes:
        warn(
            f"{len(look_alikes)} video(s), such as {min(look_alikes)}, have the name and length of "
            "one that the run was given, but other pixels. The frames that may have been trained "
            "on are not scored. If this is other footage, rename it."
        )
    return clips
