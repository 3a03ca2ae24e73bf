"""Finding the videos in a folder."""

import itertools
import os
from collections import Counter
from pathlib import Path
from typing import TypeVar

from unbraid.shared.data._files import announce_unread, existing, list_files, natural_key
from unbraid.shared.data._label_names import without_labels
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images.layouts._layout import EVAL_PARTS, TRAIN_PARTS, Purpose, first_part
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES
from unbraid.shared.data.video._stills import Stack, Stills, channels, stacks_in
from unbraid.shared.errors import InputError, note, warn
from unbraid.shared.progress import log

T = TypeVar("T")
Files = Path | Stills
"""What one video is stored as: a video file, or still images."""

SEQUENCE_KEYS = ("sequences", "videos", "frames")
LAYOUTS = (
    "Give video files, folders of frames, TIFF stacks, or an .npz, .npy "
    f"or HDF5 file with an array called {' or '.join(SEQUENCE_KEYS)}."
)

_NO_VIDEO_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".xlsx", ".nwb", ".slp"})


def footage_part(
    data: T, purpose: Purpose, split: str | None = None, *, quiet: bool = False
) -> T | Path:
    """Choose among the parts of a folder, such as `train/` and `test/`.

    Args:
        data: A path, or data in memory.
        purpose: What the part is wanted for.
        split: The name of a part, or `all`. It overrides `purpose`.
        quiet: Do not say which part was taken.

    Returns:
        The part, or `data` itself if it has none.
    """
    if split == "all" or not isinstance(data, str | os.PathLike):
        return data
    path = existing(data)
    parts = {part.name: part for part in sorted(path.glob("[!.]*/"))}
    if split is not None and split not in parts:
        raise InputError(f"--split: {path} has no part {split}. Choose from {[*parts, 'all']}.")
    usual = {"train": first_part(TRAIN_PARTS, parts), "eval": first_part(EVAL_PARTS, parts)}
    name = split
    if name is None and all(usual.values()):
        name = usual.get(purpose)
    if name is None:
        return data
    if not quiet:
        log.info(f"Using the part {name}/ of {path}; --split all takes every part.")
    return parts[name]


def video_files(folder: Path) -> tuple[list[str], list[str]]:
    """The relative paths of a folder's video files, and of those that are drawings over others."""
    videos = []
    drawings = []
    for name in list_files(folder, VIDEO_SUFFIXES):
        if is_drawing(folder / name):
            drawings.append(name)
        else:
            videos.append(name)
    return videos, drawings


def is_drawing(path: Path) -> bool:
    """Whether a video is a copy of another, with DeepLabCut's points drawn on."""
    by_deeplabcut = any(mark in path.stem for mark in ("DLC", "DeepCut", "_superanimal_"))
    return by_deeplabcut and path.stem.endswith(("_labeled", "_full", "_before_adapt"))


def find_videos(path: Path) -> dict[str, Files]:
    """Each video file, TIFF stack and folder of frames in `path`, by its relative path."""
    if path.is_file():
        if path.suffix.lower() in _NO_VIDEO_SUFFIXES:
            raise InputError(f"{path} is in no known layout. {LAYOUTS}")
        return _named(stacks_in(path), path.name) or {path.name: path}
    videos, drawings = video_files(path)
    found: dict[str, Files] = {name: path / name for name in videos}
    folders_with_videos = {Path(name).parent for name in videos}
    stray: list[Path] = []
    for folder, files in _images_by_folder(path).items():
        if any(stack.length > 1 for stack in stacks_in(files[0]) + stacks_in(files[-1])):
            for file in files:
                stacks = stacks_in(file)
                # A file with no frames of its own holds further channels of another's.
                if not stacks or stacks[0].length == 1:
                    stray.append(file)
                elif stacks[0].length > 1:
                    found |= _named(stacks, file.relative_to(path).as_posix())
        elif folder in folders_with_videos or (len(files) == 1 and found):  # thumbnails
            stray += files
        elif videos and not any(map(_are_consecutive, channels(files).values())):
            stray += files  # such as the stills that were picked for labelling
        else:
            found |= _series(path, folder, files)
    announce_unread(path, VIDEO_SUFFIXES | IMAGE_SUFFIXES)
    if stray:
        warn(f"{path}: {len(stray)} image(s), such as {stray[0].name}, are no frames of a video.")
    if drawings:
        note(f"{path}: {len(drawings)} video(s) with tracks drawn on, such as {drawings[0]}, are "
             "not read.")  # fmt: skip
    if not found and drawings:
        raise InputError(
            f"{path} holds only videos with tracks drawn on, such as {drawings[0]}. Give the "
            "original videos, or name one such file to read it."
        )
    if not found:
        raise InputError(f"{path} holds no videos or frames. {LAYOUTS}")
    return found


def _are_consecutive(files: list[Path]) -> bool:
    """Whether most of the files' names differ from the one before by one step of a number."""
    numbers = [[number for _, number in natural_key(file.stem)] for file in files]
    steps = Counter(
        tuple(later - earlier for earlier, later in zip(before, after, strict=False))
        for before, after in itertools.pairwise(numbers)
    )
    commonest = max((count for step, count in steps.items() if any(step)), default=0)
    return 2 * commonest > len(files) - 1


def _named(stacks: list[Stack], name: str) -> dict[str, Files]:
    """The stage positions of one file, which are numbered if there are several."""
    if len(stacks) == 1:
        return {name: stacks[0]}
    return {f"{name}#{stack.position + 1}": stack for stack in stacks}


def _images_by_folder(root: Path) -> dict[Path, list[Path]]:
    folders: dict[Path, list[Path]] = {}
    for name in without_labels(root, list_files(root, IMAGE_SUFFIXES - VIDEO_SUFFIXES)):
        folders.setdefault(Path(name).parent, []).append(root / name)
    return folders


def _series(root: Path, folder: Path, files: list[Path]) -> dict[str, Files]:
    """The frames of one folder as a video, or as a video for each channel."""
    title = folder.as_posix() if folder.parts else root.resolve().name
    series = channels(files)
    if len(series) > 1:
        warn(f"{root / folder} is read as {len(series)} videos: {', '.join([*series][:6])}.")
    return {f"{title}/{channel}".rstrip("/"): frames for channel, frames in series.items()}
