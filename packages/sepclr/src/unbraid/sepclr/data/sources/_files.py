"""Cohorts whose samples are files of images or volumes."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unbraid.sepclr.data.sources._source import KNOWN_LAYOUTS, Source
from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    VOLUME_SUFFIXES,
    ImageFiles,
    ImageSet,
    VolumeFiles,
    announce_unread,
    is_multiframe,
    list_files,
    series_folders,
    without_continuations,
    without_labels,
)
from unbraid.shared.errors import InputError, Limits

SAMPLE_SUFFIXES = IMAGE_SUFFIXES | VOLUME_SUFFIXES


def files_of(root: Path, names: Sequence[str], limits: Limits) -> ImageSet:
    """Images or volumes, whichever the names are."""
    may_be_multiframe = bool(names) and is_multiframe(root / names[0])

    def is_volume(name: str) -> bool:
        if name.lower().endswith(tuple(VOLUME_SUFFIXES)):
            return True
        if not name.lower().endswith(tuple(IMAGE_SUFFIXES)) and (root / name).is_dir():
            return True
        return may_be_multiframe and is_multiframe(root / name)

    volumes = [is_volume(name) for name in names]
    if all(volumes):
        return VolumeFiles(root, names, limits)
    if any(volumes):
        both = f"{names[volumes.index(True)]} and {names[volumes.index(False)]}"
        raise InputError(f"{root} mixes volumes and images, such as {both}. Give one kind.")
    return ImageFiles(root, names, limits)


def open_files(path: Path, limits: Limits) -> Source:
    """One file, or a folder whose subfolders are the groups."""
    root = path if path.is_dir() else path.parent
    names = _samples_in(path) if path.is_dir() else [path.name]
    if not names:
        tables = list_files(path, TABLE_SUFFIXES | ARRAY_SUFFIXES)
        hint = f"Did you mean {path / tables[0]}?" if tables else KNOWN_LAYOUTS
        raise InputError(f"{path} holds no images or volumes. {hint}")
    table = pd.DataFrame({"id": names})
    if any("/" in name for name in names):
        table["group"] = [name.partition("/")[0] if "/" in name else None for name in names]
        table["folder"] = [name.rpartition("/")[0] for name in names]
    return Source(str(path), table, files_of(root, names, limits))


def open_group_folders(folders: Sequence[Path], limits: Limits) -> Source:
    """Several folders, each of which is a group."""
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise InputError(
            "Groups are named after their folders, so give folders of different names."
        )
    rows = []
    paths = []
    for folder in folders:
        names = _samples_in(folder) if folder.is_dir() else []
        if not names:
            raise InputError(f"{folder} is not a folder of images or volumes. {KNOWN_LAYOUTS}")
        group = folder.resolve().name
        for name in names:
            sample = f"{group}/{name}"
            rows.append({"id": sample, "group": group, "folder": sample.rpartition("/")[0]})
            paths.append(str(folder / name))
    origin = " and ".join(map(str, folders))
    return Source(origin, pd.DataFrame(rows), files_of(Path(), paths, limits))


def _samples_in(folder: Path) -> list[str]:
    """Its images and volumes, less their labels. A folder of DICOM slices is one volume."""
    names = without_labels(folder, list_files(folder, SAMPLE_SUFFIXES))
    if names:
        announce_unread(folder, SAMPLE_SUFFIXES)
    return without_continuations(folder, series_folders(folder, names))
