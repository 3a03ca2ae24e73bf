"""The files that factor grids come in: Shapes3D's arrays, and Falcor3D's and Isaac3D's folders."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data._files import list_files
from unbraid.shared.data.images._arrays import as_pixels, check_stack
from unbraid.shared.data.images._frames import read_pixels
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.progress import track
from unbraid.shared.storage import file_stamp

_BLOCK_BYTES = 15_000 * 64 * 64 * 3  # a compressed HDF5 file is only quick to read in large blocks
_SHAPES3D = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
# In both, the last factor changes fastest from one file to the next.
_FALCOR3D = {"lighting_intensity": 5} | {
    name.format(axis): 6 for name in ("lighting_{}_dir", "camera_{}_pos") for axis in "xyz"
}
_ISAAC3D = {
    "object_shape": 3,
    "robot_x_move": 8,
    "robot_y_move": 5,
    "camera_height": 4,
    "object_scale": 4,
    "lighting_intensity": 4,
    "lighting_y_dir": 6,
    "object_color": 4,
    "wall_color": 4,
}
_LABEL_FILES = ("labels.npy", "train-rec.labels")


class GridFiles(NamedTuple):
    """A grid's `labels` `(N, F)`, its factors, those that move by default, and its N images."""

    labels: NDArray[Any]
    factors: tuple[str, ...]
    moving: tuple[str, ...]
    stamp: str
    images: Callable[[], Iterator[Tensor]]


def grid_folder(path: Path) -> Path | None:
    """The folder laid out as Falcor3D or Isaac3D are, if `path` is it, its `images/` or above."""
    for root in (path, path.parent if path.name == "images" else path, *path.glob("*3D*")):
        if (root / "images/000000.png").is_file() and (_label_file(root) or _by_count(root)):
            return root
    return None


def open_grid(path: Path, limits: Limits) -> GridFiles:
    """Read the labels of an array file or of a `grid_folder`. The images are read when asked."""
    if not path.is_dir():
        return _open_arrays(path)
    if (root := grid_folder(path)) is None:
        raise InputError(f"{path} is no factor grid: it needs images/000000.png and labels.npy.")
    files = [root / "images" / name for name in list_files(root / "images", [".png"])]
    if (file := _label_file(root)) is not None:
        labels = np.load(file)
    else:
        sizes = tuple(_by_count(root).values())
        labels = np.indices(sizes).reshape(len(sizes), -1).T
    if len(labels) != len(files):
        raise InputError(f"{root} has {len(files)} images for {len(labels)} rows of factors.")
    isaac = labels.shape[1] == len(_ISAAC3D)
    factors = tuple(_ISAAC3D if isaac else _FALCOR3D)
    return GridFiles(
        labels,
        factors,
        factors[1:] if isaac else factors[:-1],
        f"{file_stamp(root / 'images')}:{file_stamp(files[0])}:{file_stamp(files[-1])}",
        lambda: (read_pixels(name, limits) for name in track(files, "Resizing", len(files))),
    )


def _label_file(root: Path) -> Path | None:
    for file in (root / name for name in _LABEL_FILES):
        try:
            if np.load(file, mmap_mode="r").shape[1:] in {(len(_FALCOR3D),), (len(_ISAAC3D),)}:
                return file
        except (OSError, ValueError, EOFError):
            continue
    return None


def _by_count(root: Path) -> dict[str, int]:
    for sizes in (_FALCOR3D, _ISAAC3D):
        count = math.prod(sizes.values())
        last, beyond = (root / f"images/{number:06}.png" for number in (count - 1, count))
        if last.exists() and not beyond.exists():
            return sizes
    return {}


def _open_arrays(path: Path) -> GridFiles:
    file = ArrayFile(path)
    images, labels, names = (file.find([name]) for name in ("images", "labels", "factors"))
    if images is None or labels is None or labels.shape != (images.shape[0], labels.shape[-1]):
        raise InputError(f"{path} is no factor grid: it needs `images`, and `labels` (N, F).")
    check_stack(tuple(images.shape), f"The images of {path}")
    count = labels.shape[-1]
    usual = _SHAPES3D if count == 6 else [f"factor_{i}" for i in range(count)]
    known = tuple(usual if names is None else np.array(names[:]).astype(str).tolist())
    if len(known) != count:
        raise InputError(f"{path} names {len(known)} factors, but has {count} columns.")

    def read() -> Iterator[Tensor]:
        block = max(_BLOCK_BYTES // math.prod(images.shape[1:]), 1)
        starts = range(0, images.shape[0], block)
        for start in track(starts, "Resizing", len(starts)):
            for index, image in enumerate(images[start : start + block], start):
                yield as_pixels(image, f"Image {index} of {path}")

    moving = known[:4] if known == _SHAPES3D else known[:-1]
    return GridFiles(np.array(labels[:]), known, moving, file_stamp(path), read)
