"""Keypoints, as DeepLabCut and SLEAP write them."""

import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._files import list_files
from unbraid.shared.data._hdf5 import open_hdf5, read_frame
from unbraid.shared.data.tables._columns import read_table
from unbraid.shared.errors import InputError, Limits, check_size, require, warn

_SUFFIXES = (".csv", ".h5", ".hdf5", ".slp")
_COORDINATE = re.compile(r"(.+)[._ ]x", re.I)
_FRAME, _ANIMAL = ("frame_idx", "frame"), ("track", "animal", "individual")


class Keypoints(NamedTuple):
    """The poses of one recording. What is missing is NaN."""

    names: tuple[str, ...]
    points: NDArray[np.float64]
    """`(animals, frames, names, 2 or 3)`: x, y and any z, which is up."""
    likelihood: NDArray[np.float64] | None
    """`(animals, frames, names)`, where the tracker gives a probability."""


def keypoint_files(path: Path) -> dict[str, Path]:
    """The files of keypoints that `path` is or holds. Of one saved twice, the first is taken."""
    names = [path.name] if path.is_file() else list_files(path, _SUFFIXES)
    folder = path.parent if path.is_file() else path
    found: dict[str, str] = {}
    for name in names:
        if name.lower().endswith(_SUFFIXES) and _holds_keypoints(folder / name):
            found.setdefault(name.rpartition(".")[0], name)
    return {name: folder / name for name in found.values()}


def _holds_keypoints(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = re.split(r"[,;\t]", file.readline(1 << 20).strip().replace('"', ""))
        pairs = [name for name in header if _COORDINATE.fullmatch(name)]
        return header[0] == "scorer" or len(pairs) > 1
    h5py = require("h5py", "hdf5")
    if path.suffix.lower() == ".slp" or not h5py.is_hdf5(path):
        return path.suffix.lower() == ".slp"
    with open_hdf5(path) as file:
        return "node_names" in file or any("pandas_type" in file[key].attrs for key in file)


def read_keypoints(path: Path, limits: Limits) -> Keypoints:
    """Read DeepLabCut's CSV or HDF5; SLEAP's .slp, analysis HDF5 or CSV; or a table like that."""
    try:
        found = _read(path, limits)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read as keypoints: {error}. Export it again."
        ) from error
    present = np.any(np.isfinite(found.points).all(-1), (1, 2))
    if not present.any() or found.points.shape[1] < 2 or len(found.names) < 2:
        raise InputError(f"{path} needs two or more points in two or more frames.")
    likelihood = None if found.likelihood is None else found.likelihood[present]
    return Keypoints(found.names, found.points[present], likelihood)


def _read(path: Path, limits: Limits) -> Keypoints:
    pandas = require("pandas", "tables")
    if path.suffix.lower() == ".slp":
        open_hdf5(path).close()
        labels = require("sleap_io", "keypoints").load_slp(str(path), open_videos=False)
        if len(labels.videos) > 1:
            warn(f"{path} holds {len(labels.videos)} videos; only the first is read.")
        points = np.asarray(labels.numpy(), float).swapaxes(0, 1)
        return Keypoints(tuple(labels.skeleton.node_names), points, None)
    if path.suffix.lower() != ".csv":
        with open_hdf5(path) as file:
            if "node_names" in file:
                return _sleap_analysis(file, path, limits)
            frames = [group for group in file.values() if "pandas_type" in group.attrs]
            if len(frames) != 1:
                raise ValueError(f"it holds {len(frames)} tables, and not one")
            return _deeplabcut(read_frame(frames[0], limits))
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        starts = [re.split(r"[,;\t]", line)[0].strip('"') for line in itertools.islice(file, 4)]
        file.seek(0)
        separator = max(",;\t", key=file.readline().count)
    if starts[0] != "scorer":
        return _long_table(read_table(path, max_cells=limits.max_cells), path, limits)
    header, decimal = list(range(starts.index("coords") + 1)), "," if separator == ";" else "."
    table = pandas.read_csv(path, sep=separator, header=header, index_col=0, decimal=decimal)
    return _deeplabcut({label: table[label].to_numpy(float) for label in table})


def _deeplabcut(table: Mapping[tuple[str, ...], NDArray[np.float64]]) -> Keypoints:
    """Columns are (scorer, [individual,] body part, coordinate). `single` holds landmarks."""
    columns = {(c[1] if len(c) == 4 else "", *c[-2:]): table[c] for c in table}
    animals = list(dict.fromkeys(animal for animal, _, _ in columns if animal != "single"))
    names = tuple(dict.fromkeys(name for animal, name, _ in columns if animal != "single"))
    usual = np.ones_like(next(iter(table.values())))
    kinds = ("x", "y", *{"z"} & {kind for *_, kind in columns}, "likelihood")
    values = np.array(
        [[[columns.get((a, n, k), usual) for k in kinds] for n in names] for a in animals]
    )
    values = values.transpose(0, 3, 1, 2)
    return Keypoints(names, values[..., :-1], values[..., -1])


def _sleap_analysis(file: Any, path: Path, limits: Limits) -> Keypoints:
    check_size(path, file["tracks"].shape, "cells", limits)
    axes = json.loads(file["tracks"].attrs.get("dims", '["track", "xy", "node", "frame"]'))
    order = [axes.index(axis) for axis in ("track", "frame", "node", "xy")]
    names = tuple(name.decode() for name in file["node_names"][:])
    return Keypoints(names, np.asarray(file["tracks"][:], float).transpose(order), None)


def _long_table(table: Any, path: Path, limits: Limits) -> Keypoints:
    """A row per animal and frame, with columns such as `head.x` or `head_x`."""
    xs = [name for name in table if _COORDINATE.fullmatch(name)]
    ys, zs = ([name[:-1] + chr(ord(name[-1]) + later) for name in xs] for later in (1, 2))
    axes = [xs, ys, zs] if {*zs} <= {*table} else [xs, ys]
    frame, animal = (next((n for n in table if n.lower() in k), None) for k in (_FRAME, _ANIMAL))
    kinds = table[animal].fillna("").astype(str) if animal else np.zeros(len(table), int)
    animals = np.unique(kinds, return_inverse=True)[1]
    frames = table[frame].to_numpy(int) if frame else table.groupby(animals).cumcount().to_numpy()
    if len(set(zip(animals, frames, strict=True))) < len(table):
        raise InputError(
            f"{path} has several poses in one frame, with no track to tell them apart."
        )
    shape = (animals.max() + 1, frames.max() + 1, len(xs), len(axes))
    check_size(path, shape, "cells", limits)
    points = np.full(shape, np.nan)
    points[animals, frames] = np.stack([table[names].to_numpy(float) for names in axes], -1)
    return Keypoints(tuple(name[:-2] for name in xs), points, None)
