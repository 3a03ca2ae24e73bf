"""Opening the arrays of an .npz, .npy or HDF5 file without loading large ones."""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.shared.cache import building, cache_folder, make_room, touch
from unbraid.shared.data._hdf5 import open_hdf5
from unbraid.shared.errors import InputError, Limits, check_size
from unbraid.shared.storage import atomic, file_stamp

ARRAY_SUFFIXES = frozenset({".npz", ".npy", ".h5", ".hdf5"})

_LOADED_WHOLE = 64 << 20  # bytes; larger members of an .npz are unpacked and memory-mapped


class ArrayFile:
    """Named arrays in a file. The one array of an .npy file is called `images`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kind = path.suffix.lower()
        try:
            self.names = self._list()
        except (OSError, zipfile.BadZipFile) as error:
            raise self._unreadable(error) from error

    def _list(self) -> list[str]:
        if self._kind == ".npy":
            return ["images"]
        if self._kind == ".npz":
            with zipfile.ZipFile(self.path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        with open_hdf5(self.path) as file:
            return [name for name, item in file.items() if hasattr(item, "shape")]

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.path} cannot be read: {error}. Copy or save it again.")

    def find(self, names: Sequence[str]) -> Any | None:
        """The first of these arrays that the file has. It has `shape`, `dtype` and indexing."""
        name = next((name for name in names if name in self.names), None)
        if name is None:
            return None
        try:
            if self._kind == ".npy":
                return np.load(self.path, mmap_mode="r")
            return self._member(name) if self._kind == ".npz" else _Hdf5Array(self.path, name)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise self._unreadable(error) from error

    def shape(self, name: str) -> tuple[int, ...]:
        """That of an array which the file has, from its header alone."""
        if self._kind != ".npz":
            return tuple(getattr(self.find([name]), "shape", ()))
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as member:
                if np.lib.format.read_magic(member) == (1, 0):
                    return np.lib.format.read_array_header_1_0(member)[0]
                return np.lib.format.read_array_header_2_0(member)[0]
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise self._unreadable(error) from error

    def check_pixels(self, names: Sequence[str], limits: Limits) -> None:
        """Refuse these stacks of images or frames, before any is read, if each is too large."""
        for shape in (self.shape(name) for name in names if name in self.names):
            channels_last = len(shape) > 3 and shape[-1] <= 4
            sides = shape[-3:-1] if channels_last else shape[-2:]
            if len(shape) > 2:
                check_size(f"Each image of {self.path}", sides[::-1], "pixels", limits)

    def _member(self, name: str) -> Any:
        with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as member:
            size = archive.getinfo(f"{name}.npy").file_size
            if size <= _LOADED_WHOLE:
                return np.lib.format.read_array(member, allow_pickle=False)
            key = hashlib.sha256(f"{file_stamp(self.path)}:{name}".encode()).hexdigest()
            unpacked = cache_folder("arrays") / f"{key}.npy"
            with building(unpacked):
                touch(unpacked)
                if not unpacked.exists() or unpacked.stat().st_size != size:
                    make_room(size, size, "Save the arrays as HDF5, which is read in place")
                    with atomic(unpacked) as scratch, scratch.open("wb") as copy:
                        shutil.copyfileobj(member, copy)
        return np.load(unpacked, mmap_mode="r")


class _Hdf5Array:
    """An HDF5 data set that each process opens for itself, as loader workers must."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._opened: dict[int, Any] = {}
        self.shape, self.dtype = self._data().shape, self._data().dtype

    def _data(self) -> Any:
        if os.getpid() not in self._opened:
            self._opened[os.getpid()] = open_hdf5(self._path)[self._name]
        return self._opened[os.getpid()]

    def __getitem__(self, index: Any) -> Any:
        return self._data()[index]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}
