"""MNIST and CIFAR-10 in the files that their publishers give."""

import gzip
import io
import os
import pickle
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data._archives import ArrayFile
from unbraid.shared.data._files import existing
from unbraid.shared.errors import InputError


class Labelled(NamedTuple):
    """uint8 images, channels last or grey, and their classes."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]


class Parts(NamedTuple):
    """A training part and a test part that share no image."""

    train: Labelled
    test: Labelled

    def joined(self) -> Labelled:
        """The training part, then the test part."""
        return _joined([self.train, self.test])


def _joined(parts: list[Labelled]) -> Labelled:
    return Labelled(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def read_mnist(folder: str | os.PathLike[str]) -> Parts:
    """Read the IDX files, gzipped or not, in `folder` or up to three levels below it.

    Where only one of the two parts is there, its last fifth becomes the test part.
    """
    root = existing(folder)
    parts = []
    for prefix in ("train", "t10k"):
        files = [_find(root, f"{prefix}-{kind}?idx?-ubyte*") for kind in ("images", "labels")]
        if all(files):
            images, labels = (_read_idx(found[0]) for found in files)
            parts.append(Labelled(images, labels.astype(np.int64)))
    if not parts:
        raise InputError(f"{root} has no MNIST files such as t10k-images-idx3-ubyte.gz.")
    return _two_parts(parts)


def read_cifar10(folder: str | os.PathLike[str]) -> Parts:
    """Read the binary or Python version, unpacked or as its .tar.gz, or else a `cifar10.npz`.

    Where there is no test batch, the last fifth of the images becomes the test part.
    """
    root = existing(folder)
    try:
        batches = {name: _read_batch(name, data) for name, data in _cifar_files(root)}
    except (ValueError, KeyError, EOFError, pickle.UnpicklingError, tarfile.TarError) as error:
        raise InputError(f"The CIFAR-10 files in {root} are damaged: {error}.") from error
    parts = []
    for prefix in ("data", "test"):
        if chosen := [batches[name] for name in sorted(batches) if name.startswith(prefix)]:
            parts.append(_joined(chosen))
    found = [] if parts else _find(root, "cifar10.npz")
    if found:
        images, labels = (ArrayFile(found[0]).find([name]) for name in ("images", "labels"))
        if images is not None and labels is not None:
            parts = [Labelled(images, labels.astype(np.int64))]
    if not parts:
        raise InputError(
            f"{root} has no CIFAR-10: no data_batch_1, cifar-10-*.tar.gz or cifar10.npz."
        )
    return _two_parts(parts)


def _find(root: Path, pattern: str) -> list[Path]:
    found = (path for depth in range(4) for path in sorted(root.glob("*/" * depth + pattern)))
    return [path for path in found if path.is_file()]


def _two_parts(parts: list[Labelled]) -> Parts:
    if len(parts) == 2:
        return Parts(*parts)
    images, labels = parts[0]
    cut = len(images) * 4 // 5
    return Parts(Labelled(images[:cut], labels[:cut]), Labelled(images[cut:], labels[cut:]))


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        axes = data[3]  # after the header's four bytes comes the length of each
        shape = np.frombuffer(data, ">u4", count=axes, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file: {error}. Fetch it again.") from error


def _cifar_files(root: Path) -> Iterator[tuple[str, bytes]]:
    files = _find(root, "data_batch_*") + _find(root, "test_batch*")
    for path in files:
        if path.parent == files[0].parent:
            yield path.name, path.read_bytes()
    if files:
        return
    for path in _find(root, "cifar-10-*.tar.gz")[:1]:
        with tarfile.open(path) as archive:
            for member in archive:
                name = Path(member.name).name
                file = archive.extractfile(member) if "_batch" in name else None
                if file is not None:
                    yield name, file.read()


class _ArraysOnly(pickle.Unpickler):
    """CIFAR's Python version is a pickle. This builds its arrays, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        rebuild = np.empty(0).__reduce__()[0]
        allowed = {"ndarray": np.ndarray, "dtype": np.dtype, "_reconstruct": rebuild}
        if not module.startswith("numpy") or name not in allowed:
            raise pickle.UnpicklingError(f"a batch holds {module}.{name}, not just arrays")
        return allowed[name]


def _read_batch(name: str, data: bytes) -> Labelled:
    if name.endswith(".bin"):
        rows = np.frombuffer(data, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        pixels = rows[:, 1:]
        labels = rows[:, 0]
    else:
        batch = _ArraysOnly(io.BytesIO(data), encoding="bytes").load()
        pixels = batch[b"data"]
        labels = batch[b"labels"]
    return Labelled(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.array(labels, np.int64))
