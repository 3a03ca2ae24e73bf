"""A folder of DICOM slices, as one volume."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._files import is_dicom, list_files
from unbraid.shared.data.images._scientific import dicom_values, open_dicom
from unbraid.shared.errors import InputError, Limits, check_size, warn

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")

_FEWEST_SLICES = 4


def series_folders(root: Path, names: Sequence[str]) -> list[str]:
    """`names`, with each folder that holds the slices of a series in place of its files."""
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.rpartition("/")[0], []).append(name)
    found = []
    for folder, files in folders.items():
        whole = len(files) >= _FEWEST_SLICES and _are_slices([root / f for f in files[:2]])
        found.append([folder or "."] if whole else files)
    return (
        [name for part in found for name in part] if any(len(p) == 1 for p in found) else [*names]
    )


def _are_slices(files: Sequence[Path]) -> bool:
    facts = []
    for path in filter(is_dicom, files):
        with open_dicom(path, pixels=False) as file:
            facts.append((file.get("SeriesInstanceUID"), str(file.get("ImagePositionPatient"))))
    return len(facts) == 2 and facts[0][0] == facts[1][0] and facts[0][1] != facts[1][1]


def read_series(folder: Path, limits: Limits) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """The voxels `(X, Y, Z)` in the order of their positions, and their affine map to RAS."""
    paths, series, places = [folder / n for n in list_files(folder, DICOM_SUFFIXES)], set(), []
    if len(paths) < 2:
        raise InputError(f"{folder} holds no series of DICOM slices.")
    for path in paths:
        with open_dicom(path, pixels=False) as file:
            series.add((file.get("SeriesInstanceUID"), file.Columns, file.Rows))
            places.append(np.array(file.ImagePositionPatient, float))
            axes = np.reshape(file.ImageOrientationPatient, (2, 3)).astype(float)
            spacing = np.array(file.PixelSpacing, float)[::-1]
    heights = np.array(places) @ np.cross(*axes)
    order = heights.argsort()
    gaps = np.diff(heights[order])
    if len(series) > 1 or gaps.min() < 1e-4:
        raise InputError(f"{folder} holds several series or time points. Give each its own folder.")
    if gaps.max() > 1.5 * gaps.min():
        warn(f"{folder}: slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart. Are some lost?")
    check_size(folder, (*series.pop()[1:], len(paths)), "voxels", limits)
    slices = []
    for place in order:
        with open_dicom(paths[place]) as file:
            slices.append(dicom_values(file).mean(-1, np.float32).T)
    affine = np.eye(4)
    step = (places[order[-1]] - places[order[0]]) / (len(paths) - 1)
    affine[:3] = np.column_stack([*(axes * spacing[:, None]), step, places[order[0]]])
    return np.stack(slices, -1), np.diag([-1, -1, 1, 1]) @ affine  # DICOM counts towards LPS
