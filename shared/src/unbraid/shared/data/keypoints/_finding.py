"""Finding the files of keypoints in a folder, and taking one for each recording."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from unbraid.shared.data._files import list_files
from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.data._names import bare_name, match_names
from unbraid.shared.data.keypoints._reading import HDF5_SUFFIXES
from unbraid.shared.data.keypoints._tables import holds_points
from unbraid.shared.data.tables import first_rows
from unbraid.shared.data.video._finding import is_drawing, video_files
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES
from unbraid.shared.errors import InputError, note, require, warn
from unbraid.shared.outputs import unchanged_outputs

_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz")
_SUFFIXES = (*_TABLE_SUFFIXES, *HDF5_SUFFIXES, ".slp", ".nwb")
_UNREAD_SUFFIXES = (".mat", ".npy", ".npz", ".xlsx", ".parquet", ".c3d", ".trc")  # may be poses
_TITLE_ROWS = 4  # above a table's header, at most
_BY_PRODUCT = re.compile(
    r"(DLC|DeepCut|_superanimal_).*_(skeleton|full|meta)\.\w+$|^(CollectedData_|machinelabels-)"
)
# A table with one of these headings is about the recordings, as labels and groups are.
_SIDE_TABLE = re.compile(r"video|file|recording|label|behaviou?r|group|field|observation id", re.I)
_MODEL = re.compile(r"(?:DLC|DeepCut).*?shuffle\d+|_DLC_3D|_superanimal_[a-z]+")
_SNAPSHOT = re.compile(r"(?:.*snapshot(?P<best>.best)?\D*|shuffle\d+_)(?P<number>\d+)")


@dataclass(frozen=True)
class KeypointFolder:
    """What a folder holds, by relative path.

    Attributes:
        root: The folder.
        files: The files of keypoints, with any that repeat a recording.
        others: The files that might hold some, but not in a form that is known.
        videos: The video files.
    """

    root: Path
    files: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)

    def videos_beside(self) -> dict[str, str]:
        """For each file of keypoints that lies beside its video, that video."""
        beside: dict[str, str] = {}
        for folder in {Path(name).parent for name in self.files}:
            files = [name for name in self.files if Path(name).parent == folder]
            videos = [
                (folder / file.name).as_posix()
                for file in sorted((self.root / folder).glob("[!.]*"))
                if file.suffix.lower() in VIDEO_SUFFIXES and not is_drawing(file)
            ]
            for video, matches in match_names(videos, files).items():
                beside |= dict.fromkeys(matches, video)
        return beside

    def recordings(self) -> list[str]:
        """One file for each recording. The user is told of whatever else is there."""
        copies: dict[str, list[str]] = {}
        for name in self.files:
            copies.setdefault(bare_name(name).removesuffix("_filtered"), []).append(name)
        chosen = [self._choose(names) for names in copies.values()]
        if repeats := sorted({*self.files} - {*chosen}):
            note(f"{self.root}: {_some(repeats)} repeat a recording, and are unread.")
        if self.others:
            warn(f"{self.root}: {_some(self.others)} hold no keypoints in a known form.")
        tracked = match_names(self.videos, self.files)
        has_projects = any(name.lower().endswith((".slp", ".nwb")) for name in self.files)
        untracked = [video for video in self.videos if video not in tracked]
        if untracked and not has_projects:
            warn(f"{self.root}: {_some(untracked)} are videos without keypoints, and are unread.")
        return chosen

    def _choose(self, names: list[str]) -> str:
        """Of the files of one recording, the latest snapshot's, and filtered if that is there."""
        by_model = {_model(name): name for name in names if _model(name)}
        if len(by_model) > 1:
            first, second, *_ = by_model.values()
            raise InputError(
                f"{self.root}: {first} and {second} are one recording, as two models tracked it. "
                "Move one of them elsewhere."
            )
        chosen = max(names, key=lambda name: (_snapshot(name), "_filtered" in Path(name).name))
        if earlier := [name for name in names if _snapshot(name) < _snapshot(chosen)]:
            warn(f"{self.root}: {chosen} is read, and not {earlier[0]}, from an earlier snapshot.")
        return chosen


def find_keypoints(path: Path) -> KeypointFolder:
    """Sort the files of a folder, or one file, without reading more than their headers."""
    if path.is_file():
        found = KeypointFolder(path.parent)
        names = [path.name] if path.name.lower().endswith(_SUFFIXES) else []
    else:
        found = KeypointFolder(path, videos=video_files(path)[0])
        listed = list_files(path, (*_SUFFIXES, *_UNREAD_SUFFIXES))
        names = [name for name in listed if not _BY_PRODUCT.search(Path(name).name)]
    ours = unchanged_outputs(found.root / name for name in names) if path.is_dir() else set()
    for name in names:
        file = found.root / name
        if file in ours:
            continue
        if _holds_keypoints(file):
            found.files.append(name)
        elif not _is_side_table(file):
            found.others.append(name)
    return found


def keypoint_files(path: Path) -> dict[str, Path]:
    """The files of keypoints that `path` is or holds, by name. Each recording is taken once."""
    found = find_keypoints(path)
    return {name: found.root / name for name in found.recordings()}


def _holds_keypoints(path: Path) -> bool:
    if path.name.lower().endswith(_TABLE_SUFFIXES):
        rows = [row for row in first_rows(path, _TITLE_ROWS) if row]
        return any(row[0] == "scorer" or holds_points(row) for row in rows)
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return path.suffix.lower() not in _UNREAD_SUFFIXES
    if not require("h5py", "hdf5").is_hdf5(path):
        return False
    with open_hdf5(path) as file:
        return "node_names" in file or any("pandas_type" in file[key].attrs for key in file)


def _is_side_table(path: Path) -> bool:
    rows = first_rows(path, _TITLE_ROWS) if path.name.lower().endswith(_TABLE_SUFFIXES) else []
    return any(_SIDE_TABLE.match(cell) for row in rows for cell in row)


def _scorer(name: str) -> str:
    """What DeepLabCut has added to the name of the video, if anything."""
    return name.removeprefix(bare_name(name))


def _model(name: str) -> str:
    match = _MODEL.search(_scorer(name))
    return match[0] if match else ""


def _snapshot(name: str) -> float:
    """How long the model had been trained. The snapshot that DeepLabCut calls best comes last."""
    match = _SNAPSHOT.search(_scorer(name))
    if match is None:
        return 0
    return math.inf if match["best"] else int(match["number"])


def _some(names: list[str]) -> str:
    return f"{len(names)} file(s), such as {names[0]},"
