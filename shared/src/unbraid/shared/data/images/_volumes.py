"""Reading volumes."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data._files import existing, is_dicom, list_files
from unbraid.shared.data.images._arrays import Indexable, as_array, count_of
from unbraid.shared.data.images._brightness import padding_value, without_padding
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images._settings import AS_STORED, ImageReading
from unbraid.shared.data.images._stored_runs import StoredScale
from unbraid.shared.data.images.formats._dicom_series import DICOM_SUFFIXES, read_series
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage

VOLUME_SUFFIXES = frozenset({".nii", ".nii.gz", ".mgz", ".mgh"})

_ENDS = (0.5, 99.5)  # percentiles that become 0 and 1
_FURTHEST = 10  # times that range; a value beyond it is an artefact


def read_volume(path: str | os.PathLike[str], *, max_voxels: int = Limits.max_voxels) -> Tensor:
    """Read a NIfTI or MGZ file, or DICOM slices in a folder or in one file.

    Args:
        path: The file or folder.
        max_voxels: Refuse a volume with more voxels than this.

    Returns:
        Float `(1, X, Y, Z)`, with axes towards right, anterior and superior.
    """
    return torch.from_numpy(_read(existing(path), Limits(max_voxels=max_voxels))[0])[None]


def _read(
    path: Path, limits: Limits, *, even: bool = True
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """The voxels `(X, Y, Z)`, and their sides in millimetres."""
    nibabel = require("nibabel", "volumes")
    try:
        image = _load(path, limits, even=even)
        if len(image.shape) < 3 or np.prod(image.shape[3:]) > 1:
            shape = "x".join(map(str, image.shape))
            raise InputError(f"{path} is {shape}, not one 3D volume. Save a single time point.")
        check_size(path, [int(side) for side in image.shape[:3]], "voxels", limits)
        upright = nibabel.as_closest_canonical(image)
        voxels = upright.get_fdata(dtype=np.float32)
    except InputError:
        raise
    except Exception as error:  # nibabel's own errors have no common base
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(
            f"{path} cannot be read as NIfTI or MGZ: {cause}. Copy it again."
        ) from error
    if doubt := _left_and_right(image.header):
        warn(f"{path}: left and right may be swapped, because {doubt}.")
    if count := np.count_nonzero(~np.isfinite(voxels)):
        warn(f"{path} has {count} NaN or infinite voxel(s), which count as 0.")
    padding = padding_value(voxels)
    if padding is not None:
        warn(f"{path}: {padding:g} is taken for padding, and counts as the least other value.")
    sides = nibabel.affines.voxel_sizes(upright.affine)
    return np.array(voxels.reshape(voxels.shape[:3]), order="C"), sides


def _load(path: Path, limits: Limits, *, even: bool = True) -> "SpatialImage":
    nibabel = require("nibabel", "volumes")
    if path.is_dir() or is_dicom(path):
        image: SpatialImage = nibabel.Nifti1Image(*read_series(path, limits, even=even))
    else:
        image = nibabel.load(path)
    return image


def _left_and_right(header: Any) -> str | None:
    """Why a NIfTI header leaves them in doubt."""
    if not hasattr(header, "get_qform"):
        return None
    forms = [f for f, _ in (header.get_qform(True), header.get_sform(True)) if f is not None]
    if not forms:
        return "it has neither a qform nor an sform"
    signs = {np.sign(np.linalg.det(form)) for form in forms}
    if len(signs) > 1:
        return "its qform and sform disagree; the sform is used"
    return None


class VolumeFiles(ImageFiles):
    """Volumes in files, behind the interface of images: `pixels` gives `(1, X, Y, Z)`.

    Each is padded until its sides are equally long in millimetres, so that resizing it to a cube
    keeps its proportions. A run of format 1 does not pad.
    """

    def preview(self, index: int) -> Tensor:
        return self.pixels(index)

    def pixels(self, index: int) -> Tensor:
        path = existing(self.path(index))
        scale = self.reading().brightness
        voxels, sides = _read(path, self.limits, even=not isinstance(scale, StoredScale))
        if scale != StoredScale("each"):
            voxels = self._as_cube(voxels, sides, path)
        return torch.from_numpy(voxels)[None]

    def _as_cube(
        self, voxels: NDArray[np.float32], sides: NDArray[np.float64], path: Path
    ) -> NDArray[np.float32]:
        """Padded with its least value, which any padding of its own becomes too."""
        known = without_padding(np.nan_to_num(voxels, nan=0, posinf=0, neginf=0))
        least = float(np.nanmin(known))
        lengths = sides * voxels.shape
        extra = np.round((lengths.max() - lengths) / sides).astype(int)
        check_size(f"{path}, as a cube,", (extra + voxels.shape).tolist(), "voxels", self.limits)
        margins = np.stack([extra // 2, extra - extra // 2], 1)
        return np.pad(np.nan_to_num(known, nan=least), margins, constant_values=least)

    def _fitted(self, reading: ImageReading) -> ImageReading:
        # Scanners have no common unit, so there is no scale to fit.
        if reading.brightness == StoredScale("fit"):
            return ImageReading(brightness=StoredScale(None))
        return reading if isinstance(reading.brightness, StoredScale) else AS_STORED

    def geometry(self, index: int) -> dict[str, Sequence[float]]:
        nibabel = require("nibabel", "volumes")
        image = _load(self.path(index), self.limits)
        order = np.argsort(nibabel.io_orientation(image.affine)[:, 0])
        sides = nibabel.affines.voxel_sizes(image.affine)
        counts = np.array(image.shape[:3])
        return {
            "voxel size (pixdim, in mm)": sides[order].tolist(),
            "field of view (dim × pixdim, in mm)": (sides * counts)[order].tolist(),
        }

    def digest(self, index: int) -> bytes:
        folder = self.path(index)
        if not folder.is_dir():
            return super().digest(index)
        slices = ImageFiles(folder, list_files(folder, DICOM_SUFFIXES))
        return hashlib.sha256(b"".join(map(slices.digest, range(len(slices))))).digest()


class ArrayVolumes(ImageSet):
    """A stack or list of `(1, X, Y, Z)` arrays, behind the interface of images."""

    origin = "volumes in memory"

    def __init__(self, volumes: Indexable) -> None:
        self.volumes = volumes.cpu() if isinstance(volumes, Tensor) else volumes

    def __len__(self) -> int:
        return count_of(self.volumes)

    def _fitted(self, reading: ImageReading) -> ImageReading:
        return AS_STORED

    def pixels(self, index: int) -> Tensor:
        volume = torch.from_numpy(as_array(self.volumes[index]).astype(np.float32))
        if volume.ndim != 4 or len(volume) != 1:
            raise InputError(f"Volume {index} is {tuple(volume.shape)}, not (1,X,Y,Z).")
        return volume


@dataclass(frozen=True)
class ResizeVolume:
    """A volume resized to a cube, with its 0.5th and 99.5th percentiles mapped to 0 and 1.

    Scanners have no common unit. Values beyond the percentiles are kept, since a lesion may be one.

    Attributes:
        size: The cube's side.
        window: Values that become 0 and 1 in place of the percentiles, for data in units as CT is.
    """

    size: int
    window: tuple[float, float] | None = None

    def __call__(self, volume: Tensor) -> Tensor:
        """From `(1, X, Y, Z)` to `(1, size, size, size)`."""
        volume = volume.float().nan_to_num(0, 0, 0)[None]
        smaller = [min(side, self.size) for side in volume.shape[2:]]
        volume = functional.interpolate(volume, smaller, mode="area")
        volume = functional.interpolate(volume, self.size, mode="trilinear")[0]
        low, high = self.window or np.percentile(volume.numpy(), _ENDS).tolist()
        scale = float(high - low or volume.max() - low or 1)
        return ((volume - float(low)) / scale).clamp(-_FURTHEST, _FURTHEST)
