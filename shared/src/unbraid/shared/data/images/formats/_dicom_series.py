"""DICOM slices, in a folder or in one file, as a volume."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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

Floats = NDArray[np.float64]

_FEWEST_SLICES = 4  # fewer are single images
_FILES_TRIED = 9  # a folder whose first files are no DICOM is not read to its end
_MOST_ORIENTATIONS = 16  # far more than one study has
_SAME_AXES = 0.01  # millimetres by which the pixel steps of parallel slices may differ
_SAME_HEIGHT = 1e-4  # millimetres
_UNEVEN = 1.5  # the ratio of two gaps between slices beyond which one may be lost


class _Slice(NamedTuple):
    path: Path
    frame: int
    position: Floats
    """Of its first pixel, in millimetres: `(3,)`."""
    axes: Floats
    """A step along a row and one down a column, in millimetres: `(2, 3)`."""
    size: tuple[int, int]
    patient: str
    series: str
    echo: str

    @property
    def height(self) -> float:
        """How far it lies along its own normal."""
        normal = np.cross(*self.axes)
        return float(self.position @ normal / np.linalg.norm(normal))


def _slices(path: Path) -> list[_Slice]:
    """Those of one file. A localiser, a report or a set of contours has none."""
    found = []
    with open_dicom(path, pixels=False) as file:
        if "Rows" not in file or "LOCALIZER" in file.get("ImageType", ()):
            return []
        size = file.Columns, file.Rows
        patient = str(file.get("PatientID"))
        series = str(file.get("SeriesInstanceUID"))
        echo = str(file.get("EchoNumbers"))
        for frame in range(count_frames(file)):
            position = frame_attribute(file, frame, "ImagePositionPatient")
            directions = frame_attribute(file, frame, "ImageOrientationPatient")
            spacing = frame_attribute(file, frame, "PixelSpacing")
            if position and directions and spacing:
                axes = (
                    np.array(directions, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
                )
                place = np.array(position, float)
                found.append(_Slice(path, frame, place, axes, size, patient, series, echo))
    return found


def _stacks(slices: Iterable[_Slice]) -> list[list[_Slice]]:
    """Parallel slices of one size, by their height. The largest stack comes first."""
    alike: dict[tuple[object, ...], list[list[_Slice]]] = defaultdict(list)
    for one in slices:
        candidates = alike[one.size, one.patient, one.echo]
        for stack in candidates[-_MOST_ORIENTATIONS:]:
            if abs(stack[0].axes - one.axes).max() < _SAME_AXES:
                stack.append(one)
                break
        else:
            candidates.append([one])
    stacks = [sorted(s, key=lambda one: one.height) for own in alike.values() for s in own]
    return sorted(stacks, key=lambda stack: (-len(stack), stack[0].echo))


def _is_volume(paths: Sequence[Path]) -> bool:
    slices = []
    for path in paths:
        with suppress(InputError):  # reading it says so
            slices += _slices(path)
    if not slices:
        return False
    stack = _stacks(slices)[0]
    heights = np.unique([round(one.height, 3) for one in stack])
    if len(heights) < _FEWEST_SLICES:
        return False
    if len({one.series for one in stack}) <= len(stack) / 2:
        return True
    # Some programs give each slice a series of its own. Single slices of many people are uneven.
    gaps = np.diff(heights)
    usual_gap = _UNEVEN * gaps.min()
    return bool(np.median(gaps) < usual_gap and gaps.max() < 2 * usual_gap)


def is_multiframe(path: Path) -> bool:
    """Whether one DICOM file holds a whole volume."""
    return is_dicom(path) and _is_volume([path])


def series_folders(root: Path, names: Sequence[str]) -> list[str]:
    """`names`, with each folder that holds the slices of a volume in place of its files."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    volumes = {
        folder: [folder or "."]
        for folder, files in by_folder.items()
        if _holds_one_volume([root / name for name in files])
    }
    if not volumes:
        return list(names)
    return [name for part in (by_folder | volumes).values() for name in part]


def _holds_one_volume(paths: Sequence[Path]) -> bool:
    if len(paths) < _FEWEST_SLICES or not any(map(is_dicom, paths[:_FILES_TRIED])):
        return False
    files = [path for path in paths if is_dicom(path)]
    return not is_multiframe(files[0]) and _is_volume(files)


def read_series(
    source: Path, limits: Limits, *, even: bool = True
) -> tuple[NDArray[np.float32], Floats]:
    """The voxels `(X, Y, Z)` in the order of their positions, and their affine map to RAS.

    Args:
        source: A folder of slices, or one file of several frames.
        limits: The largest volume that is read.
        even: Interpolate between slices that lie unevenly. Runs before format 4 did not.

    Returns:
        The voxels and the map.
    """
    stack = _only_stack(source)
    check_size(source, (*stack[0].size, len(stack)), "voxels", limits)
    slices = {}
    for path in dict.fromkeys(one.path for one in stack):
        with open_dicom(path) as file:
            for frame in (one.frame for one in stack if one.path == path):
                slices[path, frame] = brighter_values(file, frame).mean(-1, np.float32).T
    voxels = np.stack([slices[one.path, one.frame] for one in stack], -1)

    heights = np.array([one.height for one in stack])
    gaps = np.diff(heights)
    if gaps.max() > _UNEVEN * gaps.min():
        found = f"{source}: slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart."
        warn(f"{found} The gaps are interpolated." if even else f"{found} Are some lost?")
        if even:
            count = round(np.ptp(heights) / np.median(gaps)) + 1
            check_size(source, (*stack[0].size, count), "voxels", limits)
            voxels = _evenly_spaced(voxels, heights, count)

    first = stack[0]
    step = (stack[-1].position - first.position) / (voxels.shape[-1] - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.axes, step, first.position])
    return voxels, np.diag([-1, -1, 1, 1]) @ affine  # DICOM counts towards LPS


def _only_stack(source: Path) -> list[_Slice]:
    """The slices of the one volume in a folder or a file."""
    paths = [source]
    if source.is_dir():
        paths = [source / name for name in list_files(source, DICOM_SUFFIXES)]
    stack, *others = _stacks(one for path in paths for one in _slices(path)) or [[]]
    if len(stack) < 2:
        raise InputError(f"{source} holds no series of DICOM slices.")

    has_rival = any(len(s) >= _FEWEST_SLICES and s[0].echo == stack[0].echo for s in others)
    series = [one.series for one in stack]
    long_series = {name for name, count in Counter(series).items() if count >= _FEWEST_SLICES}
    runs = list(itertools.groupby(name for name in series if name in long_series))
    is_interleaved = len(runs) > len(long_series)
    repeats_a_height = np.diff([one.height for one in stack]).min() < _SAME_HEIGHT
    if has_rival or is_interleaved or repeats_a_height:
        raise InputError(f"{source} holds several series or time points. Give each its own folder.")

    if left := sorted(set(paths) - {one.path for one in stack}):
        warn(
            f"{source}: {len(left)} file(s), such as {left[0].name}, are no slices of its volume, "
            "and are left out. They may be localisers, contours or a further echo."
        )
    return stack


def _evenly_spaced(voxels: NDArray[np.float32], heights: Floats, count: int) -> NDArray[np.float32]:
    """`count` slices from the lowest to the highest, each a blend of its two neighbours."""
    places = np.interp(
        np.linspace(heights[0], heights[-1], count), heights, np.arange(len(heights))
    )
    below = np.minimum(places.astype(int), len(heights) - 2)
    weight = (places - below).astype(np.float32)
    return np.asarray(voxels[..., below] * (1 - weight) + voxels[..., below + 1] * weight)
