"""When each field is on, and the tables that say so."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import VIDEO_SUFFIXES, table_outputs, write_columns, write_table
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import relative_path

_COLUMNS = ("video", "seconds", "field", "probability", "speed")
_BLOCK = 8192  # pairs that are written at a time
_BORIS_OFF = ("visualize_spectrogram", "visualize_waveform", "close_behaviors_between_videos")
_FOLLOWED = ("animal", "x", "y", "heading", "forward", "turn")


class Bout(NamedTuple):
    """An unbroken stretch in which a field is on.

    Attributes:
        video: As in `Annotation`.
        field: From 0.
        start: In seconds.
        end: In seconds.
        duration: In seconds.
        probability: The mean over the bout.
        speed: The mean over the bout.
    """

    video: str
    field: int
    start: float
    end: float
    duration: float
    probability: float
    speed: float


class Annotation(NamedTuple):
    """The motion in one video, with a row per pair of neighbouring frames.

    Attributes:
        video: Its relative path, or its number.
        fps: The rate at which it was sampled.
    """

    video: str
    seconds: NDArray[np.float64]
    """`(pairs,)`: the time of the pair's first frame."""
    probability: NDArray[np.float64]
    """`(pairs, K)`. A motion is on above 0.5, and of behaviours the likeliest is."""
    speed: NDArray[np.float64]
    """`(pairs, K)`: 1 is the field's usual speed in training, and 0 means that it is off."""
    fps: float

    @property
    def names(self) -> Sequence[str]:
        """What each field is called."""
        return [f"field {k}" for k in range(self.speed.shape[1])]

    def on(self) -> NDArray[np.bool_]:
        """Which fields are on in each pair, `(pairs, K)`."""
        return self.probability > 0.5

    def states(self) -> NDArray[np.intp]:
        """The likeliest field of each pair, `(pairs,)`; or -1 where none is on."""
        return np.where(self.on().any(1), self.probability.argmax(1), -1)

    def bouts(self) -> list[Bout]:
        """Every field's bouts, by their start."""
        found = []
        for field, on in enumerate(self.on().T):
            edges = np.flatnonzero(np.diff(on, prepend=False, append=False))
            for first, end in edges.reshape(-1, 2).tolist():
                means = (float(v[first:end, field].mean()) for v in (self.probability, self.speed))
                times = (count / self.fps for count in (first, end, end - first))
                found.append(Bout(self.video, field, *times, *means))
        return sorted(found, key=lambda bout: bout.start)


class BehaviourAnnotation(Annotation):
    """The same for behaviours, of which one is on at a time."""

    names: Sequence[str] = ()
    path: NDArray[np.intp]

    def on(self) -> NDArray[np.bool_]:
        """Which is on in each pair, `(pairs, K)`."""
        return np.asarray(self.path[:, None] == np.arange(len(self.names)))

    def states(self) -> NDArray[np.intp]:
        """The behaviour of each pair, `(pairs,)`."""
        return self.path


class AnimalAnnotation(BehaviourAnnotation):
    """The same for one animal of a video, with where it went. Arrays are `(pairs,)`.

    Attributes:
        animal: From 0, as in its file of keypoints.
        animal_name: What that file calls it, or else empty.
        x: In the video's pixels, at the pair's first frame.
        y: Downwards.
        heading: In radians from the x axis towards y, in -π..π.
        forward: In body lengths a second; below 0 is backwards.
        turn: In radians a second; above 0 is clockwise on the screen.
    """

    animal: int
    animal_name: str = ""
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    heading: NDArray[np.float64]
    forward: NDArray[np.float64]
    turn: NDArray[np.float64]


def animal_of(annotation: Annotation) -> int:
    """Its animal's number. A whole frame is animal 0."""
    return annotation.animal if isinstance(annotation, AnimalAnnotation) else 0


def name_of(annotation: Annotation) -> str:
    """What its animal's file calls it, if anything."""
    return annotation.animal_name if isinstance(annotation, AnimalAnnotation) else ""


def annotation_outputs(out: str | os.PathLike[str], videos: Any, overwrite: bool) -> Outputs:
    """Claim the three files of `write_tables`."""
    beside = [f".bouts{Path(out).suffix}", ".boris"]
    return table_outputs(out, beside=beside, sources=[videos], overwrite=overwrite)


def write_tables(
    outputs: Outputs,
    annotations: Iterable[Annotation],
    *,
    followed: bool,
    named: bool,
    called: bool,
    origin: str,
    assumed_rate: float | None,
) -> None:
    """Write a row per pair and field; the bouts beside it; and those as a project for BORIS.

    If the seconds rest on an `assumed_rate` of frames, all three say so.
    """
    bouts, assumed = list[tuple[Bout, int, str]](), [] if assumed_rate is None else [assumed_rate]
    videos: dict[str, tuple[float, float]] = {}
    names: Sequence[str] = ()

    def tail(behaviour: Any, animal: str) -> list[Any]:
        return [*assumed, *[behaviour] * named, *[animal] * called]

    def blocks() -> Iterator[list[Any]]:
        nonlocal names
        for found in annotations:
            bouts.extend((bout, animal_of(found), name_of(found)) for bout in found.bouts())
            videos[found.video], names = (len(found.seconds) / found.fps, found.fps), found.names
            more = [getattr(found, name)[:, None] for name in _FOLLOWED[1:]] if followed else []
            columns = (found.seconds[:, None], found.probability, found.speed, *more)
            fields = np.arange(len(names))
            for first in range(0, len(found.seconds), _BLOCK):
                seconds, chances, speeds, *travel = (
                    column[first : first + _BLOCK].round(4) for column in columns
                )
                rest = [*[animal_of(found)] * followed, *travel, *tail(list(names), name_of(found))]
                yield [found.video, seconds, fields, chances, speeds, *rest]

    last = ("assumed_frame_rate",) * len(assumed) + ("behaviour",) * named
    last += ("animal_name",) * called
    with outputs.writing() as stage:
        table, beside, boris = (stage / name for name in outputs.names)
        write_columns(table, _COLUMNS + _FOLLOWED * followed + last, blocks())
        lines = (
            [
                *b[:2],
                *(round(n, 4) for n in b[2:]),
                *[animal] * followed,
                *tail(names[b.field], name),
            ]
            for b, animal, name in bouts
        )
        write_table(beside, Bout._fields + _FOLLOWED[:1] * followed + last, lines)
        project = _project(bouts, videos, names, Path(origin), outputs.folder)
        if assumed_rate is not None:
            project["project_description"] += f", at an assumed {assumed_rate:g} frames a second"
        boris.write_text(json.dumps(project))


def _project(
    bouts: list[tuple[Bout, int, str]],
    videos: Mapping[str, tuple[float, float]],
    names: Sequence[str],
    origin: Path,
    folder: Path,
) -> dict[str, Any]:
    """A state event for each field, a subject for each animal, an observation for each video."""
    events: dict[str, list[list[Any]]] = {video: [] for video in videos}
    for bout, animal, name in bouts:
        # BORIS pairs a behaviour's events in order, so a bout ends just before the next begins.
        for time in (bout.start, bout.end - 0.001):
            events[bout.video].append(
                [round(time, 3), name or f"animal {animal}", names[bout.field], "", ""]
            )
    observations = {}
    for video, (seconds, fps) in videos.items():
        file = (origin / video if origin.is_dir() else origin).resolve()
        playable = file.is_file() and file.suffix.lower() in VIDEO_SUFFIXES
        place = relative_path(file, folder) or file.name
        facts = {"length": seconds, "fps": fps, "hasVideo": True, "hasAudio": False}
        media = {name: {place: value} for name, value in facts.items()} | {"offset": {"1": 0}}
        observations[video] = {
            "type": "MEDIA" if playable else "LIVE",
            "file": {str(n): [place] * (playable and n == 1) for n in range(1, 9)},
            **({"media_info": media} if playable else {}),
            "events": sorted(events[video]),
            "date": "",
            "description": "Model-labelled",
            "time offset": 0,
            "observation time interval": [0, 0],
            "independent_variables": {},
            "scan_sampling_time": 0,
        } | dict.fromkeys(_BORIS_OFF, False)
    blank = dict.fromkeys(
        ("key", "description", "category", "modifiers", "excluded", "coding map"), ""
    )
    animals = sorted({name or f"animal {animal}" for _, animal, name in bouts})
    return {
        "project_format_version": "7.0",
        "project_name": origin.name,
        "project_date": "",
        "project_description": "Behaviours found by sta",
        "time_format": "s",
        "subjects_conf": {
            str(n): {"key": "", "name": a, "description": ""} for n, a in enumerate(animals)
        },
        "behaviors_conf": {
            str(k): blank | {"type": "State event", "code": name} for k, name in enumerate(names)
        },
        "observations": observations,
        "behavioral_categories": [],
        "behaviors_coding_map": [],
        "independent_variables": {},
        "coding_map": {},
        "converters": {},
    }
