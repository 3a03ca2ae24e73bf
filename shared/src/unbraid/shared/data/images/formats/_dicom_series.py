"""DICOM slices, in a folder or in one file, as a volume."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._files import is_dicom, list_files
from unbraid.shared.data.images.formats._dicom import (
    brighter_values,
    count_frames,
    frame_attribute,
    open_dicom,
)
from unbraid.shared.errors import InputError, Limits, check_size, warn

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")

_FEWEST_SLICES, _MOST_TRIED = 4, 16  # the second is far more orientations than one study has
_UNEVEN = 1.5  # the ratio of two gaps between slices beyond which one may be lost


class _Slice(NamedTuple):
    path: Path
    frame: int
    place: NDArray[Any]
    axes: NDArray[Any]
    """Of a step along a row and down a column, in millimetres: `(2, 3)`."""
    size: tuple[int, int]
    patient: str
    series: str
    echo: str

    @property
    def height(self) -> float:
        normal = np.cross(*self.axes)
        return float(self.place @ normal / np.linalg.norm(normal))


def _slices(path: Path) -> list[_Slice]:
    """Those of one file. A localiser, a report or a set of contours has none."""
    found = []
    with open_dicom(path, pixels=False) as file:
        if "Rows" not in file or "LOCALIZER" in file.get("ImageType", ()):
            return []
        patient, series = str(file.get("PatientID")), str(file.get("SeriesInstanceUID"))
        facts = (file.Columns, file.Rows), patient, series, str(file.get("EchoNumbers"))
        for frame in range(count_frames(file)):
            names = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
            place, turn, spacing = (frame_attribute(file, frame, name) for name in names)
            if place and turn and spacing:
                axes = np.array(turn, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
                found.append(_Slice(path, frame, np.array(place, float), axes, *facts))
    return found


def _stacks(slices: Iterable[_Slice]) -> list[list[_Slice]]:
    """Parallel slices of one size, by their height. The largest stack comes first."""
    alike: dict[Any, list[list[_Slice]]] = defaultdict(list)
    for one in slices:
        own = alike[one.size, one.patient, one.echo]
        near = (stack for stack in own[-_MOST_TRIED:] if abs(stack[0].axes - one.axes).max() < 0.01)
        if (stack := next(near, None)) is None:
            own.append(stack := [])
        stack.append(one)
    stacks = (sorted(s, key=lambda one: one.height) for own in alike.values() for s in own)
    return sorted(stacks, key=lambda stack: (-len(stack), stack[0].echo))


def _is_volume(paths: Sequence[Path]) -> bool:
    slices = []
    for path in paths:
        with suppress(InputError):  # reading it says so
            slices += _slices(path)
    if not (stacks := _stacks(slices)):
        return False
    gaps = np.diff(np.unique([round(one.height, 3) for one in stacks[0]]))
    if len(gaps) + 1 < _FEWEST_SLICES:
        return False
    # Some programs give each slice a series of its own. Single slices of many people are uneven.
    few = len({one.series for one in stacks[0]}) <= len(stacks[0]) / 2
    return bool(few or np.median(gaps) < _UNEVEN * gaps.min() > gaps.max() / 2)


def is_multiframe(path: Path) -> bool:
    """Whether one DICOM file holds a whole volume."""
    return is_dicom(path) and _is_volume([path])


def series_folders(root: Path, names: Sequence[str]) -> list[str]:
    """`names`, with each folder that holds the slices of a volume in place of its files."""
    folders: dict[str, list[str]] = defaultdict(list)
    for name in names:
        folders[name.rpartition("/")[0]].append(name)
    found = {}
    for folder, files in folders.items():
        own = [root / name for name in files] if len(files) >= _FEWEST_SLICES else []
        own = [path for path in own if is_dicom(path)] if any(map(is_dicom, own[:9])) else []
        if own and not is_multiframe(own[0]) and _is_volume(own):
            found[folder] = [folder or "."]
    return [name for part in (folders | found).values() for name in part] if found else [*names]


def read_series(source: Path, limits: Limits) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """The voxels `(X, Y, Z)` in the order of their positions, and their affine map to RAS."""
    paths = (
        [source / n for n in list_files(source, DICOM_SUFFIXES)] if source.is_dir() else [source]
    )
    stack, *others = _stacks(one for path in paths for one in _slices(path)) or [[]]
    if len(stack) < 2:
        raise InputError(f"{source} holds no series of DICOM slices.")
    gaps = np.diff([one.height for one in stack])
    rivals = [s for s in others if len(s) >= _FEWEST_SLICES and s[0].echo == stack[0].echo]
    series = [one.series for one in stack]
    long = {name for name, count in Counter(series).items() if count >= _FEWEST_SLICES}
    turns = sum(1 for _ in itertools.groupby(name for name in series if name in long))
    if rivals or turns > len(long) or gaps.min() < 1e-4:
        raise InputError(f"{source} holds several series or time points. Give each its own folder.")
    if left := sorted(set(paths) - {one.path for one in stack}):
        warn(
            f"{source}: {len(left)} file(s), such as {left[0].name}, are no slices of its volume, "
            "and are left out. They may be localisers, contours or a further echo."
        )
    if gaps.max() > _UNEVEN * gaps.min():
        warn(f"{source}: slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart. Are some lost?")
    check_size(source, (*stack[0].size, len(stack)), "voxels", limits)
    slices = {}
    for path in dict.fromkeys(one.path for one in stack):
        with open_dicom(path) as file:
            for frame in (one.frame for one in stack if one.path == path):
                slices[path, frame] = brighter_values(file, frame).mean(-1, np.float32).T
    affine, first = np.eye(4), stack[0]
    step = (stack[-1].place - first.place) / (len(stack) - 1)
    affine[:3] = np.column_stack([*first.axes, step, first.place])
    voxels = np.stack([slices[one.path, one.frame] for one in stack], -1)
    return voxels, np.diag([-1, -1, 1, 1]) @ affine  # DICOM counts towards LPS
