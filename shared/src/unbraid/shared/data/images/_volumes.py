"""Reading NIfTI volumes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data._files import existing
from unbraid.shared.data.images._arrays import as_array
from unbraid.shared.data.images._sets import ImageFiles, ImageSet
from unbraid.shared.errors import InputError, Limits, check_size, require

VOLUME_SUFFIXES = frozenset({".nii", ".nii.gz"})


def read_volume(path: str | os.PathLike[str], *, max_voxels: int = Limits.max_voxels) -> Tensor:
    """Read a NIfTI file.

    Args:
        path: The file.
        max_voxels: Refuse a volume with more voxels than this.

    Returns:
        Float `(1, X, Y, Z)`, with axes towards right, anterior and superior.
    """
    nibabel, file = require("nibabel", "volumes"), existing(path)
    try:
        image = nibabel.load(file)
        if len(image.shape) < 3 or np.prod(image.shape[3:]) > 1:
            shape = "x".join(map(str, image.shape))
            raise InputError(f"{file} is {shape}, not one 3D volume. Save a single time point.")
        check_size(file, image.shape[:3], "voxels", Limits(max_voxels=max_voxels))
        voxels = nibabel.as_closest_canonical(image).get_fdata(dtype=np.float32)
    except InputError:
        raise
    except Exception as error:  # nibabel's own errors have no common base
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"{file} cannot be read as NIfTI: {cause}. Copy it again.") from error
    return torch.from_numpy(np.array(voxels.reshape(1, *voxels.shape[:3]), order="C"))


class VolumeFiles(ImageFiles):
    """NIfTI files, behind the interface of images: `pixels` gives `(1, X, Y, Z)`."""

    def pixels(self, index: int) -> Tensor:
        return read_volume(self.path(index), max_voxels=self.limits.max_voxels)

    def geometry(self, index: int) -> dict[str, Sequence[float]]:
        nibabel = require("nibabel", "volumes")
        image = nibabel.load(self.path(index))
        order = np.argsort(nibabel.io_orientation(image.affine)[:, 0])
        voxel = np.array(image.header.get_zooms()[:3])[order]
        return {
            "voxel size (pixdim, in mm)": voxel.tolist(),
            "field of view (dim × pixdim, in mm)": (
                voxel * np.array(image.shape[:3])[order]
            ).tolist(),
        }


class ArrayVolumes(ImageSet):
    """A stack or list of `(1, X, Y, Z)` arrays, behind the interface of images."""

    origin = "volumes in memory"

    def __init__(self, volumes: Any) -> None:
        self.volumes = volumes.cpu() if isinstance(volumes, Tensor) else volumes

    def __len__(self) -> int:
        return len(self.volumes)

    def pixels(self, index: int) -> Tensor:
        volume = torch.from_numpy(as_array(self.volumes[index]).astype(np.float32))
        if volume.ndim != 4 or len(volume) != 1:
            raise InputError(f"Volume {index} is {tuple(volume.shape)}, not (1,X,Y,Z).")
        return volume


@dataclass(frozen=True)
class ResizeVolume:
    """A volume resized to a cube, with its 0.5th and 99.5th percentiles mapped to 0 and 1.

    Scanners have no common unit. Values beyond the percentiles are kept, since a lesion may be one.
    """

    size: int

    def __call__(self, volume: Tensor) -> Tensor:
        """From `(1, X, Y, Z)` to `(1, size, size, size)`."""
        volume = volume.float().nan_to_num(0, 0, 0)[None]
        smaller = [min(side, self.size) for side in volume.shape[2:]]
        volume = functional.interpolate(volume, smaller, mode="area")
        volume = functional.interpolate(volume, self.size, mode="trilinear")[0]
        low, high = np.percentile(volume.numpy(), [0.5, 99.5]).tolist()
        scale = float(high - low or volume.max() - low or 1)
        return ((volume - float(low)) / scale).clamp(-10, 10)
