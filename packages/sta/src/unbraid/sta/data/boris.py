"""Writing bouts as a project that BORIS opens."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from unbraid.shared.data import list_files, match_names
from unbraid.shared.data.video import VIDEO_SUFFIXES, Clock
from unbraid.shared.places import relative_path

_PLAYERS = 8
_TICK = 0.001  # seconds: BORIS keeps times to this, and refuses two like events at one time


class LabelledBout(NamedTuple):
    """A bout of one recording, in seconds. An empty `animal_name` means no animal in particular."""

    video: str
    start: float
    end: float
    label: str
    animal_name: str = ""
    comment: str = ""


def write_project(
    path: Path,
    bouts: Iterable[LabelledBout],
    clocks: Mapping[str, Clock],
    names: Sequence[str],
    origin: Path,
    folder: Path,
    description: str,
) -> None:
    """Write a project with a state event for each label, and an observation for each recording.

    Args:
        path: The file to write.
        bouts: The events. Two of one label and animal must not overlap.
        clocks: The length and the frame rate of each recording, by its name.
        names: The labels.
        origin: The recordings' file or folder. For keypoints, any video beside them is played.
        folder: Where the project will lie, which its paths are relative to.
        description: That of the project.
    """
    events: dict[str, list[list[float | str]]] = {video: [] for video in clocks}
    animals = set()
    for bout in bouts:
        animals.add(bout.animal_name)
        start = round(bout.start, 3)
        # BORIS pairs a behaviour's events in order, so a bout ends just before the next begins.
        stop = round(max(bout.end - _TICK, start + _TICK), 3)
        events[bout.video].append([start, bout.animal_name, bout.label, "", bout.comment])
        events[bout.video].append([stop, bout.animal_name, bout.label, "", ""])
    files = _video_files(origin, list(clocks))
    observations = {
        video: _observation(files.get(video), clock, folder) | {"events": sorted(events[video])}
        for video, clock in clocks.items()
    }
    subjects = [{"key": "", "name": name, "description": ""} for name in sorted(animals - {""})]
    blank = dict.fromkeys(
        ("key", "description", "category", "modifiers", "excluded", "coding map"), ""
    )
    behaviours = [blank | {"type": "State event", "code": name} for name in names]
    project = {
        "project_format_version": "7.0",
        "project_name": origin.name,
        "project_date": "",
        "project_description": description,
        "time_format": "s",
        "subjects_conf": dict(enumerate(subjects)),
        "behaviors_conf": dict(enumerate(behaviours)),
        "observations": observations,
        "behavioral_categories": [],
        "behaviors_coding_map": [],
        "independent_variables": {},
        "coding_map": {},
        "converters": {},
    }
    path.write_text(json.dumps(project))


def _video_files(origin: Path, recordings: list[str]) -> dict[str, Path]:
    """The video file of each recording that is one, or whose keypoints lie beside one."""
    if origin.is_dir():
        root = origin
        videos = list_files(origin, VIDEO_SUFFIXES)
    elif origin.is_file():
        root = origin.parent
        videos = [file.name for file in root.iterdir() if file.suffix.lower() in VIDEO_SUFFIXES]
    else:
        return {}
    matches = match_names(recordings, videos)
    return {name: root / min(found, key=len) for name, found in matches.items()}


def _observation(file: Path | None, clock: Clock, folder: Path) -> dict[str, object]:
    players: dict[str, list[str]] = {str(number + 1): [] for number in range(_PLAYERS)}
    observation: dict[str, object] = {
        "type": "LIVE" if file is None else "MEDIA",
        "file": players,
        "date": "",
        "description": "Model-labelled",
        "time offset": 0,
        "observation time interval": [0, 0],
        "independent_variables": {},
        "scan_sampling_time": 0,
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
    }
    if file is not None:
        place = relative_path(file.resolve(), folder) or file.name
        players["1"].append(place)
        observation["media_info"] = {
            "length": {place: clock.seconds},
            "fps": {place: clock.frame_rate},
            "hasVideo": {place: True},
            "hasAudio": {place: False},
            "offset": {"1": 0},
        }
    return observation
